"""A corpus that has passed its checks."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from speecheval.batching.plan import Chunk
from speecheval.corpus.clip import Clip
from speecheval.corpus.groups import SegmentGroup, join_transcripts
from speecheval.io.tables import Problem
from speecheval.scoring.alignment import Transcript


@dataclass(frozen=True)
class Corpus:
    """`clips` are what the model transcribes, keyed by id, in corpus order.

    Under `data.group_by`, `groups` are what is scored. Otherwise it is empty.
    """

    clips: Mapping[str, Clip]
    skipped: Sequence[Problem]
    groups: Mapping[str, SegmentGroup] = field(default_factory=dict)

    def lengths(self, rate: int) -> dict[str, int]:
        return {name: clip.samples(rate) for name, clip in self.clips.items()}

    def transcripts(self, hypotheses: Mapping[str, str]) -> list[Transcript]:
        """Set each reference beside its hypothesis, which is empty if the audio was too short."""
        return [
            Transcript(
                id=name,
                text=clip.utterance.text,
                pred_text=hypotheses.get(name, ""),
                speaker=clip.utterance.speaker,
                duration_s=clip.duration_s,
                meta=clip.utterance.meta,
                sclite=clip.utterance.sclite,
            )
            for name, clip in self.clips.items()
        ]

    def join(self, transcripts: Sequence[Transcript]) -> list[Transcript]:
        """Turn the clips' transcripts into those that are scored: one for each group, if any."""
        return join_transcripts(self.groups, transcripts) if self.groups else list(transcripts)

    def audio_fields(self, name: str) -> dict[str, Any]:
        """Say where the audio of a scored utterance lies. A group lists its segments instead."""
        if not self.groups:
            return self.clips[name].audio_fields()
        segments = self.groups[name].segments
        return {
            "audio_filepath": None,
            "offset": 0.0,
            "duration": sum(self.clips[each].duration_s for each in segments),
            "channel": None,
            "segment_ids": list(segments),
        }

    def loader(self, rate: int) -> Callable[[Chunk], np.ndarray]:
        return lambda chunk: self.clips[chunk.id].load(rate, chunk.start, chunk.samples)

    @cached_property
    def digest(self) -> str:
        """Name the ids, references, audio and any groups, wherever their files lie."""
        return _digest(self.clips.values(), self.groups.items())

    @property
    def unordered_digest(self) -> str:
        """As `digest`, and the same in whatever order the utterances come."""
        return _digest(
            (self.clips[name] for name in sorted(self.clips)), sorted(self.groups.items())
        )


def _digest(clips: Iterable[Clip], groups: Iterable[tuple[str, SegmentGroup]]) -> str:
    total = hashlib.sha256()
    for clip in clips:
        utterance = clip.utterance
        identity = [utterance.id, utterance.text, clip.recording.digest, clip.start, clip.frames]
        identity += [utterance.channel, utterance.via_rate]
        if utterance.track:
            identity.append(utterance.track)
        total.update(json.dumps(identity).encode())
    for name, group in groups:
        total.update(json.dumps([name, group.segments, group.text]).encode())
    return total.hexdigest()[:16]
