"""transformers' Whisper decoding, with every call of the encoder sent to the chosen runtime."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan, ShapeRules, build_plan
from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.evaluation.recognizers.base import Hearing, Setup, not_finite, upload_waveforms
from speecheval.features.front_end import FrontEnd, valid_frames
from speecheval.measure.clock import StageClock
from speecheval.models.input_layout import InputLayout, choose_output
from speecheval.models.whisper_decoder import WhisperDecoder


@dataclass
class _Call:
    """One batch on its way through `generate`."""

    batch: Batch
    clock: StageClock
    frames_fed: int = 0
    frames_real: int = 0
    last: tuple[Tensor, Tensor] | None = None


class WhisperRecognizer:
    """The decoder runs in PyTorch and in fp32, whatever the encoder does."""

    decoder = "transformers-greedy-fp32"

    def __init__(self, setup: Setup, decoder: WhisperDecoder) -> None:
        spec, runtime, model = setup.spec, setup.runtime, decoder.model()
        self.setup = setup
        self._input_layout = InputLayout.of(runtime.inputs, spec.front_end, spec.layout)
        self._output = choose_output(runtime.outputs, None).name
        self._frames: int = model.config.max_source_positions * spec.rule.stride
        self._samples = self._frames * spec.front_end.hop_length
        self._shape_rules = ShapeRules(
            spec.front_end.sample_rate, spec.front_end.rule, spec.rule,
            [replace(limits, min_frames=self._frames, max_frames=self._frames)
             for limits in self._input_layout.bounds(runtime.profiles)],
        )  # fmt: skip
        self._front_end = FrontEnd(spec.front_end, setup.device.place)
        model.model.encoder.layers = nn.ModuleList()
        self._model, self._tokenizer = model.to(setup.device.place), decoder.tokenizer()
        self._prompt = {"language": decoder.language, "task": decoder.task}

    def plan(self, lengths: Mapping[str, int], padding: Padding, batch_size: int) -> Plan:
        """Audio beyond one window goes alone to transformers' long-form decoding."""
        window_s = self._samples / self._shape_rules.sample_rate
        if padding.name == "fixed" and padding.seconds != window_s:
            raise UnsupportedError(f"Whisper pads to {window_s:g} s and to no other length.")
        chunking = padding.overflow == "chunk"
        long = {name: n for name, n in lengths.items() if n > self._samples and chunking}
        short = {name: n for name, n in lengths.items() if name not in long}
        plan = build_plan(short, padding, batch_size, self._shape_rules)
        alone = [Batch((Chunk(name, 0, n),), *self._shape(1)) for name, n in long.items()]
        return replace(plan, batches=[*plan.batches, *alone], chunked=frozenset(long))

    def hear(self, batch: Batch, waveforms: Sequence[np.ndarray], clock: StageClock) -> Hearing:
        # Whisper pads the waveform, not the features: its silence is the log of zero.
        samples, lengths = upload_waveforms(waveforms, self.setup.device, clock, self._samples)
        with clock.stage("features"):
            features, _ = self._front_end(samples, lengths.clamp(min=self._samples))
        call = _Call(batch, clock)
        self._model.model.encoder.forward = partial(self._encode, call)
        long_form = features.shape[2] > self._frames
        with clock.stage("decode"), torch.no_grad(), quiet_libraries():
            mask = valid_frames(self._shape_rules.to_input.of(lengths), features.shape[2]).long()
            try:
                tokens = self._model.generate(
                    features, attention_mask=mask, return_timestamps=long_form, num_beams=1,
                    do_sample=False, **self._prompt,
                )  # fmt: skip
            except ValueError as error:
                raise RequestError(f"Whisper cannot decode: {first_line(error)[:300]}") from error
        with clock.stage("to_host"):
            tokens = self.setup.device.download("tokens", tokens)
        spoken = sum(self._shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        real = call.frames_real if long_form else spoken
        return Hearing(list(tokens.numpy().copy()), call.frames_fed, real)

    def text(self, windows: Mapping[int, np.ndarray]) -> str:
        # transformers ignores the clean-up for this tokenizer, and warns if it is left on.
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return " ".join(self._tokenizer.decode(windows[0], **options).split())

    def warm_up_key(self, batch: Batch) -> Hashable:
        return self.setup.runtime.warm_up_key(self._input_layout.shapes(batch.size, batch.frames))

    def _shape(self, rows: int) -> tuple[int, int]:
        shape = self._shape_rules.fit(rows, self._frames)
        assert shape is not None
        return shape

    def _encode(self, call: _Call, input_features: Tensor, **ignored: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        # Detecting the language and decoding ask for the same window, which is encoded once.
        if call.last is None or not torch.equal(call.last[0], input_features):
            rows, frames = self._shape(len(input_features))
            with call.clock.stage("pad"):
                lengths = torch.full((len(input_features),), frames, device=input_features.device)
                inputs = self._input_layout.tensors(input_features, lengths, rows, frames)
            with call.clock.stage("infer"):
                outputs = self.setup.runtime(inputs)
            hidden = outputs[self._output][: len(input_features)].to(torch.float32, copy=True)
            if not all(finite := hidden.isfinite().flatten(1).all(1).tolist()):
                chunks = zip(call.batch.chunks, finite, strict=False)
                raise not_finite([chunk.id for chunk, ok in chunks if not ok], self.setup)
            call.frames_fed += rows * frames
            call.frames_real += int(input_features.any(1).sum())
            call.last = input_features, hidden
        return BaseModelOutput(last_hidden_state=call.last[1])
