"""Corpora that the caller holds: arrays, and tables of the `datasets` library."""

import os

import numpy as np
import pytest
import torch

import speecheval
from speecheval import Evaluator, RequestError, Utterance
from tests.support.data import RATE, babble, read_waveforms

AUDIO = babble(0.5)


def received(data, *overrides):
    """Return the waveforms that a model gets, and the result."""
    got = []

    def transcribe(waveforms):
        got.extend(each.copy() for each in waveforms)
        for each in waveforms:
            each[:] = 0
        return ["a"] * len(waveforms)

    return got, speecheval.evaluate(
        ["warmup=0", *overrides], model=transcribe, data=data, store=False
    )


def test_arrays_give_the_transcripts_of_their_files(tiny, tiny_corpus):
    arrays = [Utterance(n, a, sample_rate=RATE) for n, a in read_waveforms(tiny_corpus).items()]
    with Evaluator(tiny) as evaluator:
        from_files, from_arrays = evaluator.evaluate(), evaluator.evaluate(arrays, test_set="dev")
        limited = evaluator.evaluate(["data.limit=2"])
    assert from_arrays.transcripts == from_files.transcripts
    assert [from_arrays.row[key] for key in ("data", "test_set", "data_path")] == [
        "memory",
        "dev",
        None,
    ]
    assert list(limited.transcripts) == ["u0", "u1"]


@pytest.mark.parametrize(
    "audio",
    [
        AUDIO.astype("float64"),
        AUDIO.tolist(),
        torch.tensor(AUDIO, requires_grad=True),
        (AUDIO * 2**15).round().astype("int16"),
        AUDIO[None],
        np.stack([2 * AUDIO, 0 * AUDIO]),
        np.stack([2 * AUDIO, 0 * AUDIO], 1),
    ],
    ids=["doubles", "list", "tensor", "int16", "one row", "channels first", "channels last"],
)
def test_each_form_of_array_is_the_same_audio(audio):
    (got,), _ = received([Utterance("u", audio, sample_rate=RATE)])
    np.testing.assert_allclose(got, AUDIO, atol=2e-5)


def test_the_callers_arrays_are_neither_changed_nor_read_late():
    buffer = np.empty_like(AUDIO)

    def refilled():
        for gain in (1, -1):
            buffer[:] = gain * AUDIO
            yield Utterance(gain, buffer, sample_rate=RATE)

    got, _ = received(refilled())
    np.testing.assert_array_equal(got, [AUDIO, -AUDIO])
    (got,), _ = received([Utterance("u", buffer, offset_s=0.1, duration_s=0.2, sample_rate=RATE)])
    np.testing.assert_array_equal(got, -AUDIO[1600:4800])
    np.testing.assert_array_equal(buffer, -AUDIO)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([Utterance("u", AUDIO)], "needs its rate"),
        ([Utterance("u", AUDIO * 2**15, sample_rate=RATE)], "floats lie between -1 and 1"),
        ([Utterance("u", AUDIO.astype("int32"), sample_rate=RATE)], "holds int32"),
        ([Utterance("u", AUDIO * np.nan, sample_rate=RATE)], "NaN"),
        ([Utterance("u", AUDIO.reshape(80, 100), sample_rate=RATE)], r"shape \[80, 100\]"),
        ([Utterance("u", AUDIO, sample_rate=0.5)], "sample_rate=0.5"),
        ([Utterance("u", AUDIO, 5, sample_rate=RATE)], "text must be a string"),
        ([Utterance("u", AUDIO, sample_rate=RATE)] * 2, "used twice"),
        ([AUDIO], "Item 0 of data is a ndarray"),
        ("dev.jsonl", "data=manifest"),
        ([], "no utterances"),
    ],
)
def test_data_that_would_be_misread_is_refused(data, cause):
    with pytest.raises(RequestError, match=cause):
        received(data)


def test_a_rate_that_the_file_contradicts_is_refused(tiny_corpus):
    with pytest.raises(RequestError, match=r"sample_rate=8000, and .* is at 16000 Hz"):
        received([Utterance("u", tiny_corpus.with_name("u0.wav"), sample_rate=8000)])


def test_meta_travels_to_the_table_of_utterances():
    meta = {"accent": "Scots", "snr": np.float32(3), "text": "theirs"}
    _, result = received([Utterance("u", AUDIO, "a b", sample_rate=RATE, meta=meta)])
    (row,) = result.to_pandas().to_dict("records")
    assert (
        row.items() >= {"accent": "Scots", "snr": 3, "meta.text": "theirs", "text": "a b"}.items()
    )
    assert (row["deletions"], row["audio_filepath"]) == (1, None)


@pytest.mark.parametrize("form", ["encoded", "arrays", "streamed"])
def test_a_dataset(tiny_corpus, empty_cache, form):
    import datasets

    waveforms = read_waveforms(tiny_corpus)
    cells = [{"array": each, "sampling_rate": RATE} for each in waveforms.values()]
    if form != "arrays":
        cells = [
            {"bytes": tiny_corpus.with_name(f"{n}.wav").read_bytes(), "path": None}
            for n in waveforms
        ]
    table = datasets.Dataset.from_dict({"id": [*waveforms], "audio": cells, "said": ["a b"] * 7})
    table = (
        table.with_format("numpy")
        if form == "arrays"
        else table.cast_column("audio", datasets.Audio())
    )
    table = table.to_iterable_dataset() if form == "streamed" else table
    got, result = received(table, "data.columns.text=said", "data.limit=3")
    assert (list(result.transcripts), result.wer) == (["u0", "u1", "u2"], 0.5)
    np.testing.assert_array_equal(got[0], waveforms["u2"])
    assert os.listdir(empty_cache) == []
    with pytest.raises(RequestError, match="splits dev, test"):
        received(datasets.DatasetDict(dev=table, test=table))


def test_a_test_sets_name_stays_with_its_own_data(tiny_corpus):
    arrays = [Utterance("u", AUDIO, sample_rate=RATE)]
    assert received(arrays, "data.test_set=dev")[1].row["test_set"] == "dev"
    overrides = ["data=manifest", f"data.path={tiny_corpus}", "data.test_set=dev"]
    with Evaluator(overrides, model=lambda waveforms: ["a"] * len(waveforms)) as evaluator:
        others = (["data.limit=1"], [f"data.path={tiny_corpus.parent}"], arrays)
        names = [evaluator.evaluate(each).row["test_set"] for each in others]
    assert names == ["dev", tiny_corpus.parent.name, "memory"]


def test_other_data_drops_the_overrides_of_the_first_corpus_and_keeps_the_general_ones(tiny_corpus):
    overrides = ["data=manifest", f"data.path={tiny_corpus}", "data.limit=2", "warmup=0"]
    with Evaluator(overrides, model=lambda waveforms: ["a"] * len(waveforms)) as evaluator:
        row = evaluator.evaluate(["data=sample"], store=False).row
    assert (row["data"], row["data_path"], row["utterances"]) == ("sample", None, 2)
    assert row["overrides"] == "data.limit=2 warmup=0 data=sample"
