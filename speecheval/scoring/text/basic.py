"""The rules of the `basic` normaliser, which works in any script."""

import unicodedata

import regex

from speecheval.scoring.text.encodings import standard_encoding, standard_shapes
from speecheval.scoring.text.tags import replace_tags
from speecheval.scoring.text.writing_systems import UNSPACED, restore_dandas

# Increase the number whenever a change makes `basic` give a different output for any text.
BASIC_LABEL = "basic@3"
DOTLESS_I_LANGUAGES = ("tr", "az")
# In Dutch and Afrikaans, 's and 't are separate words.
FREE_CLITIC_LANGUAGES = ("nl", "af")

_APOSTROPHES = regex.compile("[\u2018\u2019\u02bb\u02bc\u05f3\u00b4`]")
# Characters that are not pronounced: format characters, the Arabic tatweel, and the marks inside
# Armenian words. The zero-width joiners stay, as they are part of Persian and Indic spelling.
_SILENT = regex.compile(
    r"[[\p{Cf}\u0640\u055b\u055c\u055e\ufe00-\ufe0f]--[\u200c\u200d]]", regex.V1
)
# Emoji with their skin tones, flags and keycaps; stars, hearts and musical notes; and the circled m
# that results from case-folding the emoji for a metro.
_EMOJI = regex.compile(
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3"
    r"\u2605\u2606\u2661\u2669-\u266c\U0001d11e\u24dc]"
)
# Tags and emoji first become this punctuation mark, so that they still separate words.
_BREAK = "!"
# Text that is spelled out for a character error rate, as in: i t ' s <space> o k
_SPELLED_OUT = regex.compile(r"\s*(?:(?:\S|<\w+>)(?:\s+|$)){4,}")
# French and Italian words that end in an apostrophe before a vowel.
_ELIDED = "[cdjlmnst]|\\w*qu|aujourd|un|(?:a|da|de|ne|su|que)ll"
# The spaces in `it 's`, `don ' t`, `do n't`, `o 'clock` and `l' eau`.
_SPLIT_CONTRACTION = regex.compile(
    r"(?<=\w) +(?=(?:' ?(?:s|re|ve|ll|d|m)|n't)(?![\w']| '))|(?<=\wn) +(?=' ?t(?![\w']| '))"
    r"|(?<=\w ') (?=(?:s|re|ve|ll|d|m|t)(?![\w']| '))|(?<=\b[oy]) +(?='(?:clock|all)\b)"
    rf"|(?<=(?<![\w'])(?:{_ELIDED})') +(?=[aeiouyh\u00e0-\u00fc])"
)
_DIGIT = regex.compile(r"[\p{Nd}\u00bc-\u00be\u2150-\u215e]")
_FRACTION = regex.compile(r"(\d)?([\u00bc-\u00be\u2150-\u215e])")
# Variants of the minus, the fraction slash, the range sign, and Arabic's separators and percent.
_SAME_SIGN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63", "-")
    | dict.fromkeys("\u2044\u2215", "/")
    | {"\u301c": "~", "\u066b": ".", "\u066c": ",", "\u066a": "%"}
)
_NUMBER_START = r"\p{Sc}?\.?\d"
# The signs that change a number's value, and so are kept when punctuation is dropped.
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
_NUMBER_SIGN = "|".join(_SIGNS)
_BETWEEN_UNSPACED = regex.compile(
    rf"(?<={UNSPACED})(?:(?!{_NUMBER_SIGN})[\p{{P}}~])++(?={UNSPACED})", regex.V1
)
_GERSHAYIM = regex.compile(r'(?<=\p{Hebrew})["\u201d](?=\p{Hebrew})')
_QUOTED = regex.compile(r"(?<![\w'])'(?=\w)((?:[^']++|(?<=\w)'(?=\w))*+)'(?![\w'])")
# All punctuation, except signs that are read aloud and marks that are part of a word or number.
_PUNCTUATION = regex.compile(
    rf"(?=[\p{{P}}~])(?!{_NUMBER_SIGN})"
    r"(?:[^'%&#@\u00b7\u05f4]|(?<!\w)'(?!\w)|(?<!l)\u00b7|\u00b7(?!l)|(?<!\w)\u05f4|\u05f4(?!\w))",
    regex.V1,
)


def basic(text: str, language: str | None = None) -> str:
    """Fold case and drop punctuation, emoji and [tags], in any script. Numbers keep their signs."""
    if language in DOTLESS_I_LANGUAGES:
        text = unicodedata.normalize("NFC", text).replace("I", "\u0131")
    if text.isascii():
        text = replace_tags(text.lower().replace("`", "'"), _BREAK)
    else:
        text = unicodedata.normalize("NFD", _SILENT.sub("", standard_shapes(text))).casefold()
        # Folding the Turkish dotted capital I leaves its dot on top of a small i.
        text = standard_encoding(text.replace("i\u0307", "i"), language)
        text = _GERSHAYIM.sub("\u05f4", _APOSTROPHES.sub("'", text))
        text = _BETWEEN_UNSPACED.sub("", _mark_breaks(text))
    return _remove_punctuation(text, language)


def cased(text: str) -> str:
    """Drop punctuation, emoji and [tags] as `basic` does, and keep the case."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _SILENT.sub("", standard_shapes(text)))
    return _remove_punctuation(_mark_breaks(_APOSTROPHES.sub("'", text)), None)


def _mark_breaks(text: str) -> str:
    """Replace tags and emoji with a punctuation mark, so that they later become word breaks.

    Also replace `|` in Indic text with a full stop (danda), and write signs in numbers in ASCII.
    """
    return _standard_signs(restore_dandas(_EMOJI.sub(_BREAK, replace_tags(text, _BREAK))))


def _standard_signs(text: str) -> str:
    """Write the signs in numbers in ASCII: a Unicode minus becomes `-`, and ½ becomes 1/2."""
    if not _DIGIT.search(text):
        return text
    return _FRACTION.sub(_spell_fraction, text).translate(_SAME_SIGN)


def _spell_fraction(found: regex.Match[str]) -> str:
    whole, fraction = found[1], unicodedata.normalize("NFKC", found[2])
    return f"{whole} {fraction}" if whole else fraction


def _remove_punctuation(text: str, language: str | None) -> str:
    if text.replace(" ", "").isalnum():
        return " ".join(text.split())
    if "'" in text and _SPELLED_OUT.fullmatch(text):
        tokens = text.split()
        return " ".join(each for each in tokens if each == "'" or not _PUNCTUATION.match(each))
    if language not in FREE_CLITIC_LANGUAGES:
        text = _SPLIT_CONTRACTION.sub("", text)
    return " ".join(_PUNCTUATION.sub(" ", _QUOTED.sub(r" \1 ", text)).split())
