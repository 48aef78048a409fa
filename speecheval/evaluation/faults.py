"""Flag the faults that only generative models have, such as loops and text made up in silence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.scoring.alignment import Transcript, normalize
from speecheval.scoring.analysis.faults import FAULTS, find_faults
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.score import Score

# -60 dB of full scale.
_SILENT_PEAK = 1e-3


def with_faults(
    transcripts: Sequence[Transcript],
    hypotheses: Mapping[str, Hypothesis],
    corpus: Corpus,
    normalizer: Normalizer,
) -> list[Transcript]:
    """Return the transcripts, each with its faults (such as a loop) and its detected language.

    One fault is text made up in silence. An utterance counts as silent if its reference is empty,
    or if it has no reference and its peak audio level is low.
    """

    def flagged(each: Transcript) -> Transcript:
        own = hypotheses.get(each.id, Hypothesis(""))
        words = normalize(each, normalizer)
        reference = None if each.text is None else words.reference
        silent = _is_silent(corpus.clips[each.id]) if reference is None else not reference
        faults = find_faults(
            words.hypothesis, reference, truncated=bool(own.truncated), is_silent=silent
        )
        return replace(each, faults=faults, detected_language=own.language)

    return list(map(flagged, transcripts))


def fault_columns(transcripts: Sequence[Transcript], score: Score | None) -> dict[str, Any]:
    columns: dict[str, Any] = {
        column: sum(name in (each.faults or ()) for each in transcripts)
        for name, (column, _) in FAULTS.items()
    }
    if score:
        scored = zip(score.transcripts, score.counts, strict=True)
        columns["fault_errors"] = sum(counts.errors for each, counts in scored if each.faults)
    return columns


def _is_silent(clip: Clip) -> bool:
    rate = clip.recording.rate
    return bool(np.abs(clip.load(rate, 0, clip.samples(rate))).max(initial=0) < _SILENT_PEAK)
