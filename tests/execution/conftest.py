import tempfile

import pytest

from tests.support.cli import ROOT


@pytest.fixture(autouse=True)
def _workers_stay_on_this_machine(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # Without this file Ray asks the clouds' metadata services where it runs, even with its usage
    # reports turned off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # On any system, this keeps Ray to the loopback address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Its sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield
