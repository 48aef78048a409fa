"""sclite's notation in references: `{ ok / okay }`, an optional `(uh)`, `@` and `word;tag`.

A reference in it stands for several texts. It is settled to the one nearest to the hypothesis, and
then scored like any other.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod

import numpy as np

from speecheval.console import log
from speecheval.io.tables import BadRowError

_NULL = "@"
_NOTATION = re.compile(r"\{[^{}/]*+/|(?<!\S)(@|\([^\s()]+\);?)(?!\S)|[^\s;];[^\s;]")
_ALTERNATIVES = re.compile(r"\{[^{}/]*+/[^{}]*+\}")
_TAG = re.compile(r"(?<=[^\s;]);[^\s;]\S*")
_OPTIONAL = re.compile(r"\(([^\s()]+)\);?")
_DEEPEST, _MOST_TRIED = 20, 64
# The fewest errors decide. Among such alignments, sclite's own weights do.
_ERROR = 1 << 32
_SUBSTITUTION, _GAP, _LEFT_OUT = _ERROR + 4, _ERROR + 3, 2


@dataclass(frozen=True)
class _Text:
    """Words in a row. `left_out` stands for an optional word that the hypothesis does without."""

    text: str
    left_out: bool = False


Split = Callable[[str], list[str]]
_Item = _Text | tuple[Sequence["_Item"], ...]


def has_notation(reference: str) -> bool:
    return bool(_NOTATION.search(reference))


def require_well_formed(reference: str) -> None:
    if has_notation(reference):
        _parse(reference)


def tell_of_notation(references: Iterable[tuple[str, bool]]) -> None:
    """Each reference comes with whether its format has the notation."""
    taken = plain = 0
    for text, sclite in references:
        taken += sclite and has_notation(text)
        plain += not sclite and "{" in text and bool(_ALTERNATIVES.search(text))
    if taken:
        log.info("References in sclite's notation, scored as by sclite -D: %d", taken)
    if plain:
        log.warning(
            "%d references hold sclite's `{ this / that }`, which only trn and STM files have. "
            "Both choices count as words here.", plain,
        )  # fmt: skip


def plain_words(hypothesis: str, split: Split) -> str:
    """Drop a hypothesis's null words and tags, as sclite does, and its words' parentheses.

    A remark such as (laughs) stays one if the normaliser drops it.
    """
    words = (_TAG.sub("", word) for word in hypothesis.split() if word != _NULL)
    return " ".join(m[1] if (m := _OPTIONAL.fullmatch(w)) and split(w) else w for w in words)


def settle(
    reference: str, hypothesis: Sequence[str], split: Split, errors: Callable[[str], int]
) -> tuple[str, list[str]]:
    """Return the text nearest to a hypothesis, and the optional words that it leaves out.

    `split` gives a text's normalised units, as `hypothesis` has them. The search splits each
    choice alone, though a normaliser may look at its neighbours. So where the ways are few,
    `errors` counts those of each whole text.
    """
    search = _Search(hypothesis, split)
    edge = _GAP * np.arange(len(hypothesis) + 1)
    path: list[_Text] = []
    search.choose(items := _parse(reference), edge, edge, path)

    def kept(way: Sequence[_Text]) -> str:
        return " ".join(each.text for each in way if not each.left_out)

    if 1 < _count_ways(items) <= _MOST_TRIED and errors(kept(path)):
        path = min([path, *_ways(items)], key=lambda way: errors(kept(way)))
    return kept(path), [each.text for each in path if each.left_out]


def _count_ways(items: Sequence[_Item]) -> int:
    return prod(1 if isinstance(item, _Text) else sum(map(_count_ways, item)) for item in items)


def _ways(items: Sequence[_Item]) -> list[list[_Text]]:
    choices = (
        [[item]] if isinstance(item, _Text) else [way for option in item for way in _ways(option)]
        for item in items
    )
    return [list(chain(*parts)) for parts in product(*choices)]


def _parse(reference: str) -> list[_Item]:
    stack: list[list[list[_Item]]] = [[[]]]
    for token in _tokens(reference):
        items = stack[-1][-1]
        if token == "{":
            stack.append([[]])
            if len(stack) > _DEEPEST:
                raise BadRowError(f"its alternatives are nested over {_DEEPEST} deep")
        elif token == "/" and stack[1:]:
            stack[-1].append([])
        elif token == "}":
            if not stack[1:]:
                raise BadRowError("its reference has a } that no { opens")
            if not all(options := stack.pop()):
                raise BadRowError("one of its alternatives is empty. Write @ for no word")
            stack[-1][-1].append(tuple(options))
        elif found := _OPTIONAL.fullmatch(word := _TAG.sub("", token)):
            items.append(([_Text(found[1])], [_Text(found[1], left_out=True)]))
        elif items and isinstance(last := items[-1], _Text):
            items[-1] = _Text(last.text if word == _NULL else f"{last.text} {word}")
        else:
            items.append(_Text("" if word == _NULL else word))
    if stack[1:]:
        raise BadRowError("its reference has a { that no } closes")
    return stack[0][0]


def _tokens(reference: str) -> Iterator[str]:
    """A slash parts words only between braces."""
    depth = 0
    for token in re.findall(r"[{}]|[^\s{}]+", reference):
        depth += (token == "{") - (token == "}")
        yield from re.findall(r"/|[^/]+", token) if depth > 0 else [token]


class _Search:
    """A row holds the least cost of the reference so far against each prefix of the hypothesis.

    Going backward, it is the rest of the reference against each suffix, shortest first.
    """

    def __init__(self, hypothesis: Sequence[str], split: Split) -> None:
        self._numbers = {unit: number for number, unit in enumerate(hypothesis)}
        self._hypothesis = np.array([self._numbers[unit] for unit in hypothesis], int)
        self._insertions = _GAP * np.arange(len(hypothesis) + 1)
        self._split = split

    def choose(
        self, items: Sequence[_Item], row: np.ndarray, end: np.ndarray, path: list[_Text]
    ) -> np.ndarray:
        """Add the cheapest way through `items` to `path`. `end` is the cost of what follows."""
        rests = [end]
        for item in items[:0:-1]:
            rests.append(self._advance(rests[-1], [item], -1))
        for item, rest in zip(items, reversed(rests), strict=False):
            if isinstance(item, _Text):
                path.append(item)
                row = self._advance(row, [item], 1)
            else:
                costs = [(self._advance(row, option, 1) + rest[::-1]).min() for option in item]
                row = self.choose(item[int(np.argmin(costs))], row, rest, path)
        return row

    def _advance(self, row: np.ndarray, items: Sequence[_Item], step: int) -> np.ndarray:
        for item in items[::step]:
            if not isinstance(item, _Text):
                row = np.min([self._advance(row, option, step) for option in item], 0)
            elif item.left_out:
                row = row + _LEFT_OUT
            else:
                for unit in self._split(item.text)[::step]:
                    differs = self._hypothesis[::step] != self._numbers.get(unit, -1)
                    paired, row = row[:-1] + _SUBSTITUTION * differs, row + _GAP
                    row[1:] = np.minimum(row[1:], paired)
                    row = np.minimum.accumulate(row - self._insertions) + self._insertions
        return row
