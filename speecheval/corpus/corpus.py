"""A corpus that has passed its checks."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speecheval.batching.plan import Chunk
from speecheval.corpus.audio import Recording, read, resample
from speecheval.corpus.compressed import AudioError
from speecheval.corpus.utterance import Utterance
from speecheval.errors import SpeechevalError
from speecheval.io.tables import Problem
from speecheval.scoring.alignment import Transcript


@dataclass(frozen=True, slots=True)
class Clip:
    """An utterance's exact place in its recording, in that recording's frames."""

    utterance: Utterance
    recording: Recording
    start: int
    frames: int

    @property
    def duration_s(self) -> float:
        return self.frames / self.recording.rate

    @property
    def is_whole(self) -> bool:
        return self.frames == self.recording.frames

    @property
    def is_mixed(self) -> bool:
        return self.utterance.channel is None and self.recording.channels > 1

    def samples(self, rate: int) -> int:
        return (2 * self.frames * rate + self.recording.rate) // (2 * self.recording.rate)

    def load(self, rate: int, start: int, samples: int) -> np.ndarray:
        """Return exactly `samples` mono samples from `start`, both counted at `rate`."""
        own_rate, via_rate = self.recording.rate, self.utterance.via_rate
        first = start * own_rate // rate
        last = -(-(start + samples) * own_rate // rate)
        if start + samples == self.samples(rate) or last > self.frames:
            last = self.frames
        try:
            audio = read(self.recording, self.start + first, last - first, self.utterance.channel)
        except (AudioError, OSError, RuntimeError) as error:
            raise SpeechevalError(
                f"{self.utterance.audio_name} can no longer be read: {error}"
            ) from error
        if via_rate and via_rate < min(own_rate, rate):
            audio, own_rate = resample(audio, own_rate, via_rate), via_rate
        audio = resample(audio, own_rate, rate)[:samples]
        return audio if len(audio) == samples else np.pad(audio, (0, samples - len(audio)))


@dataclass(frozen=True)
class Corpus:
    """`clips` are keyed by id, in corpus order."""

    clips: Mapping[str, Clip]
    skipped: Sequence[Problem]

    def lengths(self, rate: int) -> dict[str, int]:
        return {name: clip.samples(rate) for name, clip in self.clips.items()}

    def transcripts(self, hypotheses: Mapping[str, str]) -> list[Transcript]:
        """Set each reference beside its hypothesis, which is empty if the audio was too short."""
        return [
            Transcript(
                name, clip.utterance.text, hypotheses.get(name, ""), clip.utterance.speaker,
                clip.duration_s, clip.utterance.meta, clip.utterance.sclite,
            )
            for name, clip in self.clips.items()
        ]  # fmt: skip

    def loader(self, rate: int) -> Callable[[Chunk], np.ndarray]:
        return lambda chunk: self.clips[chunk.id].load(rate, chunk.start, chunk.samples)

    @cached_property
    def digest(self) -> str:
        """Name the ids, references and audio, wherever their files lie."""
        return _digest(self.clips.values())

    @property
    def unordered_digest(self) -> str:
        """As `digest`, and the same in whatever order the utterances come."""
        return _digest(self.clips[name] for name in sorted(self.clips))


def _digest(clips: Iterable[Clip]) -> str:
    total = hashlib.sha256()
    for clip in clips:
        utterance = clip.utterance
        identity = [utterance.id, utterance.text, clip.recording.digest, clip.start, clip.frames]
        total.update(json.dumps([*identity, utterance.channel, utterance.via_rate]).encode())
    return total.hexdigest()[:16]
