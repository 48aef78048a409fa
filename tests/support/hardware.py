"""The ways to run a model on a GPU, which the gpu suite and the GPU benchmark share.

Nothing here needs a network, Hydra or an audio library.
"""

import importlib
from dataclasses import dataclass, field
from unittest import mock

import torch

from speecheval.errors import UnsupportedError
from speecheval.features.front_end import FrontEnd
from speecheval.measure.memory import forget_peak
from speecheval.runtimes.base import Target
from speecheval.runtimes.registry import create_backend

# The most `logit_error` allowed. TF32 and fp16 keep 10 bits and bf16 7, where fp32 keeps 23.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}


@dataclass(frozen=True)
class Route:
    """One way to run a model, named by the overrides that choose it."""

    runtime: str
    precision: str
    settings: dict = field(default_factory=dict)

    def __str__(self):
        keys = [f"runtime.{key}={str(value).lower()}" for key, value in self.settings.items()]
        return " ".join([f"runtime={self.runtime}", f"precision={self.precision}", *keys])

    def prepare(self, device):
        """Return the backend and its target, or raise UnsupportedError if they cannot run here."""
        try:
            for needed in ("onnxruntime", "onnxscript") if self.runtime != "torch" else ():
                importlib.import_module(needed)
        except ImportError as error:
            raise UnsupportedError(f"Exporting the model needs {error.name}.") from error
        backend = create_backend(self.runtime, **self.settings)
        forget_peak()
        place = backend.select_device(device, self.precision)
        return backend, Target(place, self.precision, torch.get_num_threads())


ROUTES = [
    *(Route("torch", precision) for precision in TOLERANCES),
    Route("torch", "bf16", {"cuda_graph": True}),
    Route("torch", "bf16", {"compile": True}),
    *(Route("onnx", precision, {"provider": "cuda"}) for precision in ("fp32", "tf32", "fp16")),
    Route("onnx", "fp16", {"provider": "tensorrt"}),
    *(Route("trt", precision, {"library": "tensorrt"}) for precision in TOLERANCES),
    Route("trt", "fp16", {"library": "tensorrt", "cuda_graph": True}),
    Route("trt", "fp16", {"library": "tensorrt_rtx"}),
    Route("trt", "fp16", {"library": "tensorrt_rtx", "cuda_graph": True}),
]
# For a transducer and for Whisper: every runtime, with and without CUDA graphs where it has them.
DECODER_ROUTES = [
    Route("torch", "fp32"),
    Route("torch", "bf16"),
    Route("torch", "bf16", {"cuda_graph": True}),
    Route("onnx", "fp16", {"provider": "cuda"}),
    *(route for route in ROUTES if (route.runtime, route.precision) == ("trt", "fp16")),
]
ROUTES_BY_MODEL = {
    "parakeet": ROUTES,
    "wav2vec2": ROUTES,
    "parakeet_tdt": DECODER_ROUTES,
    "whisper": DECODER_ROUTES,
}


def mel_filters_of_transformers():
    """Take the filter bank from transformers, as a stock PyTorch image may have no torchaudio."""
    from transformers.audio_utils import mel_filter_bank

    def filters(config):
        bank = mel_filter_bank(
            config.n_fft // 2 + 1,
            config.n_mels,
            config.f_min,
            config.top_hz,
            config.sample_rate,
            norm="slaney",
            mel_scale="slaney",
        )
        return torch.from_numpy(bank.T.astype("float32")).contiguous()

    return mock.patch("speecheval.features.front_end._mel_filters", filters)


def features_of(waveform, config):
    """Return the features of one waveform as a batch of one, computed on the CPU."""
    with mel_filters_of_transformers():
        front_end = FrontEnd(config)
    return front_end(torch.from_numpy(waveform)[None], torch.tensor([len(waveform)]))[0]
