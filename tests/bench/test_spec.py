from dataclasses import replace

import pytest

from speecheval.bench.spec import BenchSpec
from speecheval.config.arguments import Arguments
from speecheval.results.identity import flatten


@pytest.fixture(scope="module")
def job():
    overrides = [
        "model.path=a.onnx",
        "runtime=onnx",
        "runtime.provider=tensorrt",
        "runtime.spinning=never",
        "device=cuda:1",
        "precision=fp16",
    ]
    return BenchSpec.compose(Arguments(overrides))


@pytest.mark.parametrize(
    ("limits", "done", "elapsed_s", "goes_on"),
    [
        ({}, 99, 29, True),
        ({}, 100, 1, False),
        ({}, 1, 30, False),
        ({"iterations": 5000}, 4999, 1e4, True),
        ({"seconds": 60}, 10**6, 59, True),
        ({"seconds": 1e-9}, 0, 1, True),
    ],
)
def test_setting_one_limit_lifts_the_other(job, limits, done, elapsed_s, goes_on):
    assert replace(job, **limits).allows_iteration(done, elapsed_s) is goes_on


@pytest.mark.parametrize(
    ("against", "changed"),
    [
        ("torch", {"runtime.name": "torch"}),
        ("int8", {"precision": "int8"}),
        ("cpu,fp32", {"device": "cpu", "precision": "fp32", "runtime.provider": None}),
        ("cuda:2", {"device": "cuda:2", "runtime.provider": None}),
        ("provider:cuda", {"runtime.provider": "cuda"}),
        ("xnnpack", {"runtime.provider": "xnnpack", "device": "auto"}),
        ("onnx,provider:openvino", {"runtime.provider": "openvino", "device": "auto"}),
        ("openvino", {"runtime.name": "openvino"}),
        ("runtime:openvino", {"runtime.name": "openvino"}),
        ("threads:1,runtime.arena:false", {"threads": 1, "runtime.arena": False}),
        ("runtime=trt precision=bf16", {"runtime.name": "trt", "precision": "bf16"}),
        ("my graphs/b.onnx", {"model.path": "my graphs/b.onnx"}),
    ],
)
def test_the_baseline_differs_only_in_what_against_names(job, against, changed):
    job = replace(job, against=against)
    first, second = flatten(job.to_config()), flatten(job.baseline().to_config())
    del second["runtime._target_"]
    assert {key: value for key, value in second.items() if value != first[key]} == changed


def test_another_provider_does_not_get_the_first_providers_options(job):
    job = job.with_settings({"runtime.provider_options.trt_max_workspace_size": 8})
    assert job.runtime.get("provider_options") == {"trt_max_workspace_size": 8}
    assert replace(job, against="provider:cuda").baseline().runtime.get("provider_options") == {}
