import pytest

from tests.support.standin.gpu import install


@pytest.fixture
def gpu(monkeypatch):
    return install(monkeypatch)


@pytest.fixture
def rtx_gpu(monkeypatch):
    return install(monkeypatch, "tensorrt_rtx", "1.7.1")


@pytest.fixture
def own_engines(shared_cache, tmp_path, monkeypatch):
    """Keep the exported graphs, but start with no engines and no timings."""
    (cache := tmp_path / "cache").mkdir()
    for kind in ("graphs", "specs", "graph-metadata"):
        (shared_cache / kind).mkdir(exist_ok=True)
        (cache / kind).symlink_to(shared_cache / kind)
    monkeypatch.setenv("SPEECHEVAL_CACHE", str(cache))
