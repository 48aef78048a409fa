"""transformers' Whisper decoding, with every call of the encoder sent to the chosen runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan, build_plan
from speecheval.console import quiet_libraries
from speecheval.decoding.hypothesis import Hypothesis
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.evaluation.recognizers.base import Decoding, NetworkRecognizer, Padded
from speecheval.features.front_end import valid_frames
from speecheval.measure.clock import StageClock
from speecheval.models.base import ModelSpec
from speecheval.models.input_layout import choose_output
from speecheval.models.whisper_decoder import WhisperDecoder
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.devices import Device

# What transformers takes, or has saved, for a checkpoint that states no length.
_LIBRARYS_MAX_LENGTH = 20


@dataclass
class _Windows:
    """The last window of a batch that was encoded, and a count of the frames in all of them."""

    batch: Batch
    clock: StageClock
    features: Tensor | None = None
    hidden: Tensor | None = None
    frames_fed: int = 0
    frames_real: int = 0


class WhisperRecognizer(NetworkRecognizer):
    """The decoder runs in PyTorch and in fp32, whatever the encoder does."""

    decoder = "transformers-greedy-fp32"

    def __init__(
        self,
        spec: ModelSpec,
        runtimes: Mapping[str, Runtime],
        device: Device,
        decoder: WhisperDecoder,
    ) -> None:
        super().__init__(spec, runtimes, device)
        model = decoder.model()
        self._output = choose_output(self.encoder.outputs, None).name
        self._frames: int = model.config.max_source_positions * spec.rule.stride
        self._samples = self._frames * spec.front_end.hop_length
        bounds = [
            replace(each, min_frames=self._frames, max_frames=self._frames)
            for each in self.shape_rules.bounds
        ]
        self.shape_rules = replace(self.shape_rules, bounds=bounds)
        model.model.encoder.layers = nn.ModuleList()
        self._model, self._tokenizer = model.to(device.place), decoder.tokenizer()
        generation = model.generation_config
        if generation.max_length in (None, _LIBRARYS_MAX_LENGTH) and not generation.max_new_tokens:
            generation.max_length = model.config.max_target_positions
        self.prompt = decoder.prompt

    def plan(self, lengths: Mapping[str, int], padding: Padding, batch_size: int) -> Plan:
        """Audio beyond one window goes alone to transformers' long-form decoding."""
        window_s = self._samples / self.shape_rules.sample_rate
        if padding.name == "fixed" and padding.seconds != window_s:
            raise UnsupportedError(f"Whisper pads to {window_s:g} s and to no other length.")
        chunking = padding.overflow == "chunk"
        long = {name: n for name, n in lengths.items() if n > self._samples and chunking}
        short = {name: n for name, n in lengths.items() if name not in long}
        plan = build_plan(short, padding, batch_size, self.shape_rules)
        alone = [Batch((Chunk(name, 0, n),), *self._shape(1)) for name, n in long.items()]
        return replace(plan, batches=[*plan.batches, *alone], chunked=frozenset(long))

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
        self, batch: Batch, features: Padded, encoded: Mapping[str, Tensor], clock: StageClock
    ) -> Decoding:
        values, frames = features
        long_form, windows = values.shape[2] > self._frames, _Windows(batch, clock)
        self._model.model.encoder.forward = partial(self._encode_window, windows)
        with clock.stage("decode"), torch.no_grad(), quiet_libraries():
            self._keep(windows, values[..., : self._frames], encoded)
            try:
                tokens = self._model.generate(
                    values, attention_mask=valid_frames(frames, values.shape[2]).long(),
                    return_timestamps=long_form, num_beams=1, do_sample=False, **self.prompt,
                )  # fmt: skip
            except ValueError as error:
                raise RequestError(f"Whisper cannot decode: {first_line(error)[:300]}") from error
        with clock.stage("to_host"):
            tokens = self.device.download("tokens", tokens)
        spoken = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        return Decoding(
            lambda: [Hypothesis(self._detokenize(row), row) for row in tokens.numpy().tolist()],
            windows.frames_fed,
            windows.frames_real if long_form else spoken,
        )

    def _detokenize(self, tokens: list[int]) -> str:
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

    def _encode_window(self, windows: _Windows, input_features: Tensor, **ignored: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        # Detecting the language and decoding ask for the same window, which is encoded once.
        if windows.features is None or not torch.equal(windows.features, input_features):
            with windows.clock.stage("pad"):
                inputs = self._inputs(input_features)
            with windows.clock.stage("infer"):
                encoded = self.encode(inputs)
            self._keep(windows, input_features, encoded)
        return BaseModelOutput(last_hidden_state=windows.hidden)

    def _keep(self, windows: _Windows, window: Tensor, encoded: Mapping[str, Tensor]) -> None:
        hidden = encoded[self._output][: len(window)].to(torch.float32, copy=True)
        if not all(finite := hidden.isfinite().flatten(1).all(1).tolist()):
            chunks = zip(windows.batch.chunks, finite, strict=False)
            raise self.not_finite([chunk.id for chunk, ok in chunks if not ok])
        windows.features, windows.hidden = window, hidden
        windows.frames_fed += self._shape(len(window))[0] * self._frames
        windows.frames_real += int(window.any(1).sum())
