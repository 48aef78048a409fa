"""The wheel carries the configs and the sample, and nothing beside the package."""

import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter

import pytest

from tests.support.cli import ROOT, read_rows, spawn


@pytest.mark.slow
def test_the_wheel_runs_from_an_empty_folder(tmp_path_factory, tmp_path, tiny_parakeet):
    site = tmp_path_factory.mktemp("site")
    # This goes through the source archive, so that is proved whole as well.
    subprocess.run([sys.executable, "-m", "build", "--outdir", site / "dist", ROOT], check=True)
    with zipfile.ZipFile(next(site.glob("dist/*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(site)
    assert {n.split("/")[0] for n in names if ".dist-info/" not in n} == {"speecheval"}
    assert "speecheval/py.typed" in names
    options = {
        "env": {"PYTHONPATH": str(site)},
        "prelude": f"import speecheval; assert speecheval.__file__.startswith({str(site)!r})",
    }
    for words in ([f"model.path={tiny_parakeet}", "runtime=onnx"], ["report"], ["--help"]):
        outcome = spawn(*words, **options)
        assert outcome.status == 0, outcome.err
    assert [file.name for file in tmp_path.iterdir()] == ["outputs"]
    assert [(row["data"], row["status"]) for row in read_rows()] == [("sample", "ok")]


def test_no_modules_import_each_other():
    import grimp

    graph = grimp.build_graph("speecheval", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # It raises on a cycle.
