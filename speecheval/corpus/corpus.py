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
from speecheval.corpus.groups.joining import SegmentGroup, join_transcripts
from speecheval.io.tables import Problem
from speecheval.scoring.alignment import Transcript


@dataclass(frozen=True)
class Corpus:
    """The checked utterances of a test set.

    `clips` holds the audio to transcribe, by utterance id and in corpus order. `groups` says which
    clips are joined for scoring, and is empty unless `data.group_by` is set.
    """

    clips: Mapping[str, Clip]
    skipped: Sequence[Problem]
    groups: Mapping[str, SegmentGroup] = field(default_factory=dict)

    def lengths(self, rate: int) -> dict[str, int]:
        """Return each clip's number of samples at `rate`, by id."""
        return {name: clip.samples(rate) for name, clip in self.clips.items()}

    def transcripts(self, hypotheses: Mapping[str, str]) -> list[Transcript]:
        """Pair each clip's reference with its hypothesis. A missing hypothesis counts as empty."""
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
        """Join the clips' transcripts into one per group, if `data.group_by` formed groups.

        Otherwise return the transcripts unchanged.
        """
        return join_transcripts(self.groups, transcripts) if self.groups else list(transcripts)

    def audio_fields(self, name: str) -> dict[str, Any]:
        """Return the manifest fields that locate the audio of the utterance with the id `name`.

        With `data.group_by`, `name` names a group of segments, and the result lists the segments'
        ids in place of an audio file.
        """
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
        """Return a function that loads the waveform of one batch item at the sample rate `rate`."""
        return lambda chunk: self.clips[chunk.id].load(rate, chunk.start, chunk.samples)

    @cached_property
    def digest(self) -> str:
        """A hash of the ids, references, audio and groups. It does not depend on file paths."""
        return _digest(self.clips.values(), self.groups.items())

    @property
    def unordered_digest(self) -> str:
        """A hash like `digest` that does not depend on the order of the utterances."""
        clips = [self.clips[name] for name in sorted(self.clips)]
        return _digest(clips, sorted(self.groups.items()))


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
