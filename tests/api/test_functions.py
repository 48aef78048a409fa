"""Any function from waveforms to texts is a model."""

import json
from pathlib import Path

import numpy as np
import pytest

import speecheval
from speecheval import RequestError, SpeechevalError, Utterance
from speecheval.runtimes.devices import Device
from tests.support import functions
from tests.support.cli import read_rows
from tests.support.data import DURATIONS_S, RATE, babble

MODULE = functions.__name__


def test_it_gets_whole_utterances_at_16_khz_and_its_whole_call_is_timed(monkeypatch):
    data = [Utterance("long", babble(50, rate=8000), "800000 samples", sample_rate=8000)]
    data += [Utterance(n, babble(1), "16000 frames", sample_rate=RATE) for n in range(3)]
    now, sizes = [0.0], []
    monkeypatch.setattr(Device, "mark", lambda _: now[0])

    def transcribe(waveforms):
        sizes.append(len(waveforms))
        assert {(each.dtype, each.ndim) for each in waveforms} == {(np.dtype("float32"), 1)}
        for text in functions.lengths(waveforms):
            now[0] += 1
            yield text

    row = speecheval.evaluate(["batch_size=3", "warmup=0"], model=transcribe, data=data).row
    assert sizes == [3, 1]
    assert (row["wer"], row["rtf"], row["infer_s"], row["chunked"]) == (3 / 8, 4 / 53, 4, 0)
    assert (row["model"], row["runtime"]) == ("function", "function")
    unknown = ("device", "device_name", "precision", "threads", "padding", "features", "decoder")
    assert [row[name] for name in unknown] == [None] * len(unknown)


@pytest.mark.parametrize("name", ["lengths", "make", "Recognizer"])
def test_the_command_line_reaches_one_through_its_target(cli, tiny, name):
    done = cli(*tiny[2:4], "model=function", f"model._target_={MODULE}.{name}", "+model.word=w")
    assert (done.status, done.err) == (0, "")
    (result,) = speecheval.load_results()
    assert list(result.transcripts.values()) == [f"{round(s * RATE)} w" for s in DURATIONS_S]
    assert result.row["model_path"] == f"{MODULE}.{name}"


def test_a_function_does_not_take_the_name_of_the_default_model(cli, tiny):
    done = cli(*tiny[2:4], f"model._target_={MODULE}.lengths", "threads=1")
    assert "does not use threads" in done.err
    (row,) = read_rows()
    assert (row["model"], row["model_path"], row["precision"]) == (
        "function",
        f"{MODULE}.lengths",
        "",
    )


def test_it_stands_in_one_table_with_a_network(cli, tiny):
    ours = speecheval.evaluate(tiny)
    speecheval.evaluate(tiny[2:4], model=functions.lengths)
    (found,) = json.loads(cli("compare", f"baseline={ours.run_id}", "format=json").out)
    assert found["changed"] == len(DURATIONS_S)
    assert cli("report").status == 0
    assert [row["runtime"] for row in read_rows("outputs/report/table.csv")] == [
        "torch",
        "function",
    ]
    methods = Path("outputs/report/methods.md").read_text()
    assert "We ran lengths as a function" in methods
    assert "None" not in methods


def test_resume_knows_a_target_by_its_arguments_and_their_files(tiny):
    overrides = [*tiny[2:4], "model=function", f"model._target_={MODULE}.Recognizer", "resume=true"]

    def run(weights):
        Path("w.bin").write_text(weights)
        return speecheval.evaluate([*overrides, "+model.weights=w.bin"]).run_id

    assert run("a") == run("a") != run("b")
    with pytest.raises(RequestError, match="function in memory"):
        speecheval.evaluate([*tiny[2:4], "resume=true"], model=functions.lengths)


@pytest.mark.parametrize("returned", ["ab", ["a"], ["a", None], None, {"a": "b", "c": "d"}])
def test_a_result_that_is_not_a_text_for_each_waveform_is_refused(tiny, returned):
    with pytest.raises(RequestError, match="one text for each waveform"):
        speecheval.evaluate([*tiny[2:4], "batch_size=2"], model=lambda _: returned)


def test_a_function_that_raises_is_a_failed_row(tiny):
    with pytest.raises(SpeechevalError, match="ZeroDivisionError"):
        speecheval.evaluate(tiny[2:4], model=lambda _: 1 / 0)
    assert [row["status"] for row in read_rows()] == ["failed"]


def test_a_target_that_gives_no_model_and_a_command_that_needs_a_network(cli, tiny):
    cli(*tiny[2:4], "model=function", f"model._target_={MODULE}.neither").refused("gave neither")
    for command in (["export", "to=out"], ["bench"]):
        cli(*command, "model=function", f"model._target_={MODULE}.lengths").refused(
            "needs a network"
        )
