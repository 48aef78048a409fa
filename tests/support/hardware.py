"""The models and paths that the gpu suite and the GPU benchmark share.

Nothing here needs a network, Hydra or an audio library. Models have the published architectures
and seeded weights, so their logits are compared, and their transcripts mean nothing.
"""

import importlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from unittest import mock

import numpy as np
import torch

from speecheval.batching.padding import Padding
from speecheval.decoding.vocabulary import Vocabulary
from speecheval.errors import UnsupportedError
from speecheval.evaluation.evaluator import Evaluator
from speecheval.evaluation.settings import Settings
from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from speecheval.io.cache import cached_folder
from speecheval.lengths import LengthRule
from speecheval.measure.memory import forget_peak
from speecheval.models.base import Model, ModelSpec
from speecheval.models.ctc_network import ctc_network
from speecheval.models.hf import wrap_network
from speecheval.models.hub import find_checkpoint
from speecheval.runtimes.base import Target
from speecheval.runtimes.registry import create_backend
from tests.support.data import babble
from tests.support.models import enliven

ARCHITECTURES = ("parakeet", "wav2vec2")
# The most `logit_error` allowed. TF32 and fp16 keep 10 bits and bf16 7, where fp32 keeps 23.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
_TINY = {
    "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64,
}  # fmt: skip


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


class Subject:
    """A checkpoint, its model for speecheval, and transformers' fp32 answers for a few inputs."""

    def __init__(self, architecture, *, tiny=False, weights=None, batch_size=None):
        self.architecture, self.tiny = architecture, tiny
        self.checkpoint = find_checkpoint(str(weights or _seeded(architecture, tiny)), None)
        config, is_parakeet = self.checkpoint.config, architecture == "parakeet"
        self.batch_size = batch_size or (3 if tiny else 256)
        self.batch_seconds = None if tiny else 600.0
        self.longest_s = 3.5 if tiny else 35.0
        front_end = PRESETS["nemo" if is_parakeet else "waveform"]
        tokens = tuple(f"\u2581{index}" for index in range(config["vocab_size"]))
        rule = LengthRule(1, 8) if is_parakeet else LengthRule(400, 320)
        spec = ModelSpec(
            front_end, Vocabulary(tokens, config["pad_token_id"]), rule, "features_first"
        )
        digest = self.checkpoint.digest
        network = ctc_network(digest, front_end, len(tokens), lambda: wrap_network(self.upstream()))
        self.model = Model(architecture, digest, spec, network, padding_exact=True)
        shares = (1.0, 0.3, 0.11, 0.06, 0.02)
        self.probes = {f"p{n}": babble(self.longest_s * share, n) for n, share in enumerate(shares)}

    def upstream(self):
        return self.checkpoint.load_weights("AutoModelForCTC")

    @contextmanager
    def evaluator(self, backend, target, **settings):
        """Yield a loaded evaluator, with torch on its device."""
        padding = Padding(batch_seconds=self.batch_seconds)
        if self.tiny:
            padding = Padding(buckets=(1.0,), max_seconds=4.0)
        evaluator = Evaluator(
            self.model, backend, target, padding, Settings(self.batch_size, **settings)
        )
        with mel_filters_of_transformers(), evaluator, evaluator.active():
            yield evaluator

    @cached_property
    def expected(self):
        """Log-probabilities from transformers' model on the CPU, one utterance at a time."""
        model, found = self.upstream(), {}
        with mel_filters_of_transformers():
            front_end = FrontEnd(self.model.spec.front_end)
        for name, audio in self.probes.items():
            features, _ = front_end(torch.from_numpy(audio)[None], torch.tensor([len(audio)]))
            with torch.no_grad():
                found[name] = model(features.movedim(-1, 1)).logits[0].log_softmax(-1).numpy()
        return found

    def logit_error(self, evaluator):
        """Return the worst utterance's root mean square error, as a share of its logits' spread."""
        lengths = {name: len(audio) for name, audio in self.probes.items()}
        errors = []
        with evaluator.active() as loaded:
            recognizer = loaded.recognizer
        for batch in recognizer.plan(lengths, evaluator.padding, min(3, self.batch_size)).batches:
            audio = [self.probes[chunk.id] for chunk in batch.chunks]
            # The second run of a shape is the one that a CUDA graph replays.
            recognizer.log_probabilities(batch, [each[::-1] for each in audio])
            rows = recognizer.log_probabilities(batch, audio)
            for chunk, row in zip(batch.chunks, rows, strict=True):
                wanted = self.expected[chunk.id]
                assert row.shape == wanted.shape
                errors.append(np.sqrt(np.mean((row - wanted) ** 2)) / wanted.std())
        assert len(errors) == len(self.probes)
        return float(np.max(errors))


def mel_filters_of_transformers():
    """Take the filter bank from transformers, as a stock PyTorch image may have no torchaudio."""
    from transformers.audio_utils import mel_filter_bank

    def filters(config):
        bank = mel_filter_bank(
            config.n_fft // 2 + 1, config.n_mels, config.f_min, config.top_hz, config.sample_rate,
            norm="slaney", mel_scale="slaney",
        )  # fmt: skip
        return torch.from_numpy(bank.T.astype("float32")).contiguous()

    return mock.patch("speecheval.features.front_end._mel_filters", filters)


def _seeded(architecture, tiny):
    """transformers' default configurations are those of the two published models."""

    def save(folder):
        import transformers

        transformers.logging.disable_progress_bar()
        if architecture == "parakeet":
            encoder = _TINY | {"subsampling_conv_channels": 8} if tiny else {}
            config = transformers.ParakeetCTCConfig(encoder_config=encoder)
        else:
            small = {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16}
            config = transformers.Wav2Vec2Config(**(_TINY | small if tiny else {}))
        model = transformers.AutoModelForCTC.from_config(config, dtype=torch.float32)
        enliven(model).save_pretrained(folder)

    return cached_folder("seeded", [architecture, tiny], save)
