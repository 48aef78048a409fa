import json
from pathlib import Path

import pytest

from speecheval.errors import RequestError
from speecheval.results.store import new_id
from tests.support.cli import read_rows
from tests.support.runs import STORE, save_run


def test_ids_begin_with_a_letter_and_differ_within_a_second():
    ids = {new_id() for _ in range(20)}
    assert len(ids) == 20
    assert all(name[0].isalpha() for name in ids)


def test_the_csv_is_rebuilt_from_the_folders_byte_for_byte():
    save_run(), save_run(model="=1+1")
    before = STORE.csv.read_bytes()
    STORE.csv.unlink()
    assert (STORE.restore_csv(), STORE.restore_csv()) == (2, 0)
    assert STORE.csv.read_bytes() == before


def test_a_run_that_is_not_written_whole_is_not_there():
    record = save_run().record
    with pytest.raises(TypeError):
        STORE.save(record | {"row": record["row"] | {"run_id": "r2"}}, {"a": "a", "b": None})
    draft = Path("outputs/runs/.r3.draft")
    draft.mkdir()
    (draft / "run.json").write_text("{")
    assert len(STORE.runs()) == len(read_rows()) == 1


def test_a_run_of_an_earlier_release_lacks_columns_and_one_of_a_later_is_refused():
    run = save_run()
    record = json.loads((run.folder / "run.json").read_text())
    del record["row"]["drift"]
    (run.folder / "run.json").write_text(json.dumps(record))
    assert STORE.find(run.id).row["drift"] is None
    record["row"]["schema_version"] += 1
    (run.folder / "run.json").write_text(json.dumps(record))
    with pytest.raises(RequestError, match="later speecheval"):
        STORE.runs()


@pytest.mark.parametrize("name", ["run.json", "utterances.jsonl", "batches.csv"])
@pytest.mark.parametrize("at_line_end", [False, True])
def test_a_half_copied_file_is_named_and_the_others_still_report(
    name, at_line_end, cli, monkeypatch
):
    run = save_run()
    content = (run.folder / name).read_bytes()
    end = content.index(b"\n", len(content) // 2)
    (run.folder / name).write_bytes(content[: end + 1 if at_line_end else end - 20])
    with pytest.raises(RequestError, match=name):
        found = STORE.find(run.id)
        found.utterances(), found.batches()
    whole = save_run(runtime="onnx")
    STORE.csv.write_bytes(b"\xff\xfe")
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])
    done = cli("report")
    assert (done.status, done.err.count(f"{run.id} is left out"), "not UTF-8" in done.err) == (
        0,
        1,
        True,
    )
    assert [row["run_id"] for row in read_rows("outputs/report/table.csv")] == [whole.id]


def test_selectors():
    save_run(rtfx=1)
    latest = save_run(rtfx=2)
    other = save_run(
        runtime="onnx", batch_size=8, padding_seconds=20.0, model_path="C:/a,b.onnx",
        config={"runtime": {"arena": False}},
    )  # fmt: skip
    assert STORE.find("runtime:torch").id == STORE.find("padding_seconds:").id == latest.id
    for selector in (
        "runtime:ONNX", "precision:fp32, batch_size:8", "padding_seconds:20", "runtime.arena:false",
        "model_path:C:/a,b.onnx,warmup:3",
    ):  # fmt: skip
        assert STORE.find(selector).id == other.id


@pytest.mark.parametrize(
    "name",
    [
        "runtime=onnx precision=null", "runtime=onnx,batch_size=8", "onnx fp32 batch_size=8",
        "runtime.provider=cpu", "provider:CPUExecutionProvider", "padding.buckets=[4,8]",
        "+model.extra=a b", "device:auto", "onnx",
    ],
)  # fmt: skip
def test_selectors_take_the_names_that_a_sweep_or_a_report_prints(name):
    save_run()
    typed = "runtime=onnx precision=null runtime.provider=cpu 'padding.buckets=[4,8]' device=auto"
    other = save_run(
        runtime="onnx", batch_size=8, provider="CPUExecutionProvider",
        overrides=f"{typed} '+model.extra=a b'",
    )  # fmt: skip
    assert STORE.find(name).id == other.id
