"""A model under transformers' own processor and `generate`, greedily."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.generative.model import GenerativeModel
from speecheval.architectures.generative.processors import Processor
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import Decoding, NotFiniteError
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder, build_plan
from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.lengths import LengthRule
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Backend, RuntimeLabel, Target
from speecheval.runtimes.devices import Device, tf32
from speecheval.runtimes.pytorch import TorchBackend

Inputs = dict[str, Any]

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# Fast speech in a script that takes three tokens to a character stays below this.
_TOKENS_PER_S, _SPARE_TOKENS = 30, 32
_NO_LIMIT_S, _NEVER_CUT_S = 1e9, 5


class GenerativeRecognizer:
    """The audio encoder is timed as `infer` and the rest as `decode`, where it can be told apart.

    `model` may be swapped for the same with another language.
    """

    decoder = "transformers-generate"

    def __init__(self, model: GenerativeModel, backend: Backend | None, target: Target) -> None:
        if backend != TorchBackend():
            raise UnsupportedError(
                f"{model.path} runs through transformers' generate, and so only under "
                "runtime=torch, with no runtime.compile or runtime.cuda_graph."
            )
        precision, self._device = target.precision or "fp32", target.device
        self.model, self.label = model, RuntimeLabel(str(torch.__version__), precision)
        self._processor, self._dtype = Processor(model), _DTYPES.get(precision, torch.float32)
        trial = self._inputs([_noise(model.sample_rate)])
        self._module = model.checkpoint.load_weights(model.auto_class, dtype=self._dtype)
        self._module.to(self._device.place)
        self._clock, self._encoding = StageClock(self._device), ExitStack()
        found = (self._module.get_encoder(modality) for modality in ("audio", None))
        if encoder := next((each for each in found if each is not self._module), None):
            encoder.register_forward_pre_hook(self._begin_encoding)
            encoder.register_forward_hook(lambda *_: self._encoding.close())
        self._generate(self._on_device(trial), 1)
        self._is_split = "infer" in self._clock.take()
        self.timed_apart = "features infer" + " decode" * self._is_split

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """The processor gets every utterance whole, and pads in its own way."""
        if padding.name != "longest" or padding.overflow in ("vad", "cut"):
            raise UnsupportedError(f"{self.model.path} pads in its own way. Leave out padding.")
        if lengths:
            self._require_whole(*max(lengths.items(), key=lambda each: each[1]))
        whole = Padding(max_seconds=_NO_LIMIT_S, batch_seconds=padding.batch_seconds)
        rules = ShapeRules(self.model.sample_rate, LengthRule(), LengthRule())
        return replace(build_plan(lengths, whole, batch_size, rules), padding=None)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Inputs:
        with clock.stage("features"):
            inputs = self._inputs(waveforms)
        with clock.stage("to_device"):
            return self._on_device(inputs)

    def features(self, audio: Inputs) -> Inputs:
        return audio

    def pad(self, batch: Batch, features: Inputs) -> Inputs:
        return features

    def encode(self, inputs: Inputs) -> None:
        """`generate` calls the encoder itself."""

    def decode(
        self, batch: Batch, audio: Any, features: Inputs, encoded: None, clock: StageClock
    ) -> Decoding:
        rate, self._clock = self.model.sample_rate, clock
        limits = [_SPARE_TOKENS + _TOKENS_PER_S * each.samples // rate for each in batch.chunks]
        with clock.stage("decode" if self._is_split else "infer"):
            rows, ran_out = self._generate(features, max(limits), batch)

        def finish() -> list[Hypothesis]:
            owners = [owner for owner, _ in features.get("audio_chunk_index") or ()] or range(
                len(rows)
            )
            # Each utterance has its own limit, whatever the longest of its batch was given.
            cut = [self._until_end(row[: limits[i]]) for row, i in zip(rows, owners, strict=True)]
            texts = self._processor.texts(self.model, [tokens for tokens, _ in cut], features)
            # A streaming model stops with its audio, and has no token for the end.
            open_ended = {
                i
                for (_, ended), i in zip(cut, owners, strict=True)
                if not ended and (ran_out or len(rows[0]) > limits[i])
            }
            return [
                Hypothesis(" ".join(text.split()), truncated=i in open_ended)
                for i, text in enumerate(texts)
            ]

        return Decoding(finish, 0, 0)

    def warm_up_key(self, batch: Batch) -> Hashable:
        return None

    def _inputs(self, waveforms: Sequence[np.ndarray]) -> Inputs:
        try:
            with quiet_libraries():
                return self._processor.inputs(self.model, waveforms)
        except (ValueError, TypeError, ImportError) as error:
            raise RequestError(
                f"The processor of {self.model.path} fails: {first_line(error)[:300]}"
            ) from error

    def _require_whole(self, name: str, samples: int) -> None:
        """Some processors cut long audio in silence. Then its end makes no difference."""
        audio, rate = _noise(samples), self.model.sample_rate
        if samples <= _NEVER_CUT_S * rate:
            return
        first = self._inputs([audio.copy()])
        audio[-rate // 10 :] *= -3
        second = self._inputs([audio])
        if all(torch.equal(v, second[k]) for k, v in first.items() if isinstance(v, Tensor)):
            raise RequestError(
                f"The processor of {self.model.path} would drop the end of {name}, which lasts "
                f"{samples / rate:.1f} s. Split the long utterances."
            )

    def _on_device(self, inputs: Inputs) -> Inputs:
        return {
            name: each.to(self._device.place, self._dtype if each.is_floating_point() else None)
            if isinstance(each, Tensor)
            else each
            for name, each in inputs.items()
        }

    def _begin_encoding(self, *ignored: object) -> None:
        self._encoding.enter_context(self._clock.stage("infer"))

    def _generate(
        self, inputs: Inputs, most: int, batch: Batch | None = None
    ) -> tuple[list[list[int]], bool]:
        """Return the new tokens alone, and whether they are as many as were allowed."""
        config = self._module.config
        prompt = inputs.get("decoder_input_ids" if config.is_encoder_decoder else "input_ids")
        length = int(config.is_encoder_decoder) if prompt is None else prompt.shape[1]
        text = config.get_text_config(decoder=True)
        positions = getattr(text, "max_target_positions", None) or getattr(
            text, "max_position_embeddings", None
        )
        if positions and positions <= length:
            raise RequestError(
                f"This audio takes {length} of the model's {positions} positions. Split it."
            )
        finite, most = [], min(most, positions - length) if positions else most

        def note(tokens: Tensor, scores: Tensor) -> Tensor:
            finite.append(scores.amax(1).isfinite())
            return scores

        with (
            torch.no_grad(),
            quiet_libraries(),
            tf32(self.label.precision == "tf32"),
            self._encoding,
        ):
            found = self._module.generate(
                **inputs,
                max_new_tokens=most,
                num_beams=1,
                do_sample=False,
                logits_processor=[note],
                return_dict_in_generate=True,
                # On a GPU, a checkpoint that asks for a static cache would compile while timed.
                disable_compile=True,
            ).sequences
        if batch and not torch.stack(finite).all():
            names = ", ".join(chunk.id for chunk in batch.chunks)
            raise NotFiniteError(
                f"The network gave NaN or infinite values in the batch of {names}."
            )
        return found[:, -len(finite) :].tolist(), len(finite) >= most

    def _until_end(self, tokens: list[int]) -> tuple[list[int], bool]:
        ends = np.ravel(self._module.generation_config.eos_token_id)
        end = next((index for index, token in enumerate(tokens) if token in ends), None)
        return tokens[:end], end is not None


def _noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, samples).astype("float32")
