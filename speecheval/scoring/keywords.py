"""Recall and precision of chosen words and phrases."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.tables import Problem, filled_lines, list_problems
from speecheval.scoring.affixes import AffixSplitter
from speecheval.scoring.alignment import Pair, error_kind
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.outputs import Output
from speecheval.scoring.scripts import characters, mixed_units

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
        self._by_first: dict[str, set[Phrase]] = defaultdict(set)
        phrases = [tuple(mixed_units(own)) for own in words.values() if own]
        for phrase in phrases:
            self._by_first[phrase[0]].add(phrase)
        units = (unit for phrase in phrases for unit in phrase)
        self._splitter = AffixSplitter(units, normalizer.language)

    def score(self, outputs: Iterable[Output]) -> KeywordScore:
        """An occurrence is a hit if the alignment has all its words right, and none between."""
        occurrences: Counter[Phrase] = Counter()
        misses: Mapping[Phrase, Counter[str]] = defaultdict(Counter)
        false_alarms = 0
        for output in outputs:
            pairs = self._align(output)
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

    def _align(self, output: Output) -> list[Pair]:
        """Align the texts with unspaced scripts in characters, and keywords without affixes.

        So a keyword is a hit if it is right itself, whatever became of the particle after it.
        """
        reference, hypothesis = (
            [self._splitter.split(unit).word for unit in mixed_units(words)]
            for words in (output.reference or [], output.hypothesis)
        )
        return replace(output, reference=reference, hypothesis=hypothesis).pairs("wer")

    def _find(self, pairs: Sequence[Pair], side: int) -> Iterator[tuple[Phrase, Sequence[Pair]]]:
        """Yield each occurrence on one side, with the pairs that it spans."""
        places = [place for place, pair in enumerate(pairs) for _ in pair[side].split()]
        words = [word for pair in pairs for word in pair[side].split()]
        for start, word in enumerate(words):
            for phrase in self._by_first.get(word, ()):
                end = start + len(phrase)
                if tuple(words[start:end]) == phrase and not _is_mark(words[end : end + 1]):
                    yield phrase, pairs[places[start] : places[end - 1] + 1]


def _is_mark(following: Sequence[str]) -> bool:
    """Tell whether the next unit is a vowel or tone mark, which belongs to the letter before it."""
    return any(len(unit) == 1 and unicodedata.category(unit) == "Mn" for unit in following)
