"""A corpus's accuracy, in sum and broken down."""

import heapq
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.scoring.alignment import Pair, Transcript, error_kind, settled_texts
from speecheval.scoring.bootstrap import Interval, bootstrap
from speecheval.scoring.formatting import formatting_rates
from speecheval.scoring.metrics import (
    UNITS,
    Metric,
    MetricChoice,
    choose_metric,
)
from speecheval.scoring.normalizers import (
    Normalizer,
    warn_if_not_english,
    warn_of_idle_or_doubtful_rules,
)
from speecheval.scoring.numbers import number_error_share
from speecheval.scoring.outputs import score_output
from speecheval.scoring.wer import Counts, count_errors, total

_BANDS_S = (2, 5, 10, 20, 40)
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Scoring:
    normalizer: Normalizer
    metric: MetricChoice = "auto"


@dataclass(frozen=True)
class Score:
    """`transcripts` are those with a reference. `tallies` has their errors and lengths.

    Confusions and alignments are in the units of `metric`.
    """

    transcripts: Sequence[Transcript]
    counts: Sequence[Counts]
    tallies: Mapping[Metric, Sequence[tuple[int, int]]]
    confusions: Counter[Pair]
    intervals: Mapping[Metric, Interval | None]
    normalizer: Normalizer
    metric: Metric
    formatting: Mapping[str, float | None]
    number_error_share: float | None

    @property
    def interval(self) -> Interval | None:
        return self.intervals["wer"]

    def columns(self) -> dict[str, Any]:
        columns = self._accuracy(range(len(self.counts))) | {"metric": self.metric}
        for metric, bounds in self.intervals.items():
            columns |= {
                f"{metric}_low": bounds and bounds.low,
                f"{metric}_high": bounds and bounds.high,
            }
        with_notation = sum(each.uses_notation for each in self.transcripts)
        return {
            **columns,
            **self.formatting,
            "with_notation": with_notation,
            "number_error_share": self.number_error_share,
        }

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
        """Return the utterances with the most errors, aligned."""
        pairs = zip(self.transcripts, self.tallies[self.metric], strict=True)
        blocks = []
        for each, (errors, length) in heapq.nlargest(most, pairs, key=lambda pair: pair[1][0]):
            if errors:
                title = f"{each.id}: {errors} wrong, of {length} reference {UNITS[self.metric]}s"
                aligned = score_output(each, self.normalizer).pairs(self.metric)
                blocks.append("\n".join([title, *_aligned_lines(aligned, self.metric)]) + "\n")
        return "\n".join(blocks)

    def _grouped(self, key: Callable[[Transcript], Any]) -> list[tuple[Any, dict[str, Any]]]:
        groups = defaultdict(list)
        for index, each in enumerate(self.transcripts):
            if (name := key(each)) is not None:
                groups[name].append(index)
        return [
            (name, {"utterances": len(members), **self._accuracy(members)})
            for name, members in sorted(groups.items())
        ]

    def _accuracy(self, members: Sequence[int]) -> dict[str, Any]:
        counts = total(self.counts[index] for index in members)
        names = ("wer", "cer", "ref_words", "substitutions", "deletions", "insertions")
        columns = {name: getattr(counts, name) for name in names}
        if tallies := self.tallies.get("mer"):
            errors, length = (sum(tallies[index][part] for index in members) for part in (0, 1))
            columns["mer"] = errors / length if length else None
        return columns


def score(
    transcripts: Sequence[Transcript], normalizer: Normalizer, metric: MetricChoice = "auto"
) -> Score | None:
    """Score the utterances that have a reference, or return None if none has."""
    if not (labelled := [each for each in transcripts if each.text is not None]):
        return None
    references = [each.text or "" for each in labelled]
    warn_if_not_english(normalizer, references)
    warn_of_idle_or_doubtful_rules(normalizer, references + [each.pred_text for each in labelled])
    chosen = choose_metric(metric, references)
    counts, confusions = count_errors(labelled, normalizer)
    tallies: dict[Metric, list[tuple[int, int]]] = {
        "wer": [(each.errors, each.ref_words) for each in counts],
        "cer": [(each.char_errors, each.ref_chars) for each in counts],
    }
    if chosen != "wer":
        aligned = (score_output(each, normalizer).pairs(chosen) for each in labelled)
        confusions = Counter(pair for pairs in aligned for pair in pairs if pair[0] != pair[1])
    if chosen == "mer":
        tallies["mer"] = [score_output(each, normalizer).tally("mer") for each in labelled]
    speakers = [each.speaker for each in labelled]
    intervals = {
        name: bootstrap([errors for errors, _ in rows], [length for _, length in rows], speakers)
        for name, rows in tallies.items()
    }
    formatting = formatting_rates([settled_texts(each, normalizer)[:2] for each in labelled])
    if chosen != "wer":
        formatting["cased_wer"] = None
    errors = [each.errors for each in counts]
    return Score(
        transcripts=labelled,
        counts=counts,
        tallies=tallies,
        confusions=confusions,
        intervals=intervals,
        normalizer=normalizer,
        metric=chosen,
        formatting=formatting,
        number_error_share=number_error_share(labelled, errors, normalizer),
    )


def _aligned_lines(pairs: Sequence[Pair], metric: Metric) -> Iterator[str]:
    """Yield the reference, the hypothesis and S, D or I beneath, but no line without an error."""
    lines = ["", "", ""]
    for index, (ref, hyp) in enumerate(pairs, 1):
        width = max(_width(ref), _width(hyp), 1)
        mark = error_kind((ref, hyp))
        for row, word in enumerate((ref or "*" * width, hyp or "*" * width, mark)):
            lines[row] += word + " " * (width + 1 - _width(word))
        if len(lines[2]) > _LINE_WIDTH or index == len(pairs):
            if lines[2].strip():
                titles = ("ref: ", "hyp: ", "     ")
                yield from (f"{t}{line}".rstrip() for t, line in zip(titles, lines, strict=True))
            else:
                yield f"     ({len(lines[0].split())} {UNITS[metric]}s right)"
            lines = ["", "", ""]


def _width(word: str) -> int:
    """Count the cells that a word takes in a terminal."""
    return sum(
        0
        if unicodedata.category(c) in ("Mn", "Cf")
        else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in word
    )
