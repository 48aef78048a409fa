"""`model.implementation=stock`, and writing the graph that was timed."""

from pathlib import Path

import onnxruntime as ort
import pytest

import speecheval
from tests.support.cli import read_rows
from tests.support.families import assert_matches
from tests.support.models import Upstream

STOCK = "model.implementation=stock"


@pytest.fixture
def loaded(monkeypatch):
    """The graphs that ONNX Runtime opens."""
    paths, real = [], ort.InferenceSession
    monkeypatch.setattr(
        ort, "InferenceSession", lambda p, *a, **k: paths.append(p) or real(p, *a, **k)
    )
    return paths


@pytest.mark.parametrize("runtime", ["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def test_stock_is_transformers_own_network(tiny_model, tiny_corpus, runtime, monkeypatch, loaded):
    monkeypatch.setattr("speecheval.runtimes.pytorch.prepack", None)
    monkeypatch.setattr("speecheval.loaders.hf.loader.wrap_network", None)
    words = ["model=hf", f"model.path={tiny_model}", f"runtime={runtime}", STOCK]
    assert (
        assert_matches(Upstream(tiny_model), tiny_corpus, *words).row["implementation"] == "stock"
    )
    assert not any("cpu-graphs" in str(path) for path in loaded)


def test_the_two_implementations_are_two_jobs_that_a_table_tells_apart(cli, tiny, monkeypatch):
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])
    for more in ([], [STOCK]):
        assert cli(*tiny, "resume=true", *more).status == 0
    assert cli("report").status == 0
    assert [row["implementation"] for row in read_rows("outputs/report/table.csv")] == [
        "tuned",
        "stock",
    ]
    cli(*tiny, "model.implementation=plain").refused("stock, tuned")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_export_writes_the_graph_that_was_timed(cli, tiny, loaded, precision, monkeypatch):
    words = [*tiny[:2], "runtime=onnx", f"precision={precision}"]
    timed = speecheval.evaluate([*tiny, *words])
    graph = Path(loaded[-1]).read_bytes()
    assert cli("export", *words, "as_timed=true", "to=out").status == 0
    assert Path("out/model.onnx").read_bytes() == graph
    again = ["model=onnx", "model.path=out", *tiny[2:], "runtime.optimization=none"]
    result = speecheval.evaluate(again)
    assert result.transcripts == timed.transcripts
    assert (result.row["precision"], result.row["implementation"]) == (precision, "tuned")
    monkeypatch.setattr("speecheval.measure.machine.cpu_features", lambda: ["sve"])
    cli(*again).refused("laid out for one kind of CPU")
