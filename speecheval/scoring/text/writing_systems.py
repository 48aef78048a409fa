"""Split and join words in any writing system.

An "unspaced" script, such as Chinese or Thai, is written without spaces between words. A "unit" is
one character of such a script, or one word of any other script.
"""

from collections.abc import Iterable

import regex

Phrase = tuple[str, ...]  # A sequence of units.

VISIBLE_SPACE = "\u2423"
# A pattern for one character of an unspaced script. It needs the flag regex.V1.
UNSPACED = (
    r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
    r"--[\p{P}\p{Inherited}]]"
)
UNSPACED_CHARACTER = regex.compile(f"({UNSPACED})", regex.V1)
_SPACE_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) (?={UNSPACED})", regex.V1)
_SCRIPT_WITH_DANDA = regex.compile(
    r"[\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Gujarati}\p{Oriya}"
    r"\p{Tamil}\p{Telugu}\p{Kannada}\p{Malayalam}]"
)
# Vertical bars, and a Bengali currency sign that looks like a bar, except those in <|token|>.
_TYPED_DANDA = regex.compile(r"(?<!<)[|\u00a6\u01c0\u01c1\u09f7\uff5c]++(?!>)")


def join_words(words: Iterable[str]) -> str:
    """Join words with spaces, except in scripts written without them. CER is based on this text."""
    text = " ".join(words)
    return text if text.isascii() else _SPACE_IN_UNSPACED.sub("", text)


def mixed_units(words: Iterable[str]) -> list[str]:
    """Split Chinese, Thai and other unspaced text into characters. Keep all other words whole."""
    return [part for word in words for part in UNSPACED_CHARACTER.split(word) if part]


def count_unspaced(text: str) -> int:
    return len(UNSPACED_CHARACTER.findall(text))


def restore_dandas(text: str) -> str:
    """Replace | in Indic text with the danda, a full stop that many keyboards lack."""
    return _TYPED_DANDA.sub("\u0964", text) if _SCRIPT_WITH_DANDA.search(text) else text
