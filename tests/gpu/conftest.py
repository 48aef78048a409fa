"""The suite that `scripts/gpu` runs. It imports no Hydra, jiwer or audio library.

Most tests also run on the stand-in GPU, so that they keep working on machines without a GPU.
"""

import os
from functools import cache

import pytest
import torch

from speecheval.errors import UnsupportedError
from tests.support.gpu_log import log_event
from tests.support.subjects import load_subject


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if os.environ.get("SPEECHEVAL_GPU_ONLY", "") in item.nodeid]
    for item in items:
        log_event("test", name=item.nodeid, outcome="not reached")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        cause = report.longrepr[2] if report.skipped else report.longreprtext.rpartition("\n")[2]
        note = cause.removeprefix("Skipped: ").split(". ")[0]
        log_event("test", name=report.nodeid, outcome=report.outcome, note=note)


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(
    params=[
        pytest.param("gpu", marks=pytest.mark.gpu),
        pytest.param("stand-in", marks=pytest.mark.slow),
    ]
)
def prepare(request, monkeypatch):
    """`prepare(route)` gives its backend and target, or skips if its library is not installed."""
    if request.param == "gpu":
        request.getfixturevalue("real_gpu")

    def prepare(route):
        if prepare.tiny:
            from tests.support.standin.gpu import install

            install(monkeypatch, route.settings.get("library", "tensorrt"))
        try:
            return route.prepare("cuda")
        except UnsupportedError as error:
            if prepare.tiny:
                raise
            pytest.skip(str(error))

    prepare.tiny = request.param == "stand-in"
    return prepare


@pytest.fixture(scope="session")
def subject_of():
    return cache(lambda architecture, tiny: load_subject(architecture, tiny=tiny))
