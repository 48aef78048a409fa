"""Speech-to-text models from the transformers library, run with a processor and `generate`."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.generative.processors import Processor
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.pretrained import Pretrained
from speecheval.architectures.recognizer import (
    DecoderLabel,
    NotFiniteError,
    PendingBatch,
    Recognize,
    Recognizer,
)
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder
from speecheval.batching.planner import build_plan
from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.lengths import LengthRule
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Backend, RuntimeLabel, Target
from speecheval.runtimes.devices import Device, tf32
from speecheval.runtimes.pytorch import TorchBackend

# The keyword arguments of `generate`.
_Inputs = dict[str, Any]

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# An utterance's token limit. It allows for fast speech at three tokens per character.
_TOKENS_PER_S, _SPARE_TOKENS = 30, 32
_NO_LIMIT_S = 1e9
# No processor truncates audio as short as this.
_NEVER_CUT_S = 5


@dataclass(frozen=True, kw_only=True)
class GenerativeModel(SpeechModel):
    """A generative checkpoint, with the name of the transformers class that loads it."""

    path: str
    digest: str
    files_digest: str | None = None
    revision: str | None
    checkpoint: Pretrained
    auto_class: str
    processor_rate: int
    language: str | None
    prompt: str | None

    why_no_network = "runs only through generate"

    @property
    def sample_rate(self) -> int:
        return self.processor_rate

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        return GenerativeRecognizer(self, backend, target)


class GenerativeRecognizer(Recognizer):
    """Runs transformers' `generate`, timing the audio encoder as `infer` and the rest as `decode`.

    If the model has no separate audio encoder, all of `generate` is timed as `infer`.
    """

    decoder = DecoderLabel(
        name="transformers-generate",
        description="transformers' own processor and greedy generation",
        pads_own_input=True,
    )
    implementation = "stock"

    def __init__(self, model: GenerativeModel, backend: Backend | None, target: Target) -> None:
        if backend != TorchBackend():
            raise UnsupportedError(
                f"{model.path} runs through transformers' generate, and so only under "
                "runtime=torch, with no runtime.compile or runtime.cuda_graph."
            )
        precision = target.precision or "fp32"
        self.label = RuntimeLabel(str(torch.__version__), precision)
        self._model, self._device = model, target.device
        self._dtype = _DTYPES.get(precision, torch.float32)
        self._processor = Processor(model)
        trial = self._inputs([_noise(model.sample_rate)])
        self._module = model.checkpoint.load_weights(model.auto_class, dtype=self._dtype)
        self._module.to(self._device.place)
        self._clock, self._infer_stage = StageClock(self._device), ExitStack()
        self._time_encoder()
        # Generate one token from noise, to see whether `generate` calls the hooked encoder.
        self._generate(self._on_device(trial), max_tokens=1)
        self._has_timed_encoder = "infer" in self._clock.take()
        self.timed_apart = "features infer decode" if self._has_timed_encoder else "features infer"

    def change_prompt(self, model: SpeechModel) -> None:
        assert isinstance(model, GenerativeModel)
        self._model = model

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Group whole utterances into batches, and leave their padding to the processor."""
        if padding.name != "longest" or padding.overflow in ("vad", "cut"):
            raise UnsupportedError(f"{self._model.path} pads in its own way. Leave out padding.")
        if lengths:
            longest = max(lengths, key=lengths.__getitem__)
            self._require_whole(longest, lengths[longest])
        whole = Padding(max_seconds=_NO_LIMIT_S, batch_seconds=padding.batch_seconds)
        rules = ShapeRules(self._model.sample_rate, LengthRule(), LengthRule())
        return replace(build_plan(lengths, whole, batch_size, rules), padding=None)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Recognize:
        with clock.stage("features"):
            inputs = self._inputs(waveforms)
        with clock.stage("to_device"):
            return partial(self._recognize, batch, self._on_device(inputs))

    def _recognize(self, batch: Batch, inputs: _Inputs, clock: StageClock) -> PendingBatch:
        self._clock = clock
        rate = self._model.sample_rate
        limits = [_SPARE_TOKENS + _TOKENS_PER_S * chunk.samples // rate for chunk in batch.chunks]
        with clock.stage("decode" if self._has_timed_encoder else "infer"):
            rows, hit_limit = self._generate(inputs, max(limits), batch)

        def finish() -> list[Hypothesis]:
            # A processor that splits long audio gives several rows for one utterance.
            pieces = inputs.get("audio_chunk_index")
            owners = [owner for owner, _ in pieces] if pieces else range(len(rows))
            kept, truncated = [], set()
            for row, owner in zip(rows, owners, strict=True):
                # Each utterance has its own limit, so that its text does not depend on its batch.
                tokens, has_ended = self._until_end(row[: limits[owner]])
                kept.append(tokens)
                # A streaming model stops when its audio does, without an end token.
                if not has_ended and (hit_limit or len(row) > limits[owner]):
                    truncated.add(owner)
            return [
                Hypothesis(" ".join(text.split()), truncated=index in truncated)
                for index, text in enumerate(self._processor.texts(self._model, kept, inputs))
            ]

        return PendingBatch(finish)

    def _inputs(self, waveforms: Sequence[np.ndarray]) -> _Inputs:
        try:
            with quiet_libraries():
                return self._processor.inputs(self._model, waveforms)
        except (ValueError, TypeError, ImportError) as error:
            raise RequestError(
                f"The processor of {self._model.path} fails: {first_line(error)[:300]}"
            ) from error

    def _require_whole(self, name: str, samples: int) -> None:
        """Refuse an utterance so long that the processor would silently truncate it.

        The processor is given two noise clips of that length, which differ only at the end. Equal
        outputs mean that the end was dropped.
        """
        rate = self._model.sample_rate
        if samples <= _NEVER_CUT_S * rate:
            return
        audio = _noise(samples)
        before = self._inputs([audio.copy()])
        audio[-rate // 10 :] *= -3
        after = self._inputs([audio])
        if all(torch.equal(v, after[k]) for k, v in before.items() if isinstance(v, Tensor)):
            raise RequestError(
                f"The processor of {self._model.path} would drop the end of {name}, which lasts "
                f"{samples / rate:.1f} s. Split the long utterances."
            )

    def _on_device(self, inputs: _Inputs) -> _Inputs:
        moved = dict(inputs)
        for name, value in inputs.items():
            if isinstance(value, Tensor):
                dtype = self._dtype if value.is_floating_point() else None
                moved[name] = value.to(self._device.place, dtype)
        return moved

    def _time_encoder(self) -> None:
        """Add hooks that time each call of the audio encoder as the stage `infer`."""

        def begin(*ignored: object) -> None:
            self._infer_stage.enter_context(self._clock.stage("infer"))

        for modality in ("audio", None):
            encoder = self._module.get_encoder(modality)
            if encoder is not self._module:  # transformers returns the model if it finds none.
                encoder.register_forward_pre_hook(begin)
                encoder.register_forward_hook(lambda *_: self._infer_stage.close())
                return

    def _generate(
        self, inputs: _Inputs, max_tokens: int, batch: Batch | None = None
    ) -> tuple[list[list[int]], bool]:
        """Return the tokens generated for each item, and whether generation hit the token limit."""
        if (room := self._free_positions(inputs)) is not None:
            max_tokens = min(max_tokens, room)
        finite_by_step = []

        def note_finite(tokens: Tensor, scores: Tensor) -> Tensor:
            finite_by_step.append(scores.amax(1).isfinite())
            return scores

        with (
            torch.no_grad(),
            quiet_libraries(),
            tf32(self.label.precision == "tf32"),
            self._infer_stage,
        ):
            sequences = self._module.generate(
                **inputs,
                max_new_tokens=max_tokens,
                num_beams=1,
                do_sample=False,
                logits_processor=[note_finite],
                return_dict_in_generate=True,
                # On a GPU, a checkpoint that asks for a static cache would compile while timed.
                disable_compile=True,
            ).sequences
        if batch and not torch.stack(finite_by_step).all():
            names = ", ".join(chunk.id for chunk in batch.chunks)
            raise NotFiniteError(
                f"The network gave NaN or infinite values in the batch of {names}."
            )
        steps = len(finite_by_step)
        return sequences[:, -steps:].tolist(), steps >= max_tokens

    def _free_positions(self, inputs: _Inputs) -> int | None:
        """Return how many tokens fit in the decoder after the prompt, or None if unlimited."""
        config = self._module.config
        if config.is_encoder_decoder:
            prompt, start_tokens = inputs.get("decoder_input_ids"), 1
        else:
            prompt, start_tokens = inputs.get("input_ids"), 0
        used = start_tokens if prompt is None else prompt.shape[1]
        decoder = config.get_text_config(decoder=True)
        positions = getattr(decoder, "max_target_positions", None)
        positions = positions or getattr(decoder, "max_position_embeddings", None)
        if not positions:
            return None
        if positions <= used:
            raise RequestError(
                f"This audio takes {used} of the model's {positions} positions. Split it."
            )
        return int(positions - used)

    def _until_end(self, tokens: list[int]) -> tuple[list[int], bool]:
        """Return the tokens before the first EOS token, and whether there was an EOS token."""
        ends = np.ravel(self._module.generation_config.eos_token_id)
        end = next((index for index, token in enumerate(tokens) if token in ends), None)
        return tokens[:end], end is not None


def _noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, samples).astype("float32")
