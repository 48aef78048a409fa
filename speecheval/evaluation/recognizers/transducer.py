"""An RNN-T or TDT model: the whole search is timed as `decode`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speecheval.batching.padding import Padding
from speecheval.batching.pauses import find_pause
from speecheval.batching.plan import Batch, Chunk, Plan, build_plan
from speecheval.batching.prefetch import Loader
from speecheval.decoding.hypothesis import Hypothesis
from speecheval.decoding.skips import fill_in, skipped_spans
from speecheval.decoding.transducer import LabelLooping, read_found, score_along
from speecheval.evaluation.recognizers.base import Decoding, Padded
from speecheval.evaluation.recognizers.frames import Encoded, FrameRecognizer
from speecheval.measure.clock import StageClock
from speecheval.models.base import ENCODER, ModelSpec
from speecheval.models.input_layout import choose_output
from speecheval.models.steps import NetworkSteps, StepLayout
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

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        load: Loader | None = None,
    ) -> Plan:
        """A transducer can give no words at all for a chunk that is cut in mid-speech."""
        rules = self.shape_rules
        pause_in = (lambda chunk: find_pause(load(chunk), rules.sample_rate)) if load else None
        return build_plan(lengths, padding, batch_size, rules, pause_in)

    def hypotheses(self, batch: Batch, encoded: Encoded) -> Sequence[Hypothesis]:
        return self._decode_once(batch, encoded, StageClock(self.device)).finish()

    def decode(
        self, batch: Batch, audio: Padded, features: Padded, encoded: Encoded, clock: StageClock
    ) -> Decoding:
        """A chunk of long audio gets a second try at what it skipped."""
        decoding = self._decode_once(batch, encoded, clock)
        if all(chunk.parts == 1 for chunk in batch.chunks):
            return decoding
        waveforms, stride = audio[0], self.spec.rule_from_samples.stride
        fed, real = decoding.frames_fed, decoding.frames_real
        with clock.stage("decode"):
            found = list(decoding.finish())
        for row, chunk in enumerate(batch.chunks):
            for first, end in skipped_spans(found[row], self.spec.frame_s) * (chunk.parts > 1):
                waveform = waveforms[row, first * stride : min(end * stride, chunk.samples)]
                again = self._decode_alone(chunk.id, waveform, batch, clock)
                fed, real = fed + again.frames_fed, real + again.frames_real
                with clock.stage("decode"):
                    (part,) = again.finish()
                    found[row] = fill_in(found[row], part, first, self.spec.vocabulary)
        return Decoding(lambda: found, fed, real)

    def _decode_alone(
        self, name: str, waveform: Tensor, like: Batch, clock: StageClock
    ) -> Decoding:
        """On a GPU it takes the shape of its batch, which has been planned for."""
        samples, rules = len(waveform), self.shape_rules
        shape = None if self.device.is_gpu else rules.fit(1, rules.to_input(samples))
        batch = Batch((Chunk(name, 0, samples),), *(shape or (like.size, like.frames)))
        with clock.stage("pad"):
            padded = functional.pad(waveform[None], (0, self.padded_samples(batch) - samples))
        with clock.stage("features"):
            features = self.features((padded, torch.tensor([samples], device=padded.device)))
        with clock.stage("pad"):
            inputs = self.pad(batch, features)
        with clock.stage("infer"):
            encoded = self.encode(inputs)
        return self._decode_once(batch, encoded, clock)

    def _decode_once(self, batch: Batch, encoded: Encoded, clock: StageClock) -> Decoding:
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
