"""The user's own `old words => new words` rules, which apply after the normaliser."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import regex

from speecheval.errors import RequestError
from speecheval.io.files import compute_digest
from speecheval.io.tables import Problem, filled_lines, list_problems
from speecheval.scoring.text.affixes import AffixedWord, AffixSplitter
from speecheval.scoring.text.writing_systems import Phrase, join_words, mixed_units

# Increase this whenever the same rules would give a different result. It is part of their digest.
_MATCHING_VERSION = 2
_COMMENT = regex.compile(r"\s#+\s.*")
_ARROW = regex.compile(r"\s*(?:=>|->|\t)\s*")


class Replacements:
    """A set of replacement rules. In scripts without spaces, a rule can match inside a word."""

    def __init__(self, path: Path, rules: Mapping[Phrase, Phrase], language: str | None) -> None:
        self.path = path
        self.digest = compute_digest([_MATCHING_VERSION, sorted(rules.items())])[:8]
        self._rules = rules
        self._lengths = sorted({len(old) for old in rules}, reverse=True)
        self._splitter = AffixSplitter((unit for old in rules for unit in old), language)

    def apply(self, words: Sequence[str]) -> list[str]:
        """Apply the replacement rules in one pass from left to right, preferring the longest match.

        An affix on a replaced word, such as a case ending, stays attached to the replacement.
        """
        units, spaces = [], []
        for word in words:
            for index, unit in enumerate(mixed_units([word])):
                units.append(unit)
                spaces.append("" if index else " ")
        parts = [self._splitter.split(unit) for unit in units]
        text, start = [], 0
        while start < len(units):
            length, new = self._match(parts, start) or (1, units[start])
            text.append(spaces[start] + new)
            start += length
        return "".join(text).split()

    def _match(self, parts: Sequence[AffixedWord], start: int) -> tuple[int, str] | None:
        """Find the longest rule that matches the words from index `start` on, or return None.

        Return how many items of `parts` the rule replaces, and the text that replaces them.
        """
        for length in self._lengths:
            span = parts[start : start + length]
            new = self._rules.get(tuple(part.word for part in span))
            if new is None:
                continue
            if any(part.suffix for part in span[:-1]) or any(part.prefix for part in span[1:]):
                continue
            first, last = span[0], span[-1]
            if not new and (first.prefix or last.suffix):
                continue  # Deleted words are fillers, which take no affixes.
            text = last._replace(prefix="").with_word(" ".join(new))
            return len(span), first._replace(suffix="").with_word(text)
        return None


def read_replacements(
    path: Path, normalize: Callable[[str], str], language: str | None
) -> Replacements:
    """Read `old => new` lines. Both sides are normalised, so they can be typed in any case."""
    rules: dict[Phrase, Phrase] = {}
    problems = []
    for origin, line in filled_lines(path):
        if line.startswith("#"):
            continue
        sides = [normalize(side).split() for side in _ARROW.split(_COMMENT.sub("", line))]
        if len(sides) != 2 or not sides[0]:
            problems.append(Problem(origin, "not `old words => new words`"))
            continue
        old, new = tuple(mixed_units(sides[0])), tuple(sides[1])
        if rules.setdefault(old, new) != new:
            problems.append(Problem(origin, f"{join_words(old)!r} is replaced in two ways"))
    if problems:
        raise list_problems("These replacements cannot be used:", problems)
    if not rules:
        raise RequestError(f"{path} holds no replacements.")
    return Replacements(path, rules, language)
