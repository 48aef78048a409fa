"""`calibration=PATH`: a seeded sample of audio, with no need of references."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from speecheval.corpus.audio import Recording, read
from speecheval.corpus.checks import open_corpus
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.readers.files import Files
from speecheval.corpus.readers.manifest import Manifest
from speecheval.corpus.sampling import draw_sample
from speecheval.corpus.utterance import AUDIO_SUFFIXES, Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.files import compute_digest

EXCERPTS, _LONGEST_S, _SHORTEST_S = 24, 15.0, 0.25
_COMPARED_FRAMES = 1 << 15
# A lossless copy in another format differs by its rounding alone.
_SAME_WITHIN = 2.0**-14


@dataclass(frozen=True)
class _Origin:
    """Where an excerpt lies in its recording, which is known by its size and by a loud passage."""

    shape: tuple[int, int]
    loudest: np.ndarray
    loudest_at: int
    frames: range

    def is_in(self, recording: Recording) -> bool:
        passage = read(recording, self.loudest_at, len(self.loudest), None)
        return bool(passage.any()) and np.allclose(self.loudest, passage, 0, _SAME_WITHIN)


@dataclass(frozen=True)
class CalibrationAudio:
    digest: str
    waveforms: Sequence[np.ndarray]
    origins: Sequence[_Origin]

    def shared_with(self, corpus: Corpus) -> list[str]:
        """Return the ids of the utterances that hold any of this audio, under whatever name."""
        return [
            name
            for name, clip in corpus.clips.items()
            if any(
                each.shape == (clip.recording.rate, clip.recording.frames)
                and each.frames.start < clip.start + clip.frames
                and clip.start < each.frames.stop
                and each.is_in(clip.recording)
                for each in self.origins
            )
        ]


@dataclass(frozen=True)
class _Sample:
    path: str

    def read(self) -> Sequence[Entry]:
        file = Path(self.path).expanduser()
        is_manifest = file.is_file() and file.suffix.lower() not in AUDIO_SUFFIXES
        entries = [
            replace(each, text=None) if isinstance(each, Utterance) else each
            for each in (Manifest if is_manifest else Files)(self.path).read()
        ]
        return draw_sample(entries, min(EXCERPTS, len(entries)), seed=0)


def load_calibration(path: str, rate: int) -> CalibrationAudio:
    """Read a folder, a glob, an audio file or a manifest. Few long files give several excerpts."""
    try:
        with open_corpus(_Sample(path), CorpusOptions()) as corpus:
            turns = zip_longest(*map(_excerpts, corpus.clips.values()))
            chosen = [each for turn in turns for each in turn if each][:EXCERPTS]
            waveforms = [each.load(rate, 0, each.samples(rate)) for each in chosen]
            origins = [_origin(each) for each in chosen]
    except RequestError as error:
        cause = str(error).replace("data.path=", "").partition("\nFix them, or go on")[0]
        raise RequestError(f"calibration={path} cannot be read: {cause}") from error
    if not any(each.any() for each in waveforms):
        raise RequestError(
            f"calibration={path} has only silence, or clips under {_SHORTEST_S:g} s. Give speech."
        )
    places = [[c.recording.digest, c.start, c.frames, c.utterance.channel] for c in chosen]
    return CalibrationAudio(compute_digest(sorted(map(str, places))), waveforms, origins)


def _excerpts(clip: Clip) -> Iterator[Clip]:
    longest = round(_LONGEST_S * clip.recording.rate)
    starts = range(0, max(1, clip.frames - longest + 1), longest)
    for start in random.Random(0).sample(starts, len(starts)):
        excerpt = replace(clip, start=clip.start + start, frames=min(longest, clip.frames))
        if excerpt.duration_s >= _SHORTEST_S:
            yield excerpt


def _origin(clip: Clip) -> _Origin:
    recording, frames = clip.recording, range(clip.start, clip.start + clip.frames)
    samples = read(recording, clip.start, clip.frames, None)
    first = max(0, int(np.abs(samples).argmax()) - _COMPARED_FRAMES // 2)
    loudest = samples[first : first + _COMPARED_FRAMES]
    return _Origin((recording.rate, recording.frames), loudest, clip.start + first, frames)
