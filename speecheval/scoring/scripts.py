"""What scoring needs to know about writing systems."""

from collections.abc import Iterable

import regex

VISIBLE_SPACE = "\u2423"
# One character of a script that is written without spaces between words.
UNSPACED = (
    r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
    r"--[\p{P}\p{Inherited}]]"
)
_UNSPACED_CHARACTER = regex.compile(f"({UNSPACED})", regex.V1)
_SPACE_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) (?={UNSPACED})", regex.V1)
_SCRIPT_WITH_DANDA = regex.compile(
    r"[\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Gujarati}\p{Oriya}"
    r"\p{Tamil}\p{Telugu}\p{Kannada}\p{Malayalam}]"
)
# Bars, and a Bengali currency sign that looks like one. The bars of <|token|> are left alone.
_TYPED_DANDA = regex.compile(r"(?<!<)[|\u00a6\u01c0\u01c1\u09f7\uff5c]++(?!>)")


def characters(words: Iterable[str]) -> str:
    """Return what CER compares: words a space apart, except in scripts written without spaces."""
    text = " ".join(words)
    return text if text.isascii() else _SPACE_IN_UNSPACED.sub("", text)


def mixed_units(words: Iterable[str]) -> list[str]:
    """Split for the mixed error rate: into characters of unspaced scripts, and other words."""
    return [part for word in words for part in _UNSPACED_CHARACTER.split(word) if part]


def count_unspaced(text: str) -> int:
    return len(_UNSPACED_CHARACTER.findall(text))


def restore_dandas(text: str) -> str:
    """Turn the bars in Indic text into dandas, the full stops that many keyboards lack."""
    return _TYPED_DANDA.sub("\u0964", text) if _SCRIPT_WITH_DANDA.search(text) else text
