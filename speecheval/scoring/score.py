"""A corpus's accuracy, in sum and broken down."""

import heapq
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.scoring.bootstrap import Interval, bootstrap
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.wer import Counts, Pair, Transcript, align, count_errors, total

_BANDS_S = (2, 5, 10, 20, 40)
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Score:
    transcripts: Sequence[Transcript]
    counts: Sequence[Counts]
    confusions: Counter[Pair]
    interval: Interval | None
    normalizer: Normalizer

    def columns(self) -> dict[str, Any]:
        interval = self.interval
        bounds = {"wer_low": interval and interval.low, "wer_high": interval and interval.high}
        return _accuracy(total(self.counts)) | bounds

    def by_speaker(self) -> list[dict[str, Any]]:
        return [{"speaker": name, **row} for name, row in self._grouped(lambda each: each.speaker)]

    def by_length(self) -> list[dict[str, Any]]:
        edges = (0, *_BANDS_S, None)
        bands = self._grouped(
            lambda each: (
                None if each.duration_s is None else bisect_right(_BANDS_S, each.duration_s)
            )
        )
        return [{"from_s": edges[band], "below_s": edges[band + 1], **row} for band, row in bands]

    def commonest_confusions(self, most: int = 200) -> list[dict[str, Any]]:
        return [
            {"reference": ref, "hypothesis": hyp, "count": count}
            for (ref, hyp), count in self.confusions.most_common(most)
        ]

    def worst(self, most: int = 25) -> str:
        """Return the utterances with the most errors, aligned word by word."""
        pairs = zip(self.transcripts, self.counts, strict=True)
        blocks = []
        for each, counts in heapq.nlargest(most, pairs, key=lambda pair: pair[1].errors):
            if counts.errors:
                words = self.normalizer.words
                (aligned,) = align([words(each.text or "")], [words(each.pred_text)])
                title = f"{each.id}: {counts.errors} wrong, of {counts.ref_words} reference words"
                blocks.append("\n".join([title, *_aligned_lines(aligned)]) + "\n")
        return "\n".join(blocks)

    def _grouped(self, key: Callable[[Transcript], Any]) -> list[tuple[Any, dict[str, Any]]]:
        groups = defaultdict(list)
        for each, counts in zip(self.transcripts, self.counts, strict=True):
            if (name := key(each)) is not None:
                groups[name].append(counts)
        return [
            (name, {"utterances": len(members), **_accuracy(total(members))})
            for name, members in sorted(groups.items())
        ]


def score(transcripts: Sequence[Transcript], normalizer: Normalizer) -> Score | None:
    """Score a corpus, or return None if it has no references."""
    if all(each.text is None for each in transcripts):
        return None
    counts, confusions = count_errors(transcripts, normalizer)
    interval = bootstrap(
        [each.errors for each in counts],
        [each.ref_words for each in counts],
        [each.speaker for each in transcripts],
    )
    return Score(transcripts, counts, confusions, interval, normalizer)


def _accuracy(counts: Counts) -> dict[str, Any]:
    names = ("wer", "cer", "ref_words", "substitutions", "deletions", "insertions")
    return {name: getattr(counts, name) for name in names}


def _aligned_lines(pairs: Sequence[Pair]) -> Iterator[str]:
    """Yield the reference, the hypothesis and S, D or I beneath, but no line without an error."""
    lines = ["", "", ""]
    for index, (ref, hyp) in enumerate(pairs, 1):
        width = max(_width(ref), _width(hyp), 1)
        mark = "" if ref == hyp else "S" if ref and hyp else "D" if ref else "I"
        for row, word in enumerate((ref or "*" * width, hyp or "*" * width, mark)):
            lines[row] += word + " " * (width + 1 - _width(word))
        if len(lines[2]) > _LINE_WIDTH or index == len(pairs):
            if lines[2].strip():
                titles = ("ref: ", "hyp: ", "     ")
                yield from (f"{t}{line}".rstrip() for t, line in zip(titles, lines, strict=True))
            else:
                yield f"     ({len(lines[0].split())} words right)"
            lines = ["", "", ""]


def _width(word: str) -> int:
    """Count the cells that a word takes in a terminal."""
    return sum(
        0
        if unicodedata.category(c) in ("Mn", "Cf")
        else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in word
    )
