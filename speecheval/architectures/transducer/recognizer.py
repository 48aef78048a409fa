"""An RNN-T or TDT model: the whole search is timed as `decode`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from speecheval.architectures.base import ENCODER, ModelSpec
from speecheval.architectures.frames import Encoded, FrameRecognizer
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import choose_output
from speecheval.architectures.recognizer import Decoding, Padded
from speecheval.architectures.transducer.search import LabelLooping, read_found, score_along
from speecheval.architectures.transducer.steps import NetworkSteps, StepLayout
from speecheval.batching.plan import Batch
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.cuda_graphs import capture_step
from speecheval.runtimes.devices import CudaDevice, Device


class TransducerRecognizer(FrameRecognizer):
    """On a GPU the search always has the full batch size, so that it has one shape to plan for."""

    def __init__(
        self,
        spec: ModelSpec,
        runtimes: Mapping[str, Runtime],
        device: Device,
        batch_size: int,
        *,
        cuda_graph: bool,
    ) -> None:
        super().__init__(spec, runtimes, device)
        assert spec.search
        self.decoder, self._rules = spec.search.name, spec.search
        self._output = choose_output(self.encoder.outputs, spec.output).name
        self._layout = layout = StepLayout.of(runtimes)
        limits = [
            profile[each.inputs[0].name].max[0]
            for name, each in runtimes.items()
            for profile in each.profiles[:1]
            if name != ENCODER
        ]
        self._fixed_size = layout.fixed_batch_size or (
            min([batch_size, *limits]) if device.is_gpu else None
        )
        self._capture = (
            partial(capture_step, device) if cuda_graph and isinstance(device, CudaDevice) else None
        )
        self._searches: dict[int, LabelLooping] = {}

    def hypotheses(self, batch: Batch, encoded: Encoded) -> Sequence[Hypothesis]:
        return self._decode(batch, encoded, StageClock(self.device)).finish()

    def decode(
        self, batch: Batch, audio: Padded, features: Padded, encoded: Encoded, clock: StageClock
    ) -> Decoding:
        return self._decode(batch, encoded, clock)

    def _decode(self, batch: Batch, encoded: Encoded, clock: StageClock) -> Decoding:
        lengths = self.frame_counts(batch)
        with clock.stage("decode"):
            found = [
                self._search(frames, size)(frames, lengths[part])
                for frames, part, size in self._groups(batch, encoded)
            ]
        with clock.stage("to_host"):
            rows = [row for group in found for row in group.cpu().numpy()]

        def finish() -> list[Hypothesis]:
            read = list(map(partial(read_found, vocabulary=self.spec.vocabulary), rows, lengths))
            if names := [c.id for c, each in zip(batch.chunks, read, strict=True) if not each]:
                raise self.not_finite(names)
            return list(filter(None, read))

        return Decoding(finish, batch.size * batch.frames, self.frames_real(batch))

    def rows(
        self, batch: Batch, encoded: Encoded, along: Sequence[Hypothesis] = ()
    ) -> list[np.ndarray]:
        paths, vocabulary = along or self.hypotheses(batch, encoded), self.spec.vocabulary
        return [
            row
            for frames, part, size in self._groups(batch, encoded)
            for row in score_along(self._steps(size), frames, paths[part], vocabulary)
        ]

    def step_inputs(self, batch: Batch) -> Mapping[str, Tensor]:
        return self._steps(self._fixed_size or len(batch.chunks)).inputs

    def _groups(self, batch: Batch, encoded: Encoded) -> Iterator[tuple[Tensor, slice, int]]:
        """Yield the frames of as many chunks as a search takes, their places, and its size."""
        output = encoded[self._output]
        output = output.transpose(1, 2) if self._layout.frames_last else output
        frames = self.require_shape(batch, output, self._layout.width, "joint")
        size = self._fixed_size or len(frames)
        for first in range(0, len(frames), size):
            yield frames[first : first + size], slice(first, first + size), size

    def _steps(self, size: int) -> NetworkSteps:
        return NetworkSteps(self.runtimes, self.spec.vocabulary.blank, size, self.device.place)

    def _search(self, frames: Tensor, size: int) -> LabelLooping:
        search = self._searches.get(size)
        if search is None or search.capacity < frames.shape[1]:
            vocabulary = self.spec.vocabulary
            search = LabelLooping(self._steps(size), self._rules, vocabulary, frames, self._capture)
            self._searches = {size: search}
        return search
