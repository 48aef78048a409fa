"""What CTC models and transducers share: scores for every frame, for the probe and `trace`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import Decoding, NetworkRecognizer, Padded
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, SpeechFinder, build_plan
from speecheval.errors import RequestError
from speecheval.measure.clock import StageClock

Encoded = Mapping[str, Tensor]
# A graph that rounds its own input up may give a frame or two more than its lengths account for.
_SPARE_FRAMES = 2


class FrameRecognizer(NetworkRecognizer, ABC):
    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        return build_plan(lengths, padding, batch_size, self.shape_rules, find_speech)

    @abstractmethod
    def decode(
        self, batch: Batch, audio: Padded, features: Padded, encoded: Encoded, clock: StageClock
    ) -> Decoding: ...

    @abstractmethod
    def rows(
        self, batch: Batch, encoded: Encoded, along: Sequence[Hypothesis] = ()
    ) -> list[np.ndarray]:
        """Return each chunk's log-probabilities as `[frames, tokens]`, on the host.

        A transducer's depend on its earlier tokens, which are those of `along`, or else its own.
        """

    @abstractmethod
    def hypotheses(self, batch: Batch, encoded: Encoded) -> Sequence[Hypothesis]:
        """Decode these frames and no others, outside the timed pass."""

    def encode_waveforms(self, batch: Batch, waveforms: Sequence[np.ndarray]) -> Encoded:
        audio = self.upload(batch, waveforms, self.device, StageClock(self.device))
        encoded = self.encode(self.pad(batch, self.features(audio)))
        self.device.mark()
        return encoded

    def log_probabilities(self, batch: Batch, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.rows(batch, self.encode_waveforms(batch, waveforms))

    def frame_counts(self, batch: Batch) -> list[int]:
        rule = self.spec.rule_from_samples
        return [rule(chunk.samples) for chunk in batch.chunks]

    def frames_real(self, batch: Batch) -> int:
        return sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)

    def require_shape(self, batch: Batch, output: Tensor, width: int, of: str) -> Tensor:
        """Return the chunks' rows of `[batch, frames, width]`. `of` is what decides the width."""
        shape, wanted = tuple(output.shape), (batch.size, self.spec.rule(batch.frames), width)
        if (
            len(shape) == 3
            and shape[::2] == wanted[::2]
            and 0 <= shape[1] - wanted[1] <= _SPARE_FRAMES
        ):
            return output[: len(batch.chunks)]
        wrong = of if shape[-1:] != wanted[-1:] else "subsampling"
        raise RequestError(
            f"The network's output is {list(shape)}, where [batch, frames, width] = "
            f"{list(wanted)} was expected. The {wrong} that model= gives does not fit this network."
        )
