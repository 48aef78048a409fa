"""A CTC model: features, padding, the network, and each frame's best token."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from torch import Tensor

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, build_plan
from speecheval.decoding.ctc import NOT_FINITE, best_tokens, join_chunks, transcribe
from speecheval.errors import RequestError
from speecheval.evaluation.recognizers.base import Hearing, Setup, not_finite, upload_waveforms
from speecheval.features.front_end import FrontEnd
from speecheval.measure.clock import StageClock
from speecheval.models.input_layout import InputLayout, choose_output, frames_first

# A graph that rounds its own input up may give a frame or two more than its lengths account for.
_SPARE_FRAMES = 2


class CtcRecognizer:
    decoder = "greedy-ctc"

    def __init__(self, setup: Setup) -> None:
        spec, runtime = setup.spec, setup.runtime
        self.setup = setup
        self.input_layout = InputLayout.of(runtime.inputs, spec.front_end, spec.layout)
        self.shape_rules = ShapeRules(
            spec.front_end.sample_rate, spec.front_end.rule, spec.rule,
            self.input_layout.bounds(runtime.profiles),
        )  # fmt: skip
        self._output = choose_output(runtime.outputs, spec.output)
        self._front_end = FrontEnd(spec.front_end, setup.device.place)
        self._rule = spec.rule_from_samples

    def plan(self, lengths: Mapping[str, int], padding: Padding, batch_size: int) -> Plan:
        return build_plan(lengths, padding, batch_size, self.shape_rules)

    def hear(self, batch: Batch, waveforms: Sequence[np.ndarray], clock: StageClock) -> Hearing:
        logits = self._infer(batch, waveforms, clock)
        with clock.stage("decode"):
            best = best_tokens(logits)
        with clock.stage("to_host"):
            best = self.setup.device.download("tokens", best)
        with clock.stage("decode"):
            rows = zip(best.numpy(), batch.chunks, strict=True)
            tokens = [row[: self._rule(chunk.samples)].copy() for row, chunk in rows]
            pairs = zip(batch.chunks, tokens, strict=True)
            if names := [chunk.id for chunk, row in pairs if row.min() == NOT_FINITE]:
                raise not_finite(names, self.setup)
        real = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        return Hearing(tokens, batch.size * batch.frames, real)

    def log_probabilities(self, batch: Batch, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return `[frames, tokens]` for each piece, for comparisons outside the timed pass."""
        logits = self._infer(batch, waveforms, StageClock(self.setup.device))
        rows = zip(logits.float().log_softmax(-1).cpu().numpy(), batch.chunks, strict=True)
        return [row[: self._rule(chunk.samples)] for row, chunk in rows]

    def text(self, windows: Mapping[int, np.ndarray]) -> str:
        starts = sorted(windows)
        frames = join_chunks(
            [windows[start] for start in starts], [start // self._rule.stride for start in starts]
        )
        return transcribe(frames, self.setup.spec.vocabulary)

    def warm_up_key(self, batch: Batch) -> Hashable:
        return self.setup.runtime.warm_up_key(self.input_layout.shapes(batch.size, batch.frames))

    def _infer(self, batch: Batch, waveforms: Sequence[np.ndarray], clock: StageClock) -> Tensor:
        samples, lengths = upload_waveforms(waveforms, self.setup.device, clock)
        with clock.stage("features"):
            features, lengths = self._front_end(samples, lengths)
        with clock.stage("pad"):
            inputs = self.input_layout.tensors(features, lengths, batch.size, batch.frames)
        with clock.stage("infer"):
            outputs = self.setup.runtime(inputs)
        logits = frames_first(outputs, self._output, self.input_layout.signal)
        self._require_shape(tuple(logits.shape), batch)
        return logits[: len(batch.chunks)]

    def _require_shape(self, shape: tuple[int, ...], batch: Batch) -> None:
        spec = self.setup.spec
        wanted = (batch.size, spec.rule(batch.frames), len(spec.vocabulary.tokens))
        if (
            len(shape) == 3
            and shape[::2] == wanted[::2]
            and 0 <= shape[1] - wanted[1] <= _SPARE_FRAMES
        ):
            return
        wrong = "vocabulary" if shape[-1:] != wanted[-1:] else "subsampling"
        raise RequestError(
            f"The network's output is {list(shape)}, where [batch, frames, tokens] = {list(wanted)} "
            f"was expected. The {wrong} that model= gives does not fit this network."
        )
