"""The options passed to ONNX Runtime's GPU providers. The CPU provider computes for them."""

import os
from types import SimpleNamespace

import onnxruntime as ort
import pytest

from speecheval.errors import RequestError, UnsupportedError
from speecheval.runtimes.ort import OrtBackend
from speecheval.runtimes.ort.providers import CPU, CUDA, TENSORRT
from tests.support.engines import BANDS, last_run
from tests.support.standin.compute import rounding_session
from tests.support.standin.gpu import install


@pytest.fixture
def gpu(monkeypatch):
    """Install a stand-in GPU, and record each session's provider options in `gpu.options`."""
    gpu, real = install(monkeypatch), ort.InferenceSession
    available = [TENSORRT, CUDA, CPU]

    def session(path, options=None, providers=(), **settings):
        if list(providers) == [CPU]:
            return real(path, options, providers, **settings)
        assert settings == {"enable_fallback": 0}
        normalize = ort.capi.onnxruntime_inference_collection.check_and_normalize_provider_args
        names, values = normalize(providers, None, available)
        gpu.options = dict(zip(names, values, strict=True))
        made = real(path, None, [CPU]) if isinstance(path, bytes) else rounding_session(path)
        made.get_providers = lambda: [*names, CPU]
        made.get_provider_graph_assignment_info = lambda: [SimpleNamespace(ep_name=names[0])]
        return made

    monkeypatch.setattr(ort, "get_available_providers", lambda: available)
    monkeypatch.setattr(ort, "InferenceSession", session)
    return gpu


@pytest.fixture
def onnx(cli, tiny, gpu):
    return lambda *overrides: cli(
        *tiny[:4], "runtime=onnx", "threads=1", "batch_size=3", *overrides
    )


def test_the_cuda_provider_shares_torchs_stream_and_has_tf32_off(gpu, onnx):
    _, on_cpu = last_run(onnx("device=cpu"))
    row, hyps = last_run(onnx("+runtime.provider_options.prefer_nhwc=1"))
    assert hyps == on_cpu
    assert (row["provider"], row["device"], row["precision"]) == (CUDA, "cuda:0", "fp32")
    (stream,) = gpu.card.streams
    assert gpu.options == {
        CUDA: {
            "device_id": "0",
            "user_compute_stream": str(stream),
            "use_tf32": "0",
            "cudnn_conv_algo_search": "HEURISTIC",
            "prefer_nhwc": "1",
        }
    }


def test_a_gpu_that_torch_has_no_kernels_for_is_left_unused_with_a_warning(gpu, onnx):
    gpu.card.capability = (7, 0)
    outcome = onnx()
    assert last_run(outcome)[0]["provider"] == CPU
    assert "Using the CPU, since this PyTorch has no kernels" in outcome.err
    onnx("runtime.provider=cuda").refused("no kernels")


def test_the_tensorrt_provider_gets_bounds_and_switches_that_it_can_parse(gpu, onnx):
    row, _ = last_run(onnx("runtime.provider=tensorrt", "precision=tf32", *BANDS))
    assert (row["provider"], row["precision"]) == (TENSORRT, "tf32")
    assert list(gpu.options) == [TENSORRT, CUDA]
    assert gpu.options[CUDA]["use_tf32"] == "1"
    assert gpu.options[TENSORRT].items() >= {
        ("trt_profile_min_shapes", "audio_signal:1x80x1,length:1"),
        ("trt_profile_opt_shapes", "audio_signal:3x80x200,length:3"),
        ("trt_profile_max_shapes", "audio_signal:3x80x400,length:3"),
        ("trt_fp16_enable", "False"),
        ("trt_engine_cache_enable", "True"),
    }


@pytest.mark.parametrize(
    ("settings", "device", "precision", "message"),
    [
        ({}, "auto", "bf16", "has no bf16"),
        ({}, "auto", "int8", "would compute int8 in floats"),
        ({"provider": "cuda"}, "cpu", None, "needs a CUDA GPU"),
    ],
)
def test_what_the_cuda_provider_cannot_do_is_refused(gpu, settings, device, precision, message):
    with pytest.raises(UnsupportedError, match=message):
        OrtBackend(**settings).select_device(device, precision)


def test_the_tensorrt_provider_refuses_a_graph_that_turns_out_to_be_fp32(onnx):
    onnx("runtime.provider=tensorrt").refused("fp32 would be a false label")


def test_a_provider_whose_library_is_missing_is_refused_before_any_export(
    onnx, monkeypatch, empty_cache
):
    def fail(*_, **__):
        os.write(2, b"[E] Failed to load library /x/y.so with error: libnvinfer.so.10: not found\n")
        raise RuntimeError("Please install TensorRT libraries")

    monkeypatch.setattr(ort, "InferenceSession", fail)
    done = onnx("runtime.provider=tensorrt", "precision=fp16")
    done.refused(f"{TENSORRT} cannot load: libnvinfer.so.10: not found", "tensorrt<11")
    assert not (empty_cache / "graphs").exists()


@pytest.mark.parametrize(
    ("provider", "option", "key"),
    [
        (None, "use_tf32", "precision"),
        (None, "device_id", "device"),
        ("trt", "trt_dla_enable", "device"),
        ("openvino", "device_type", "device"),
        ("openvino", "precision", "precision"),
        ("openvino", "MLComputeUnits", "device"),
        ("openvino", "migraphx_fp16_enable", "precision"),
        ("openvino", "enable_htp_fp16_precision", "precision"),
    ],
)
def test_an_option_that_changes_the_device_or_precision_is_refused(gpu, provider, option, key):
    ort.get_available_providers().append("OpenVINOExecutionProvider")
    backend = OrtBackend(provider=provider, provider_options={option: 1})
    with pytest.raises(RequestError, match=f"{option} cannot be set.*Use {key}= instead"):
        backend.select_device("auto", None)


def test_an_accelerators_provider_is_not_recorded_as_the_cpu(gpu, onnx):
    ort.get_available_providers().append("DmlExecutionProvider")
    assert last_run(onnx("runtime.provider=dml"))[0]["device"] == "dml"
