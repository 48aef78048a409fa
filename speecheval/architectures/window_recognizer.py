"""The shapes of a stream's windows, for the models that stream by encoding the latest audio."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from speecheval.architectures.network_recognizer import NetworkRecognizer
from speecheval.architectures.stream import Stream, StreamSettings
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.batching.planner import build_plan, longest_whole_audio
from speecheval.errors import RequestError

# Stands for the utterance's id where only a window's shape matters.
_ANY = "window"


class WindowRecognizer(NetworkRecognizer):
    """An `OpensStreams` that pads each window as the `padding=` keys would pad an utterance."""

    @abstractmethod
    def window_lengths(self, samples: int, settings: StreamSettings) -> Iterable[int]:
        """Return the windows' lengths for an utterance of `samples` samples, or upper bounds."""

    @abstractmethod
    def open_stream(self, utterance: str, settings: StreamSettings) -> Stream: ...

    def plan_streams(self, lengths: Mapping[str, int], settings: StreamSettings) -> Plan:
        longest = {
            name: max(self.window_lengths(samples, settings), default=0)
            for name, samples in lengths.items()
        }
        self._require_room(max(longest.values(), default=0))
        plan = self.plan(longest, self._loaded.padding, batch_size=1)
        batches = []
        for batch in plan.batches:
            name = batch.chunks[0].id
            batches.append(replace(batch, chunks=(Chunk(name, 0, lengths[name]),)))
        return replace(plan, batches=batches, chunked=frozenset(), overflow=None, cut=None)

    def warm_up_streams(self, lengths: Iterable[int], settings: StreamSettings) -> None:
        windows = {each for samples in lengths for each in self.window_lengths(samples, settings)}
        batches = map(self.window_batch, sorted(windows))
        for batch in {self.warm_up_key(batch): batch for batch in batches}.values():
            self.encode_waveforms(batch, [np.zeros(batch.chunks[0].samples, np.float32)])

    def window_batch(self, samples: int, utterance: str = _ANY) -> Batch:
        """Return the batch that holds one window of `samples` samples."""
        self._require_room(samples)
        padding = replace(self._loaded.padding, batch_seconds=None)
        (batch,) = build_plan({utterance: samples}, padding, 1, self.shape_rules).batches
        return batch

    def _require_room(self, samples: int) -> None:
        rules, padding = self.shape_rules, self._loaded.padding
        limit = longest_whole_audio(padding, rules)
        if samples <= limit:
            return
        advice = "Shorten the window with scenario.left_seconds, chunk_seconds or right_seconds"
        if not rules.has_static_length and rules.frames(padding.limit_s) <= rules.max_frames:
            key = "seconds" if padding.name == "fixed" else "max_seconds"
            advice += f", or raise padding.{key}"
        raise RequestError(
            f"The longest window of the stream is {samples / rules.sample_rate:.2f} s, and the "
            f"encoder takes at most {limit / rules.sample_rate:.2f} s. {advice}."
        )
