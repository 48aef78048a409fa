"""What is done to both texts before they are compared."""

import inspect
import pkgutil
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import cast

import regex

from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.io.files import compute_digest
from speecheval.scoring.affixes import LANGUAGE_SUFFIXES
from speecheval.scoring.replacements import Replacements, read_replacements
from speecheval.scoring.scripts import UNSPACED, restore_dandas
from speecheval.scoring.signs import NUMBER_SIGN, standard_signs
from speecheval.scoring.spellings import KEEP_YEH_AND_KAF, one_spelling, plain_shapes
from speecheval.scoring.tags import replace_tags, warn_of_unknown_tags

# Raise its number whenever a change makes `basic` score any text otherwise. The first had none.
BASIC_LABEL = "basic@3"
_BASIC_OF_ANY_VERSION = regex.compile(r"basic(?:@\d+)?(?=(?::[a-z]+)?(?:\+compounds)?$)")
_DOTLESS_I = ("tr", "az")
# In Dutch and Afrikaans, 's and 't are words of their own.
_FREE_CLITICS = ("nl", "af")
_LANGUAGES_WITH_RULES = (*_DOTLESS_I, *_FREE_CLITICS, *KEEP_YEH_AND_KAF, *LANGUAGE_SUFFIXES)
_TWO_LETTERS = {
    "tur": "tr",
    "aze": "az",
    "nld": "nl",
    "afr": "af",
    "pus": "ps",
    "snd": "sd",
    "fin": "fi",
    "est": "et",
    "hun": "hu",
}
UNSCORED = "ignore_time_segment_in_scoring"
_APOSTROPHES = regex.compile("[\u2018\u2019\u02bb\u02bc\u05f3\u00b4`]")
# Formatting, Arabic's stretching stroke, and the stress and question marks inside Armenian words.
# The two joiners stay, since they spell words in Persian and in Indic scripts.
_SILENT = regex.compile(
    r"[[\p{Cf}\u0640\u055b\u055c\u055e\ufe00-\ufe0f]--[\u200c\u200d]]", regex.V1
)
# Emoji with their skin tones, flags and keycaps; stars, hearts and musical notes; and the circled m
# that case folding makes of one emoji.
_EMOJI = regex.compile(
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3"
    r"\u2605\u2606\u2661\u2669-\u266c\U0001d11e\u24dc]"
)
# Tags and emoji first become this punctuation mark, so that they separate words as a mark does.
_BREAK = "!"
# Text that is spelled out for a character error rate, as in: i t ' s <space> o k
_SPELLED_OUT = regex.compile(r"\s*(?:(?:\S|<\w+>)(?:\s+|$)){4,}")
# The spaces in it 's, don ' t, do n't and o 'clock, and in French and Italian l' eau.
_ELIDED = "[cdjlmnst]|\\w*qu|aujourd|un|(?:a|da|de|ne|su|que)ll"
_SPLIT_CONTRACTION = regex.compile(
    r"(?<=\w) +(?=(?:' ?(?:s|re|ve|ll|d|m)|n't)(?![\w']| '))|(?<=\wn) +(?=' ?t(?![\w']| '))"
    r"|(?<=\w ') (?=(?:s|re|ve|ll|d|m|t)(?![\w']| '))|(?<=\b[oy]) +(?='(?:clock|all)\b)"
    rf"|(?<=(?<![\w'])(?:{_ELIDED})') +(?=[aeiouyh\u00e0-\u00fc])"
)
_BETWEEN_UNSPACED = regex.compile(
    rf"(?<={UNSPACED})(?:(?!{NUMBER_SIGN})[\p{{P}}~])++(?={UNSPACED})", regex.V1
)
_GERSHAYIM = regex.compile(r'(?<=\p{Hebrew})["\u201d](?=\p{Hebrew})')
_QUOTED = regex.compile(r"(?<![\w'])'(?=\w)((?:[^']++|(?<=\w)'(?=\w))*+)'(?![\w'])")
# All punctuation but the signs that are read aloud, and the marks that belong to a word or number.
_PUNCTUATION = regex.compile(
    rf"(?=[\p{{P}}~])(?!{NUMBER_SIGN})"
    r"(?:[^'%&#@\u00b7\u05f4]|(?<!\w)'(?!\w)|(?<!l)\u00b7|\u00b7(?!l)|(?<!\w)\u05f4|\u05f4(?!\w))",
    regex.V1,
)
_NOT_ENGLISH = regex.compile(r"[[\p{L}\p{M}]--[a-zA-Z\u02bc]]", regex.V1)
# English has fewer than this share of words such as café.
_LOAN_WORDS = 0.005
_MERGED = "+compounds"


def basic(text: str, language: str | None = None) -> str:
    """Fold case and drop punctuation, emoji and [tags], in any script. Numbers keep their signs."""
    if language in _DOTLESS_I:
        text = unicodedata.normalize("NFC", text).replace("I", "\u0131")
    if text.isascii():
        text = replace_tags(text.lower().replace("`", "'"), _BREAK)
    else:
        text = unicodedata.normalize("NFD", _SILENT.sub("", plain_shapes(text))).casefold()
        # Folding the Turkish dotted capital I leaves its dot on top of a small i.
        text = one_spelling(text.replace("i\u0307", "i"), language)
        text = _GERSHAYIM.sub("\u05f4", _APOSTROPHES.sub("'", text))
        text = _BETWEEN_UNSPACED.sub("", _mark_breaks(text))
    return _unpunctuated(text, language)


def cased(text: str) -> str:
    """Drop punctuation, emoji and [tags] as `basic` does, and keep the case."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _SILENT.sub("", plain_shapes(text)))
    return _unpunctuated(_mark_breaks(_APOSTROPHES.sub("'", text)), None)


def _mark_breaks(text: str) -> str:
    """Turn tags, emoji and typed dandas into punctuation, and standardise the signs of numbers."""
    return standard_signs(restore_dandas(_EMOJI.sub(_BREAK, replace_tags(text, _BREAK))))


def _unpunctuated(text: str, language: str | None) -> str:
    if text.replace(" ", "").isalnum():
        return " ".join(text.split())
    if "'" in text and _SPELLED_OUT.fullmatch(text):
        tokens = text.split()
        return " ".join(each for each in tokens if each == "'" or not _PUNCTUATION.match(each))
    if language not in _FREE_CLITICS:
        text = _SPLIT_CONTRACTION.sub("", text)
    return " ".join(_PUNCTUATION.sub(" ", _QUOTED.sub(r" \1 ", text)).split())


def none(text: str) -> str:
    return text


def whisper(text: str) -> str:
    """Apply the English rules of OpenAI's Whisper, quirks included."""
    return _whisper_rules()(text)


@cache
def _whisper_rules() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    rules = EnglishTextNormalizer()
    # The package adds these to Whisper's rules, and would turn "the cause" into "the because".
    for word in ("cause", "kinda", "sorta", "dunno"):
        rules.replacers.pop(rf"\b{word}\b", None)
    return cast("Callable[[str], str]", rules)


def whisper_multilingual(text: str) -> str:
    """Apply Whisper's rules for other languages, which split words at any combining mark."""
    from whisper_normalizer.basic import BasicTextNormalizer

    return str(BasicTextNormalizer()(text))


def warn_if_not_english(normalizer: "Normalizer", references: Sequence[str]) -> None:
    if normalizer.function is not whisper:
        return
    words = [word for text in references for word in text.split()]
    foreign = [w for w in words if not w.isascii() and _NOT_ENGLISH.search(w)]
    if len(foreign) > _LOAN_WORDS * len(words):
        log.warning(
            "normalizer=whisper is for English, and %d reference words, such as %s, are not. It "
            "strips accents and voicing marks, and so forgives real errors. Use normalizer=basic "
            "or whisper_multilingual.", len(foreign), foreign[0][:40],
        )  # fmt: skip


def is_unscored(reference: str) -> bool:
    """Tell whether a reference is NIST's mark for a stretch that is left out of scoring."""
    return reference.strip().lower() == UNSCORED


@dataclass(frozen=True)
class Normalizer:
    """`label` differs between any two normalisers that may score differently.

    `language` is set only where it changes a rule.
    """

    label: str
    function: Callable[[str], str]
    replacements: Replacements | None = None
    merge_compounds: bool = False
    language: str | None = None

    def words(self, text: str) -> list[str]:
        words = self.words_before_replacing(text)
        return self.replacements.apply(words) if self.replacements else words

    def words_before_replacing(self, text: str) -> list[str]:
        try:
            return self.function(text).split()
        except Exception as error:  # The user's own function can fail in any way.
            raise SpeechevalError(
                f"The normaliser {self.label} fails on {text[:200]!r}: {first_line(error)}"
            ) from error


def warn_of_idle_or_doubtful_rules(normalizer: Normalizer, texts: Sequence[str]) -> None:
    """Warn of replacements that change none of the texts, and of tags that may be speech."""
    if _BASIC_OF_ANY_VERSION.match(normalizer.label.partition("+")[0]):
        warn_of_unknown_tags(texts, normalizer.label)
    if replacements := normalizer.replacements:
        normalized = map(normalizer.words_before_replacing, texts)
        if all(replacements.apply(words) == words for words in normalized):
            log.warning(
                "The replacements in %s change nothing: no rule changes any reference or "
                "hypothesis. Rules apply to the texts after the normaliser.",
                replacements.path,
            )


def make_normalizer(
    name: str,
    function: str,
    replacements: str | None = None,
    language: str | None = None,
    merge_compounds: bool = False,
) -> Normalizer:
    """Build `normalizer=`. `function` is the dotted name of a function from text to text."""
    try:
        apply = pkgutil.resolve_name(function)
        result = apply("a word")
    except Exception as error:  # The user's own module can fail in any way.
        raise RequestError(f"normalizer.function={function} fails: {first_line(error)}") from error
    if not isinstance(result, str):
        raise RequestError(f"normalizer.function={function} must return text, not {result!r}.")
    if function != f"{__name__}.{name}":
        label = f"{function}@{compute_digest(_read_source(apply))[:8]}"
    else:
        label = current_label(name)
    code = None
    if language and apply is not basic:
        log.warning("normalizer.language is for normalizer=basic, and does nothing under %s.", name)
    elif language and _language_code(language) in _LANGUAGES_WITH_RULES:
        code = _language_code(language)
        label, apply = f"{label}:{code}", partial(basic, language=code)
    if not isinstance(merge_compounds, bool):
        raise RequestError(f"normalizer.merge_compounds={merge_compounds} must be true or false.")
    rules = None
    if replacements is not None:
        rules = read_replacements(Path(replacements).expanduser(), apply, code)
        label += f"+{rules.digest}"
    if merge_compounds:
        label += _MERGED
    return Normalizer(label, apply, rules, merge_compounds=merge_compounds, language=code)


def current_label(label: str) -> str:
    """Return the label of today's rules, for a built-in normaliser of any release.

    A label with a digest of the user's rules stays as it is, since they cannot be applied again.
    """
    found = _BASIC_OF_ANY_VERSION.match(label)
    return BASIC_LABEL + label[found.end() :] if found else label


def built_in(label: str) -> Normalizer | None:
    """Return today's form of the normaliser that a row names, if it needs nothing of the user's."""
    label = current_label(label)
    merges = merges_compounds(label)
    name, _, language = label.removesuffix(_MERGED).partition(":")
    if name == BASIC_LABEL and "+" not in language:
        function = partial(basic, language=language or None)
        return Normalizer(label, function, merge_compounds=merges, language=language or None)
    functions = {each.__name__: each for each in (none, whisper, whisper_multilingual)}
    if name in functions and not language:
        return Normalizer(label, functions[name], merge_compounds=merges)
    return None


def merges_compounds(label: str) -> bool:
    return label.endswith(_MERGED)


def _language_code(language: str) -> str:
    if not (found := regex.fullmatch(r"([a-z]{2,3})([-_]\w+)*", language.lower())):
        raise RequestError(f"normalizer.language={language} must be a language's code, such as tr.")
    return _TWO_LETTERS.get(found[1], found[1])


def _read_source(function: Callable[[str], str]) -> str:
    try:
        return inspect.getsource(inspect.getmodule(function) or function)
    except (OSError, TypeError):
        return ""
