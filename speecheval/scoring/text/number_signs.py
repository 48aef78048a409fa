"""The signs that change a number's value, which `basic` keeps while it drops punctuation."""

import unicodedata

import regex

from speecheval.scoring.text.writing_systems import UNSPACED

_DIGIT = regex.compile(r"[\p{Nd}\u00bc-\u00be\u2150-\u215e]")
_FRACTION = regex.compile(r"(\d)?([\u00bc-\u00be\u2150-\u215e])")
# Variants of the minus, the fraction slash, the range sign, and Arabic's separators and percent.
_SAME_SIGN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63", "-")
    | dict.fromkeys("\u2044\u2215", "/")
    | {"\u301c": "~", "\u066b": ".", "\u066c": ",", "\u066a": "%"}
)
_NUMBER_START = r"\p{Sc}?\.?\d"
_SIGNS = (
    # A minus or a range, but not the hyphen of covid-19 or the dash of wait--5.
    rf"(?<![[\p{{L}}\p{{M}}-]--{UNSPACED}])-(?={_NUMBER_START})",
    r"(?<=\de)-(?=\d)",  # 1e-5
    r"(?<=\d)[.,:/*\u00b7](?=\d)",  # 3.5, 1,000, 10:30, 1/2, 3*4
    r"(?<![\w.,!?)\]])\.(?=\d)",  # .5
    rf"~(?={_NUMBER_START})",  # 3~5
    r"(?<=\d)[\u2030\u2031\u2032\u2033]",  # Per mille, and the primes of feet and inches.
)
# A pattern for one sign that belongs to a number. It needs the flag regex.V1.
NUMBER_SIGN = "|".join(_SIGNS)


def standard_signs(text: str) -> str:
    """Replace variants of number signs with their ASCII forms, and write fractions as 1/2."""
    if not _DIGIT.search(text):
        return text
    return _FRACTION.sub(_spell_fraction, text).translate(_SAME_SIGN)


def _spell_fraction(found: regex.Match[str]) -> str:
    whole, fraction = found[1], unicodedata.normalize("NFKC", found[2])
    return f"{whole} {fraction}" if whole else fraction
