"""Recall and precision of chosen words and phrases."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.tables import Problem, filled_lines, list_problems
from speecheval.scoring.alignment import Pair, error_kind
from speecheval.scoring.metrics import Metric, split_units
from speecheval.scoring.normalizers import Normalizer, characters, count_unspaced
from speecheval.scoring.outputs import Output

Phrase = tuple[str, ...]
_SEVERAL = re.compile(r"[\t,;|]|(?<!\d):\s*-?[\d.]+$")


@dataclass(frozen=True)
class Missed:
    """`recognized_as` is what most often stood in its place."""

    keyword: str
    missed: int
    occurrences: int
    recognized_as: str


@dataclass(frozen=True)
class KeywordScore:
    """`occurrences` are in the references. `missed` comes most often missed first."""

    occurrences: int
    hits: int
    false_alarms: int
    missed: Sequence[Missed]

    @property
    def recall(self) -> float | None:
        return self.hits / self.occurrences if self.occurrences else None

    @property
    def precision(self) -> float | None:
        given = self.hits + self.false_alarms
        return self.hits / given if given else None


def read_keywords(path: Path) -> list[str]:
    """Read one word or phrase to a line."""
    keywords, problems = [], []
    for origin, line in filled_lines(path):
        if line.startswith("# ") or line == "#":
            continue
        # A spreadsheet may add empty columns, and quotes a cell that has a comma.
        quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line := line.strip("\t,; "))
        if not quoted and _SEVERAL.search(line):
            problems.append(Problem(origin, "it seems to hold several keywords, or a weight"))
        elif line:
            keywords.append(quoted[1].replace('""', '"') if quoted else line)
    if problems:
        hint = 'Give one word or phrase to a line. Put one that has a comma in "quotes".'
        raise list_problems(f"{path} has lines that cannot be used as keywords:", problems, hint)
    if not keywords:
        raise RequestError(f"{path} holds no keywords.")
    return keywords


class Keywords:
    """Keywords as a normaliser writes them. Those that it writes alike are one."""

    def __init__(self, keywords: Iterable[str], normalizer: Normalizer) -> None:
        words = {keyword: normalizer.words(keyword) for keyword in keywords}
        if vanished := [keyword for keyword, own in words.items() if not own]:
            log.warning(
                "%s leaves nothing of %d keywords, such as %s, so they cannot be found.",
                normalizer.label, len(vanished), vanished[0],
            )  # fmt: skip
        # In a script without spaces, a keyword may lie anywhere in a run of characters.
        self._units: Metric = "mer" if any(map(count_unspaced, words)) else "wer"
        self._by_first: dict[str, set[Phrase]] = defaultdict(set)
        for phrase in (tuple(split_units(own, self._units)) for own in words.values() if own):
            self._by_first[phrase[0]].add(phrase)

    def score(self, outputs: Iterable[Output]) -> KeywordScore:
        """An occurrence is a hit if the alignment has all its words right, and none between."""
        occurrences: Counter[Phrase] = Counter()
        misses: Mapping[Phrase, Counter[str]] = defaultdict(Counter)
        false_alarms = 0
        for output in outputs:
            pairs = output.pairs(self._units)
            for phrase, span in self._find(pairs, 0):
                occurrences[phrase] += 1
                if any(map(error_kind, span)):
                    misses[phrase][characters(hyp for _, hyp in span if hyp)] += 1
            false_alarms += sum(any(map(error_kind, span)) for _, span in self._find(pairs, 1))
        missed = [
            Missed(
                characters(phrase), found.total(), occurrences[phrase], found.most_common()[0][0]
            )
            for phrase, found in misses.items()
        ]
        missed.sort(key=lambda each: (-each.missed, each.keyword))
        hits = occurrences.total() - sum(each.missed for each in missed)
        return KeywordScore(occurrences.total(), hits, false_alarms, missed)

    def _find(self, pairs: Sequence[Pair], side: int) -> Iterator[tuple[Phrase, Sequence[Pair]]]:
        """Yield each occurrence on one side, with the pairs that it spans."""
        places = [place for place, pair in enumerate(pairs) for _ in pair[side].split()]
        words = [word for pair in pairs for word in pair[side].split()]
        for start, word in enumerate(words):
            for phrase in self._by_first.get(word, ()):
                if tuple(words[start : (end := start + len(phrase))]) == phrase:
                    yield phrase, pairs[places[start] : places[end - 1] + 1]
