"""A CTC model: each frame's best token is found on the device, and collapsed on the host."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from speecheval.architectures.base import ModelSpec
from speecheval.architectures.ctc.search import best_path, collapse
from speecheval.architectures.frames import Encoded, FrameRecognizer
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import choose_output, frames_first
from speecheval.architectures.recognizer import Decoding, Padded
from speecheval.batching.plan import Batch
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.devices import Device


class CtcRecognizer(FrameRecognizer):
    decoder = "greedy-ctc"

    def __init__(self, spec: ModelSpec, runtimes: Mapping[str, Runtime], device: Device) -> None:
        super().__init__(spec, runtimes, device)
        self._output = choose_output(self.encoder.outputs, spec.output)

    def decode(
        self, batch: Batch, audio: Padded, features: Padded, encoded: Encoded, clock: StageClock
    ) -> Decoding:
        with clock.stage("decode"):
            on_device = best_path(self._logits(batch, encoded))
        with clock.stage("to_host"):
            on_host = self.device.download("path", on_device)

        def finish() -> list[Hypothesis]:
            path, lengths = on_host.numpy(), self.frame_counts(batch)
            if np.isnan(path[1]).any():
                rows = zip(batch.chunks, path[1], lengths, strict=True)
                if names := [chunk.id for chunk, row, n in rows if np.isnan(row[:n]).any()]:
                    raise self.not_finite(names)
            return collapse(path, lengths, self.spec.vocabulary)

        return Decoding(finish, batch.size * batch.frames, self.frames_real(batch))

    def hypotheses(self, batch: Batch, encoded: Encoded) -> Sequence[Hypothesis]:
        path = best_path(self._logits(batch, encoded)).cpu().numpy()
        return collapse(path, self.frame_counts(batch), self.spec.vocabulary)

    def rows(
        self, batch: Batch, encoded: Encoded, along: Sequence[Hypothesis] = ()
    ) -> list[np.ndarray]:
        values = self._logits(batch, encoded).float().log_softmax(-1).cpu().numpy()
        return [row[:n] for row, n in zip(values, self.frame_counts(batch), strict=True)]

    def _logits(self, batch: Batch, encoded: Encoded) -> Tensor:
        logits = frames_first(encoded, self._output, self.input_layout.signal)
        return self.require_shape(batch, logits, len(self.spec.vocabulary.tokens), "vocabulary")
