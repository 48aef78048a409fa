"""`calibration=PATH`: draw a reproducible sample of audio for calibrating int8 quantisation."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from speecheval.corpus.audio.recording import read_samples
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.paths import AUDIO_SUFFIXES
from speecheval.corpus.readers.files import Files
from speecheval.corpus.readers.manifest import Manifest
from speecheval.corpus.sampling import draw_sample
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.files import compute_digest

EXCERPTS, _LONGEST_S, _SHORTEST_S = 24, 15.0, 0.25
_COMPARED_FRAMES = 1 << 15
# A lossless copy in another format differs only by rounding, which stays below this.
_SAME_WITHIN = 2.0**-14


@dataclass(frozen=True)
class _Origin:
    """Identifies an excerpt of calibration audio, so that overlap with a test set can be found.

    `loudest` holds the samples around the excerpt's peak, as a fingerprint of the recording.
    """

    excerpt: Clip
    loudest: np.ndarray
    loudest_at: int

    def overlaps(self, clip: Clip) -> bool:
        """Tell whether a test clip contains any of this excerpt of calibration audio.

        Samples are compared, so a renamed or losslessly converted file is recognised too.
        """
        excerpt, ours, theirs = self.excerpt, self.excerpt.recording, clip.recording
        if (ours.rate, ours.frames) != (theirs.rate, theirs.frames):
            return False
        if excerpt.start >= clip.end or clip.start >= excerpt.end:
            return False
        passage = read_samples(theirs, self.loudest_at, len(self.loudest), channel=None)
        return bool(passage.any()) and np.allclose(self.loudest, passage, 0, _SAME_WITHIN)


@dataclass(frozen=True)
class CalibrationAudio:
    """The audio excerpts that a model is calibrated on, and a hash that identifies them."""

    digest: str
    waveforms: Sequence[np.ndarray]
    origins: Sequence[_Origin]

    def shared_with(self, corpus: Corpus) -> list[str]:
        """Return the ids of the corpus's utterances that contain any of the calibration audio."""
        return [
            name
            for name, clip in corpus.clips.items()
            if any(origin.overlaps(clip) for origin in self.origins)
        ]


@dataclass(frozen=True)
class _CalibrationReader:
    path: str

    def read(self) -> Sequence[Entry]:
        file = Path(self.path).expanduser()
        is_manifest = file.is_file() and file.suffix.lower() not in AUDIO_SUFFIXES
        reader = Manifest(self.path) if is_manifest else Files(self.path)
        entries = [
            replace(each, text=None) if isinstance(each, Utterance) else each
            for each in reader.read()
        ]
        return draw_sample(entries, min(EXCERPTS, len(entries)), seed=0)


def load_calibration(path: str, rate: int) -> CalibrationAudio:
    """Load up to EXCERPTS excerpts of audio from a folder, a glob, an audio file or a manifest.

    Each file gives one excerpt. If there are fewer than EXCERPTS files, long files give several.
    """
    try:
        with open_corpus(_CalibrationReader(path), CorpusOptions()) as corpus:
            rounds = zip_longest(*map(_excerpts, corpus.clips.values()))
            chosen = [each for excerpts in rounds for each in excerpts if each][:EXCERPTS]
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
    samples = read_samples(clip.recording, clip.start, clip.frames, channel=None)
    first = max(0, int(np.abs(samples).argmax()) - _COMPARED_FRAMES // 2)
    return _Origin(clip, samples[first : first + _COMPARED_FRAMES], clip.start + first)
