"""A corpus that has passed its checks."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.batching.plan import Chunk
from speecheval.corpus.clip import Clip
from speecheval.corpus.groups.joining import SegmentGroup, join_transcripts
from speecheval.corpus.perturb.perturber import Perturber
from speecheval.corpus.perturb.stage import PerturbedAudio
from speecheval.io.tables import Problem
from speecheval.scoring.alignment import Transcript


@dataclass(frozen=True)
class Corpus:
    """The checked utterances of a test set.

    `clips` holds the audio to transcribe, by utterance id and in corpus order. `groups` says which
    clips are joined for scoring, and is empty unless `data.group_by` is set.

    If `perturbed` is set, the model gets that audio. `clips` and `digest` still describe the clean
    audio, so that a clean run and a perturbed run are known to be of the same test set.
    """

    clips: Mapping[str, Clip]
    skipped: Sequence[Problem]
    groups: Mapping[str, SegmentGroup] = field(default_factory=dict)
    perturbed: PerturbedAudio | None = None

    def with_perturbation(self, perturber: Perturber, folder: Path) -> "Corpus":
        """Return this corpus with perturbed audio, which will be written to `folder`."""
        speed = perturber.settings.speed or 1
        groups = {
            name: replace(group, starts_s=[start_s / speed for start_s in group.starts_s])
            for name, group in self.groups.items()
        }
        return replace(self, groups=groups, perturbed=PerturbedAudio(perturber, self.clips, folder))

    @property
    def model_inputs(self) -> Mapping[str, Clip]:
        """The audio as the model gets it, by utterance id. Word times refer to this audio."""
        return self.perturbed.clips if self.perturbed else self.clips

    @property
    def speed(self) -> float:
        """How many seconds of a recording one second of the model's input covers."""
        return (self.perturbed.perturber.settings.speed or 1) if self.perturbed else 1

    def lengths(self, rate: int) -> dict[str, int]:
        """Return the number of samples that the model gets of each clip at `rate`, by id."""
        return {name: clip.samples(rate) for name, clip in self.model_inputs.items()}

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
        group = self.groups[name]
        return {
            "audio_filepath": None,
            "offset": 0.0,
            "duration": sum(self.clips[each].duration_s for each in group.segments),
            "channel": None,
            "segment_ids": list(group.segments),
            **({"incomplete": True} if group.is_incomplete else {}),
        }

    def loader(self, rate: int) -> Callable[[Chunk], np.ndarray]:
        """Return a function that loads the waveform of one batch item at the sample rate `rate`."""
        if self.perturbed:
            self.perturbed.write()
        return lambda chunk: self.model_inputs[chunk.id].load(rate, chunk.start, chunk.samples)

    @cached_property
    def digest(self) -> str:
        """A hash of the ids, references, audio and groups. It does not depend on file paths."""
        return _digest(self.clips.values(), self.groups.items())

    @property
    def unordered_digest(self) -> str:
        """A hash like `digest` that does not depend on the order of the utterances."""
        clips = [self.clips[name] for name in sorted(self.clips)]
        return _digest(clips, sorted(self.groups.items()))

    @property
    def audio_digest(self) -> str:
        """A hash like `unordered_digest` that does not depend on the references."""
        clips = [self.clips[name] for name in sorted(self.clips)]
        return _digest(clips, sorted(self.groups.items()), with_texts=False)


def _digest(
    clips: Iterable[Clip], groups: Iterable[tuple[str, SegmentGroup]], *, with_texts: bool = True
) -> str:
    total = hashlib.sha256()
    for clip in clips:
        utterance = clip.utterance
        text = utterance.text if with_texts else None
        identity = [utterance.id, text, clip.recording.digest, clip.start, clip.frames]
        identity += [utterance.channel, utterance.via_rate]
        if utterance.track:
            identity.append(utterance.track)
        total.update(json.dumps(identity).encode())
    for name, group in groups:
        total.update(
            json.dumps([name, group.segments, group.text if with_texts else None]).encode()
        )
    return total.hexdigest()[:16]
