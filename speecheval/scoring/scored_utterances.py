"""Scored utterances, and the error rates and differences that are computed from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from speecheval.scoring.alignment import Pair, Transcript, align_words, normalize, wrong_pairs
from speecheval.scoring.intervals.bootstrap import (
    Interval,
    bootstrap,
    has_enough_speakers,
    sum_by_speaker,
)
from speecheval.scoring.intervals.difference import difference_interval
from speecheval.scoring.metrics import UNSEEN_ERRORS, Metric, Tally, pooled_rate, split_units, tally
from speecheval.scoring.normalizers import Normalizer


@dataclass(frozen=True, slots=True)
class ScoredUtterance:
    """One utterance with the normalised words of its reference and its hypothesis."""

    transcript: Transcript
    reference: list[str] | None
    hypothesis: list[str]
    stored: Mapping[str, Tally] = field(default_factory=dict)  # Precomputed tallies, by metric.
    merge_compounds: bool = False

    def tally(self, metric: Metric) -> Tally:
        return self.stored.get(metric) or tally(self.reference or [], self.hypothesis, metric)

    def pairs(self, metric: Metric) -> list[Pair]:
        """Align reference and hypothesis by words or by characters, whichever `metric` counts."""
        ref, hyp = split_units(self.reference or [], metric), split_units(self.hypothesis, metric)
        if ref == hyp:
            return list(zip(ref, hyp, strict=True))
        return align_words(ref, hyp, self.merge_compounds and metric == "wer")


# Each utterance as the baseline recognised it, and as the candidate did.
Pairs = Sequence[tuple[ScoredUtterance, ScoredUtterance]]


def score_utterance(transcript: Transcript, normalizer: Normalizer) -> ScoredUtterance:
    reference, hypothesis, omitted = normalize(transcript, normalizer)
    if transcript.text is None:
        return ScoredUtterance(transcript, None, hypothesis)
    stored: dict[str, Tally] = {}
    output = ScoredUtterance(
        transcript, reference, hypothesis, stored=stored, merge_compounds=normalizer.merge_compounds
    )
    if omitted or normalizer.merge_compounds:  # Then the WER is not a plain edit distance.
        stored["wer"] = len(wrong_pairs(output.pairs("wer"))), len(reference) + omitted
    return output


def error_rate(outputs: Sequence[ScoredUtterance], metric: Metric) -> float | None:
    return pooled_rate([each.tally(metric) for each in outputs])


def error_interval(outputs: Sequence[ScoredUtterance], metric: Metric) -> Interval | None:
    errors, lengths = _errors_and_lengths(outputs, metric)
    return bootstrap(errors, lengths, [each.transcript.speaker for each in outputs])


def error_difference(pairs: Pairs, metric: Metric) -> tuple[float | None, Interval | None, int]:
    """Return the candidate's error rate minus the baseline's, with its confidence interval.

    The result is `(difference, interval, total reference length)`.
    """
    added, lengths = _added_errors(pairs, metric)
    if not lengths.any():
        return None, None, 0
    speakers = [baseline.transcript.speaker for baseline, _ in pairs]
    interval = difference_interval(added, lengths, speakers, UNSEEN_ERRORS[metric])
    return float(added.sum() / lengths.sum()), interval, int(lengths.sum())


def unit_differences(pairs: Pairs, metric: Metric) -> tuple[np.ndarray, int]:
    """Return the per-utterance differences in errors, and the total reference length.

    A difference is the candidate's errors minus the baseline's. If there are enough speakers to
    resample, the differences are summed per speaker. Differences of zero are left out.
    """
    added, lengths = _added_errors(pairs, metric)
    speakers = [baseline.transcript.speaker for baseline, _ in pairs]
    if has_enough_speakers(speakers):
        added = sum_by_speaker(added, speakers)
    return added[added != 0], int(lengths.sum())


def _added_errors(pairs: Pairs, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate's errors minus the baseline's, and reference lengths, per utterance."""
    old_errors, lengths = _errors_and_lengths([baseline for baseline, _ in pairs], metric)
    new_errors, new_lengths = _errors_and_lengths([candidate for _, candidate in pairs], metric)
    # With sclite's alternatives, the two systems may be scored on references of different lengths.
    return new_errors * (lengths.sum() / max(1, new_lengths.sum())) - old_errors, lengths


def _errors_and_lengths(outputs: Sequence[ScoredUtterance], metric: Metric) -> np.ndarray:
    return np.reshape([each.tally(metric) for each in outputs], (-1, 2)).T
