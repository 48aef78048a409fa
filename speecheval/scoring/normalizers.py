"""What is done to both texts before they are compared."""

import inspect
import pkgutil
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import cast

import regex

from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.io.files import compute_digest
from speecheval.io.tables import Problem, filled_lines, list_problems
from speecheval.scoring.spellings import KEEP_YEH_AND_KAF, one_spelling, plain_shapes

# Raise its number whenever a change makes `basic` score any text otherwise. The first had none.
BASIC_LABEL = "basic@2"
_DOTLESS_I = ("tr", "az")
# In Dutch and Afrikaans, 's and 't are words of their own.
_FREE_CLITICS = ("nl", "af")
_TWO_LETTERS = {"tur": "tr", "aze": "az", "nld": "nl", "afr": "af", "pus": "ps", "snd": "sd"}
UNSCORED = "ignore_time_segment_in_scoring"
_APOSTROPHES = regex.compile("[\u2018\u2019\u02bb\u02bc\u05f3\u00b4`]")
# Formatting, Arabic's stretching stroke, and the stress and question marks inside Armenian words.
# The two joiners stay, since they spell words in Persian and in Indic scripts.
_SILENT = regex.compile(
    r"[[\p{Cf}\u0640\u055b\u055c\u055e\ufe00-\ufe0f]--[\u200c\u200d]]", regex.V1
)
_TAGS = regex.compile(r"\[[^\[\]]*\]|<[^\s<>]+>")
_UNKNOWN_IN_WORD = regex.compile(r"(?<=[\p{L}\p{M}])(?:<unk>|\[unk\])+(?=\p{L})")
# The spaces in it 's, don ' t, do n't and o 'clock, and in French and Italian l' eau.
_ELIDED = "[cdjlmnst]|\\w*qu|aujourd|un|(?:a|da|de|ne|su|que)ll"
_SPLIT_CONTRACTION = regex.compile(
    r"(?<=\w) +(?=(?:' ?(?:s|re|ve|ll|d|m)|n't)(?![\w']| '))|(?<=\wn) +(?=' ?t(?![\w']| '))"
    r"|(?<=\w ') (?=(?:s|re|ve|ll|d|m|t)(?![\w']| '))|(?<=\b[oy]) +(?='(?:clock|all)\b)"
    rf"|(?<=(?<![\w'])(?:{_ELIDED})') +(?=[aeiouyh\u00e0-\u00fc])"
)
_UNSPACED = (
    r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
    r"--[\p{P}\p{Inherited}]]"
)
_BETWEEN_UNSPACED = regex.compile(
    rf"(?<={_UNSPACED})(?:{_TAGS.pattern}|\p{{P}})++(?={_UNSPACED})", regex.V1
)
_SPACE_IN_UNSPACED = regex.compile(rf"(?<={_UNSPACED}) (?={_UNSPACED})", regex.V1)
_UNSPACED_CHARACTER = regex.compile(f"({_UNSPACED})", regex.V1)
_GERSHAYIM = regex.compile(r'(?<=\p{Hebrew})["\u201d](?=\p{Hebrew})')
_QUOTED = regex.compile(r"(?<![\w'])'(?=\w)((?:[^']++|(?<=\w)'(?=\w))*+)'(?![\w'])")
# All punctuation but the signs that are read aloud, and the marks that belong to a word or number.
_PUNCTUATION = regex.compile(
    r"[\p{P}--['%&#@.,:\u00b7\u05f4]]|(?<!\d)[.,:]|[.,:](?!\d)|(?<!\w)'(?!\w)"
    r"|(?<!l)\u00b7|\u00b7(?!l)|(?<!\w)\u05f4|\u05f4(?!\w)",
    regex.V1,
)
_NOT_ENGLISH = regex.compile(r"[[\p{L}\p{M}]--[a-zA-Z\u02bc]]", regex.V1)
# English has fewer than this share of words such as café.
_LOAN_WORDS = 0.005
_MERGED = "+compounds"
_COMMENT = regex.compile(r"\s#+\s.*")
_ARROW = regex.compile(r"\s*(?:=>|->|\t)\s*")


def basic(text: str, language: str | None = None) -> str:
    """Fold case and drop punctuation and [tags], in any script. Letters and their marks stay."""
    if language in _DOTLESS_I:
        text = unicodedata.normalize("NFC", text).replace("I", "\u0131")
    if text.isascii():
        text = text.lower().replace("`", "'")
    else:
        text = unicodedata.normalize("NFD", _SILENT.sub("", plain_shapes(text))).casefold()
        # Folding the Turkish dotted capital I leaves its dot on top of a small i.
        text = one_spelling(text.replace("i\u0307", "i"), language)
        text = _GERSHAYIM.sub("\u05f4", _APOSTROPHES.sub("'", text))
        text = _BETWEEN_UNSPACED.sub("", text)
    return _unpunctuated(text, language)


def cased(text: str) -> str:
    """Drop punctuation and [tags] as `basic` does, and keep the case."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _SILENT.sub("", plain_shapes(text)))
    return _unpunctuated(_APOSTROPHES.sub("'", text), None)


def _unpunctuated(text: str, language: str | None) -> str:
    if text.replace(" ", "").isalnum():
        return " ".join(text.split())
    text = _TAGS.sub(" ", _UNKNOWN_IN_WORD.sub("", text))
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


def characters(words: Iterable[str]) -> str:
    """Return what CER compares: words a space apart, except in scripts written without spaces."""
    text = " ".join(words)
    return text if text.isascii() else _SPACE_IN_UNSPACED.sub("", text)


def mixed_units(words: Iterable[str]) -> list[str]:
    """Split for the mixed error rate: into characters of unspaced scripts, and other words."""
    return [part for word in words for part in _UNSPACED_CHARACTER.split(word) if part]


def count_unspaced(text: str) -> int:
    return len(_UNSPACED_CHARACTER.findall(text))


Phrase = tuple[str, ...]


@dataclass(frozen=True)
class Normalizer:
    """`label` differs between any two normalisers that may score differently."""

    label: str
    function: Callable[[str], str]
    replacements: Mapping[Phrase, Phrase] = field(default_factory=dict)
    longest: int = 0
    merge_compounds: bool = False

    def words(self, text: str) -> list[str]:
        try:
            words = self.function(text).split()
        except Exception as error:  # The user's own function can fail in any way.
            raise SpeechevalError(
                f"The normaliser {self.label} fails on {text[:200]!r}: {first_line(error)}"
            ) from error
        if not self.replacements:
            return words
        replaced: list[str] = []
        start = 0
        while start < len(words):
            phrases = (tuple(words[start : start + n]) for n in range(self.longest, 0, -1))
            phrase = next((p for p in phrases if p in self.replacements), (words[start],))
            replaced += self.replacements.get(phrase, phrase)
            start += len(phrase)
        return replaced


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
    if language and apply is not basic:
        log.warning("normalizer.language is for normalizer=basic, and does nothing under %s.", name)
    elif language and (code := _language_code(language)) in (
        *_DOTLESS_I,
        *_FREE_CLITICS,
        *KEEP_YEH_AND_KAF,
    ):
        label, apply = f"{label}:{code}", partial(basic, language=code)
    if not isinstance(merge_compounds, bool):
        raise RequestError(f"normalizer.merge_compounds={merge_compounds} must be true or false.")
    table = {}
    if replacements is not None:
        table = _read_replacements(Path(replacements).expanduser(), apply)
        label += f"+{compute_digest(sorted(table.items()))[:8]}"
    longest = max(map(len, table), default=0)
    return Normalizer(label + _MERGED * merge_compounds, apply, table, longest, merge_compounds)


def current_label(label: str) -> str:
    """Return the label of today's rules, for a built-in normaliser of any release."""
    return BASIC_LABEL if label == "basic" else label


def built_in(label: str) -> Normalizer | None:
    """Return today's form of the normaliser that a row names, if it needs nothing of the user's."""
    if merges_compounds(label):
        plain = built_in(label.removesuffix(_MERGED))
        return plain and replace(plain, label=label, merge_compounds=True)
    name, _, language = (label := current_label(label)).partition(":")
    if name == BASIC_LABEL and "+" not in language:
        return Normalizer(label, partial(basic, language=language or None))
    functions = {each.__name__: each for each in (none, whisper, whisper_multilingual)}
    return Normalizer(label, functions[label]) if label in functions else None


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


def _read_replacements(path: Path, apply: Callable[[str], str]) -> dict[Phrase, Phrase]:
    """Read `old => new` lines. Both sides are normalised, so they can be typed in any case."""
    table: dict[Phrase, Phrase] = {}
    problems = []
    for origin, line in filled_lines(path):
        if line.startswith("#"):
            continue
        sides = [tuple(apply(side).split()) for side in _ARROW.split(_COMMENT.sub("", line))]
        if len(sides) != 2 or not sides[0]:
            problems.append(Problem(origin, "not `old words => new words`"))
        elif table.setdefault(sides[0], sides[1]) != sides[1]:
            problems.append(Problem(origin, f"{' '.join(sides[0])!r} is replaced in two ways"))
    if problems:
        raise list_problems("These replacements cannot be used:", problems)
    if not table:
        raise RequestError(f"{path} holds no replacements.")
    return table
