import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speecheval.corpus.readers.hf import HfDataset
from tests.support.corpora import hear, refusal, summary, tone, write_audio, write_text

datasets = pytest.importorskip("datasets")
EXPECTED = [("a", "yes", 300, 1), ("b", "no", 700, 1)]


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path_factory, empty_cache):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def embedded(name, hertz):
    return {"bytes": write_audio(f"made/{name}", hertz).read_bytes(), "path": name}


def parquet(path, audio="audio", **columns):
    """Write a table as the hub holds them: encoded audio, marked as such in the metadata."""
    import pyarrow.parquet

    usual = {audio: [embedded("a.flac", 300), embedded("b.mp3", 700)], "sentence": ["yes", "no"]}
    table = pyarrow.table(usual | columns)
    if audio not in columns:
        info = {"info": {"features": {audio: {"_type": "Audio"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path)
    return HfDataset(path)


@pytest.mark.parametrize("column", ["audio", "Speech"])
def test_a_parquet_file(column):
    assert summary(parquet("t.parquet", column)) == EXPECTED


def test_a_folder_of_parquet_splits():
    parquet("set/data/test-00000-of-00001.parquet")
    parquet("set/data/train-00000-of-00001.parquet", sentence=["other", "words"])
    reader = HfDataset("set")
    assert (summary(reader), reader.split) == (EXPECTED, "test")
    assert hear(HfDataset("set", "train"))["a"].text == "other"
    assert "one of: train, test" in refusal(HfDataset("set", "dev"))


def test_an_audio_folder():
    write_audio("set/a.wav", 300)
    write_audio("set/take [2]/b.flac", 700)
    write_text("set/metadata.csv", "file_name,transcription", "a.wav,yes", "take [2]/b.flac,no")
    assert summary(HfDataset("set")) == EXPECTED
    write_text("set/metadata.csv", "file_name,transcription", "a.wav,fixed")
    assert summary(HfDataset("set")) == [("a", "fixed", 300, 1)]


@pytest.mark.parametrize("form", ["parquet", "audio folder"])
def test_a_hub_id_is_fetched_once(form, monkeypatch):
    if form == "parquet":
        parquet("hub/data/test-00000-of-00001.parquet")
    else:
        write_audio("hub/test/a.wav", 300)
        write_audio("hub/test/b.wav", 700)
        write_text("hub/test/metadata.csv", "file_name,text", "a.wav,yes", "b.wav,no")
    build = datasets.load_dataset_builder

    def from_folder(path, **options):
        return build({"owner/speech": str(Path("hub").absolute())}[path], **options)

    monkeypatch.setattr(datasets, "load_dataset_builder", from_folder)
    assert summary(HfDataset("owner/speech")) == EXPECTED
    monkeypatch.delattr(datasets, "load_dataset_builder")
    again = HfDataset("owner/speech")
    assert (summary(again), again.split) == (EXPECTED, "test")
    assert "does not exist" in refusal(HfDataset("data/lost.parquet"))


def test_samples_saved_to_disk():
    audio = [{"array": tone(hertz, rate=8000), "sampling_rate": 8000} for hertz in (300, 700)]
    table = datasets.Dataset.from_dict({"id": ["a", "b"], "audio": audio, "text": ["yes", "no"]})
    datasets.DatasetDict(test=table).save_to_disk("set")
    assert summary(HfDataset("set")) == EXPECTED


def test_times_cut_only_audio_that_several_rows_share():
    times = {"begin_time": [0.0, 0.5], "end_time": [0.5, 0.75]}
    assert summary(parquet("cut.parquet", **times)) == EXPECTED
    shared = parquet("shared.parquet", **times, audio="wav", wav=[embedded("a.wav", 400)] * 2)
    assert summary(shared) == [("a-1", "yes", 400, 0.5), ("a-2", "no", 400, 0.25)]


def test_a_limit_applies_to_a_table_that_embeds_no_audio():
    paths = [write_audio("a.wav", 300), write_audio("b.wav", 700)]
    parquet("t.parquet", "wav", wav=[{"bytes": None, "path": path.name} for path in paths])
    assert summary(HfDataset("t.parquet", limit=1), limit=1) == EXPECTED[:1]


def test_a_bad_row_and_a_bad_file_are_named():
    reader = parquet("t.parquet", audio="wav", wav=[{"bytes": b"junk", "path": "a.wav"}, None])
    message = refusal(reader)
    assert "t.parquet, row 1: " in message
    assert "t.parquet, row 2: it names no audio" in message
    assert "cannot load x.parquet" in refusal(HfDataset(str(write_text("x.parquet", "junk"))))


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert "'datasets' extra" in refusal(HfDataset("set"))


@pytest.mark.parametrize(
    "texts", [("007", "0800"), ("null", "NA"), ("1.50", "1e3"), ("True", "false")]
)
def test_an_audio_folders_references_stay_as_they_were_written(texts):
    for name in "ab":
        write_audio(f"set/{name}.wav")
    write_text(
        "set/metadata.csv", "file_name,transcription", f"a.wav,{texts[0]}", f"b.wav,{texts[1]}"
    )
    assert tuple(each.text for each in hear(HfDataset("set")).values()) == texts


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=5), st.booleans()
)
def test_the_rows_are_those_of_datasets_and_the_same_under_any_limit(rows, with_ids):
    clips = [embedded("a.wav", 300), embedded("a.wav", 500), embedded("b.wav", 700)]
    columns = {
        "wav": [clips[clip] for clip, _ in rows],
        "sentence": [f"text {n}" for n in range(len(rows))],
    }
    columns |= {"start": [n / 10 for n in range(len(rows))], "end": [0.75] * len(rows)}
    path = f"{hash((*rows, with_ids))}.parquet"
    parquet(path, "wav", **columns, **({"id": [n for _, n in rows]} if with_ids else {}))
    whole = summary(HfDataset(path))
    assert [text for _, text, *_ in whole] == list(datasets.Dataset.from_parquet(path)["sentence"])
    for (clip, _), (*_, pitch, seconds) in zip(rows, whole, strict=True):
        is_shared = [each for each, _ in rows].count(clip) > 1
        assert (pitch, seconds < 1) == (300 + 200 * clip, is_shared)
    for limit in (1, 2):
        assert summary(HfDataset(path, limit=limit), limit=limit) == whole[:limit]


@pytest.mark.parametrize("names", [("start", "end"), ("start_ts", "end_ts")])
def test_embedded_audio_that_is_longer_than_its_times_is_not_taken_for_cut(names):
    audio = {"bytes": write_audio("a.wav", seconds=4).read_bytes(), "path": "a.wav"}
    times = dict(zip(names, ([1.0], [2.0]), strict=True))
    assert "well inside" in refusal(
        parquet("t.parquet", "wav", wav=[audio], sentence=["x"], **times)
    )
    named = HfDataset("t.parquet", columns=dict(zip(("offset", "end"), names, strict=True)))
    assert hear(named)["a"].seconds == 1
    assert hear(HfDataset("t.parquet", columns={"offset": ""}))["a"].seconds == 4


def test_embedded_audio_with_two_channels_gives_the_rows_own():
    clips = [embedded("a.wav", [500, 300]), embedded("b.wav", 700)]
    assert summary(parquet("t.parquet", "wav", wav=clips, channel=[1, 1])) == EXPECTED


def test_embedded_samples_on_the_scale_of_integers_are_refused():
    audio = [{"array": 2**15 * tone(), "sampling_rate": 16000}]
    datasets.Dataset.from_dict({"audio": audio}).save_to_disk("set")
    assert "where floats lie between -1 and 1" in refusal(HfDataset("set"))
