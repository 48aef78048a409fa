"""Utterances as they were scored: what comparisons and error analysis work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from speecheval.scoring.alignment import Pair, Transcript, align, error_kind, normalize
from speecheval.scoring.bootstrap import FEWEST_SPEAKERS, Interval, bootstrap
from speecheval.scoring.difference import difference_interval
from speecheval.scoring.metrics import UNSEEN_ERRORS, Metric, split_units, tally
from speecheval.scoring.normalizers import Normalizer


@dataclass(frozen=True, slots=True)
class Output:
    """`reference` and `hypothesis` are the normalised words. `stored` has tallies already made."""

    transcript: Transcript
    reference: list[str] | None
    hypothesis: list[str]
    stored: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    merge_compounds: bool = False

    def tally(self, metric: Metric) -> tuple[int, int]:
        return self.stored.get(metric) or tally(self.reference or [], self.hypothesis, metric)

    def pairs(self, metric: Metric) -> list[Pair]:
        """Return the alignment behind `tally`."""
        ref, hyp = (split_units(side, metric) for side in (self.reference or [], self.hypothesis))
        if ref == hyp:
            return list(zip(ref, hyp, strict=True))
        return align([ref], [hyp], self.merge_compounds and metric == "wer")[0]


Pairs = Sequence[tuple[Output, Output]]


def score_output(transcript: Transcript, normalizer: Normalizer) -> Output:
    words = normalize(transcript, normalizer)
    if transcript.text is None:
        return Output(transcript, None, words.hypothesis)
    stored: dict[str, tuple[int, int]] = {}
    output = Output(transcript, *words[:2], stored, normalizer.merge_compounds)
    if words.forgiven or normalizer.merge_compounds:
        errors = sum(bool(error_kind(pair)) for pair in output.pairs("wer"))
        stored["wer"] = errors, len(words.reference) + words.forgiven
    return output


def error_rate(outputs: Sequence[Output], metric: Metric) -> float | None:
    tallies = [each.tally(metric) for each in outputs]
    length = sum(length for _, length in tallies)
    return sum(errors for errors, _ in tallies) / length if length else None


def error_interval(outputs: Sequence[Output], metric: Metric) -> Interval | None:
    tallies = [each.tally(metric) for each in outputs]
    speakers = [each.transcript.speaker for each in outputs]
    return bootstrap([each[0] for each in tallies], [each[1] for each in tallies], speakers)


def error_difference(pairs: Pairs, metric: Metric) -> tuple[float | None, Interval | None, int]:
    """Return the second system's error rate minus the first's, its interval, and the length."""
    added, lengths = _errors_added(pairs, metric)
    if not lengths.any():
        return None, None, 0
    speakers = [each.transcript.speaker for each, _ in pairs]
    interval = difference_interval(added, lengths, speakers, UNSEEN_ERRORS[metric])
    return float(added.sum() / lengths.sum()), interval, int(lengths.sum())


def unit_differences(pairs: Pairs, metric: Metric) -> tuple[np.ndarray, int]:
    """Return the errors added for each speaker, if there are enough, or else for each utterance.

    The references' length comes with them.
    """
    added, lengths = _errors_added(pairs, metric)
    speakers = [each.transcript.speaker for each, _ in pairs]
    if None not in speakers and len(set(speakers)) >= FEWEST_SPEAKERS:
        added = np.bincount(np.unique(np.array(speakers), return_inverse=True)[1], added)
    return added[added != 0], int(lengths.sum())


def _errors_added(pairs: Pairs, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    tallies = np.reshape([(*a.tally(metric), *b.tally(metric)) for a, b in pairs], (-1, 4))
    old, lengths, new, new_lengths = tallies.T
    # Each system may have settled a reference's alternatives to another length.
    return new * (lengths.sum() / max(1, new_lengths.sum())) - old, lengths
