"""A CTC model: each frame's best token is found on the device, and collapsed on the host."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, build_plan
from speecheval.decoding.ctc import best_path, collapse
from speecheval.decoding.hypothesis import Hypothesis
from speecheval.errors import RequestError
from speecheval.evaluation.recognizers.base import Decoding, NetworkRecognizer, Padded
from speecheval.measure.clock import StageClock
from speecheval.models.base import ModelSpec
from speecheval.models.input_layout import choose_output, frames_first
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.devices import Device

# A graph that rounds its own input up may give a frame or two more than its lengths account for.
_SPARE_FRAMES = 2


class CtcRecognizer(NetworkRecognizer):
    decoder = "greedy-ctc"

    def __init__(self, spec: ModelSpec, runtimes: Mapping[str, Runtime], device: Device) -> None:
        super().__init__(spec, runtimes, device)
        self._output = choose_output(self.encoder.outputs, spec.output)
        self._rule = spec.rule_from_samples

    def plan(self, lengths: Mapping[str, int], padding: Padding, batch_size: int) -> Plan:
        return build_plan(lengths, padding, batch_size, self.shape_rules)

    def decode(
        self, batch: Batch, features: Padded, encoded: Mapping[str, Tensor], clock: StageClock
    ) -> Decoding:
        with clock.stage("decode"):
            on_device = best_path(self._logits(batch, encoded))
        with clock.stage("to_host"):
            on_host = self.device.download("path", on_device)

        def finish() -> list[Hypothesis]:
            path, lengths = on_host.numpy(), [self._rule(chunk.samples) for chunk in batch.chunks]
            if np.isnan(path[1]).any():
                rows = zip(batch.chunks, path[1], lengths, strict=True)
                if names := [chunk.id for chunk, row, n in rows if np.isnan(row[:n]).any()]:
                    raise self.not_finite(names)
            return collapse(path, lengths, self.spec.vocabulary)

        real = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        return Decoding(finish, batch.size * batch.frames, real)

    def log_probabilities(self, batch: Batch, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return `[frames, tokens]` for each chunk, for comparisons outside the timed pass."""
        audio = self.upload(batch, waveforms, self.device, StageClock(self.device))
        encoded = self.encode(self.pad(batch, self.features(audio)))
        self.device.mark()
        return self.rows(batch, encoded)

    def rows(self, batch: Batch, encoded: Mapping[str, Tensor]) -> list[np.ndarray]:
        """Split the encoder's output into each chunk's log-probabilities, on the host."""
        values = self._logits(batch, encoded).float().log_softmax(-1).cpu().numpy()
        rows = zip(values, batch.chunks, strict=True)
        return [row[: self._rule(chunk.samples)] for row, chunk in rows]

    def _logits(self, batch: Batch, encoded: Mapping[str, Tensor]) -> Tensor:
        logits = frames_first(encoded, self._output, self.input_layout.signal)
        shape = tuple(logits.shape)
        wanted = (batch.size, self.spec.rule(batch.frames), len(self.spec.vocabulary.tokens))
        if (
            len(shape) == 3
            and shape[::2] == wanted[::2]
            and 0 <= shape[1] - wanted[1] <= _SPARE_FRAMES
        ):
            return logits[: len(batch.chunks)]
        wrong = "vocabulary" if shape[-1:] != wanted[-1:] else "subsampling"
        raise RequestError(
            f"The network's output is {list(shape)}, where [batch, frames, tokens] = "
            f"{list(wanted)} was expected. The {wrong} that model= gives does not fit this network."
        )
