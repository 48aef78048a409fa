"""Whisper's windows of 30 s, and its search under the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from speecheval.architectures.base import ModelSpec
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import choose_output
from speecheval.architectures.recognizer import Decoding, NetworkRecognizer, Padded
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.search import WhisperSearch
from speecheval.architectures.whisper.steps import DECODER, PREFILL, FixedCache, GrowingCache
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan, SpeechFinder, build_plan
from speecheval.errors import UnsupportedError
from speecheval.measure.clock import StageClock
from speecheval.runtimes.abilities import OwnsInputs
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.devices import Device


@dataclass
class Windows:
    """The last window of a batch that was encoded, and a count of the frames in all of them."""

    batch: Batch
    clock: StageClock
    features: Tensor
    hidden: Tensor
    frames_fed: int = 0
    frames_real: int = 0


class WhisperRecognizer(NetworkRecognizer, ABC):
    """`settings` may be swapped for another language's."""

    def __init__(
        self,
        spec: ModelSpec,
        runtimes: Mapping[str, Runtime],
        device: Device,
        settings: WhisperDecoder,
    ) -> None:
        super().__init__(spec, runtimes, device)
        self.settings, self._tokenizer = settings, settings.tokenizer()
        self._output = choose_output(self.encoder.outputs, None).name
        self._frames: int = settings.checkpoint.config["max_source_positions"] * spec.rule.stride
        self._samples = self._frames * spec.front_end.hop_length
        bounds = [
            replace(each, min_frames=self._frames, max_frames=self._frames)
            for each in self.shape_rules.bounds
        ]
        self.shape_rules = replace(self.shape_rules, bounds=bounds)

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """By default, audio beyond one window goes alone through long-form decoding."""
        window_s = self._samples / self.shape_rules.sample_rate
        if padding.name == "fixed" and padding.seconds != window_s:
            raise UnsupportedError(f"Whisper pads to {window_s:g} s and to no other length.")
        long_form = padding.overflow in ("auto", "chunk")
        long = {name: n for name, n in lengths.items() if n > self._samples and long_form}
        short = {name: n for name, n in lengths.items() if name not in long}
        plan = build_plan(short, padding, batch_size, self.shape_rules, find_speech)
        if not long:
            return plan
        alone = [Batch((Chunk(name, 0, n),), *self._shape(1)) for name, n in long.items()]
        batches = [*plan.batches, *alone]
        return replace(plan, batches=batches, chunked=frozenset(long), overflow="long-form")

    def padded_samples(self, batch: Batch) -> int:
        # Whisper pads the waveform, not the features: its silence is the log of zero.
        return max(self._samples, *(chunk.samples for chunk in batch.chunks))

    def features(self, audio: Padded) -> Padded:
        samples, lengths = audio
        features, _ = super().features((samples, lengths.clamp(min=self._samples)))
        return features, self.shape_rules.to_input.of(lengths)

    def pad(self, batch: Batch, features: Padded) -> Mapping[str, Tensor]:
        """Give the encoder the first window. The decoder asks for any others as it goes."""
        return self._inputs(features[0][..., : self._frames])

    def decode(
        self,
        batch: Batch,
        audio: Padded,
        features: Padded,
        encoded: Mapping[str, Tensor],
        clock: StageClock,
    ) -> Decoding:
        first, long_form = features[0][..., : self._frames], features[0].shape[2] > self._frames
        with clock.stage("decode"), torch.no_grad():
            self._keep(windows := Windows(batch, clock, first, first), first, encoded)
            found = self._search(windows, features, long_form=long_form)
        spoken = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        return Decoding(
            lambda: [replace(each, text=self._detokenize(each.tokens)) for each in found],
            windows.frames_fed,
            windows.frames_real if long_form else spoken,
        )

    @abstractmethod
    def _search(self, windows: Windows, features: Padded, *, long_form: bool) -> list[Hypothesis]:
        """Return each utterance's tokens, with no text yet."""

    def _encode_window(self, windows: Windows, window: Tensor) -> Tensor:
        # Detecting the language and decoding ask for the same window, which is encoded once.
        if not torch.equal(windows.features, window):
            with windows.clock.stage("pad"):
                inputs = self._inputs(window)
            with windows.clock.stage("infer"):
                encoded = self.encode(inputs)
            self._keep(windows, window, encoded)
        return windows.hidden

    def _detokenize(self, tokens: Sequence[int]) -> str:
        # transformers ignores the clean-up for this tokenizer, and warns if it is left on.
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return " ".join(self._tokenizer.decode(tokens, **options).split())

    def _shape(self, batch_size: int) -> tuple[int, int]:
        shape = self.shape_rules.fit(batch_size, self._frames)
        assert shape is not None
        return shape

    def _inputs(self, window: Tensor) -> Mapping[str, Tensor]:
        lengths = torch.full((len(window),), self._frames, device=window.device)
        return self.input_layout.tensors(window, lengths, *self._shape(len(window)))

    def _keep(self, windows: Windows, window: Tensor, encoded: Mapping[str, Tensor]) -> None:
        hidden = encoded[self._output][: len(window)].to(torch.float32, copy=True)
        self._require_finite(windows.batch, hidden.sum((1, 2)).isfinite().tolist())
        windows.features, windows.hidden = window, hidden
        windows.frames_fed += self._shape(len(window))[0] * self._frames
        windows.frames_real += int(window.any(1).sum())

    def _require_finite(self, batch: Batch, finite: Sequence[bool]) -> None:
        if not all(finite):
            raise self.not_finite(
                [c.id for c, ok in zip(batch.chunks, finite, strict=False) if not ok]
            )


class RuntimeWhisper(WhisperRecognizer):
    decoder = "greedy-attention"

    def __init__(
        self,
        spec: ModelSpec,
        runtimes: Mapping[str, Runtime],
        device: Device,
        settings: WhisperDecoder,
    ) -> None:
        super().__init__(spec, runtimes, device, settings)
        step = runtimes[DECODER]
        self._steps = (
            GrowingCache(runtimes)
            if PREFILL in runtimes
            else FixedCache(runtimes, step.input_buffers() if isinstance(step, OwnsInputs) else {})
        )

    def step_inputs(self, batch: Batch) -> Mapping[str, Tensor]:
        config, rows = self.settings.checkpoint.config, len(batch.chunks)
        shape = (rows, config["max_source_positions"], config["d_model"])
        hidden = torch.zeros(shape, device=self.device.place)
        return self._steps.examples(hidden, hidden.new_zeros(rows, dtype=torch.int64))

    def _search(self, windows: Windows, features: Padded, *, long_form: bool) -> list[Hypothesis]:
        rules, encode = self.settings.rules, partial(self._encode_window, windows)
        assert rules
        search = WhisperSearch(self._steps, rules, encode, timestamps=long_form)
        found = search(features[0], windows.hidden, self._frames)
        self._require_finite(windows.batch, [each.is_finite for each in found])
        codes: dict[int | None, str] = {token: code for code, token in rules.languages.items()}
        return [
            Hypothesis("", each.tokens, truncated=each.truncated, language=codes.get(each.language))
            for each in found
        ]
