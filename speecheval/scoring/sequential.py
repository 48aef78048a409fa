"""Verdicts on several candidates, each on as much data as it needs, at the risk of one comparison.

A first sample screens each candidate. It can drop one, and it plans the later looks, but it never
counts towards a pass. So every candidate's share of the risk and every look's is fixed before the
data that it is spent on is seen, and the shares sum to `compare`'s 2.5%.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

from speecheval.scoring.bootstrap import Interval
from speecheval.scoring.difference import LEAST_TAIL, TAIL, difference_interval, words_needed

_SCREENED_SHARE, _FEWEST_SCREENED, _MOST_SCREENED = 0.08, 40, 400
# Dropping a candidate risks no false pass, so it takes less evidence.
_SCREENING_TAIL = 0.2
# The first candidates to pass the screen get most of the risk. The others divide the rest.
_SHARES = (0.7, 0.15)
_MOST_OTHERS = round((1 - sum(_SHARES)) * TAIL / LEAST_TAIL)
_SAFETY = 2
# A look runs the earlier ones' utterances again, so each is this many times the last, or more.
_GROWTH = 3


class Paired(NamedTuple):
    """One utterance: the errors that a candidate added, and the reference's length."""

    added: int
    length: int
    speaker: str | None


Sample = Mapping[str, Paired]


@dataclass(frozen=True)
class Judgement:
    """`screened` means that the first sample dropped it, and `unjudged` that no risk was left.

    The difference is over so many `utterances`.
    """

    verdict: Literal["within", "worse", "inconclusive", "screened", "unjudged"]
    utterances: int
    difference: float | None
    interval: Interval | None


class Referee:
    """It judges up to `candidates` in turn, on a corpus of `utterances`."""

    def __init__(self, margin: float, unseen: float, utterances: int, candidates: int) -> None:
        self._margin, self._unseen, self.utterances = margin, unseen, utterances
        screened = min(_MOST_SCREENED, int(_SCREENED_SHARE * utterances))
        self.screened = screened if screened >= _FEWEST_SCREENED else 0
        others = min(max(0, candidates - len(_SHARES)), _MOST_OTHERS)
        shares = [*_SHARES[:candidates], *[(1 - sum(_SHARES)) / (others or 1)] * others]
        self._tails = [TAIL * share / sum(shares) for share in shares]

    def judge(self, sample: Callable[[int], Sample]) -> Judgement:
        """`sample` runs so many utterances, drawn alike. Each must hold every smaller one."""
        seen = sample(self.screened) if self.screened else {}
        _, interval = self._estimate(seen, _SCREENING_TAIL)
        if interval and interval.low > self._margin:
            return Judgement("screened", len(seen), *self._estimate(seen, TAIL))
        if not self._tails:
            return Judgement("unjudged", len(seen), *self._estimate(seen, TAIL))
        sizes = self._plan_looks(seen)[-max(1, int(self._tails[0] / LEAST_TAIL)) :]
        # A candidate that cannot run as far as its first look has spent nothing.
        first, tail = sample(sizes[0]), max(self._tails.pop(0) / len(sizes), LEAST_TAIL)
        for drawn in chain([first], map(sample, sizes[1:])):
            fresh = {name: each for name, each in drawn.items() if name not in seen}
            difference, interval = self._estimate(fresh, tail)
            if interval and interval.high <= self._margin:
                return Judgement("within", len(fresh), difference, interval)
            if interval and interval.low > self._margin:
                return Judgement("worse", len(fresh), difference, interval)
        return Judgement("inconclusive", len(fresh), difference, interval)

    def _plan_looks(self, seen: Sample) -> list[int]:
        difference, interval = self._estimate(seen, TAIL)
        length, sizes = sum(each.length for each in seen.values()), []
        if difference is not None and (
            needed := words_needed(max(difference, 0), interval, self._margin, length, self._unseen)
        ):
            size = len(seen) + max(len(seen), _SAFETY * needed * len(seen) // length)
            while size * _GROWTH <= self.utterances:
                sizes.append(size)
                size *= _GROWTH
        return [*sizes, self.utterances]

    def _estimate(self, sample: Sample, tail: float) -> tuple[float | None, Interval | None]:
        if not any(each.length for each in sample.values()):
            return None, None
        added, lengths, speakers = zip(*sample.values(), strict=True)
        interval = difference_interval(added, lengths, speakers, self._unseen, tail)
        return sum(added) / sum(lengths), interval
