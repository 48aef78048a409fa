"""Case and punctuation, which the normalisers take out of the WER."""

from collections.abc import Callable, Iterator, Sequence

import regex
from rapidfuzz.distance import Levenshtein

from speecheval.scoring.metrics import tally
from speecheval.scoring.normalizers import cased
from speecheval.scoring.scripts import UNSPACED, restore_dandas

MARKS = ".,?"
# Each script's own full stops, commas and question marks.
_OWN_MARKS = {
    # Chinese and Japanese, the dandas, Urdu, Armenian, Ethiopic, Burmese, Khmer, Tibetan, Ol Chiki,
    # Meetei Mayek, Mongolian and Canadian syllabics.
    ".": "\u3002\uff0e\uff61\u0964\u0965\u06d4\u0589\u1362\u104b\u17d4\u17d5\u0f0d\u0f0e\u1c7e"
    "\uabeb\u1803\u166e",
    # Chinese and Japanese, Arabic, Armenian, Ethiopic, Burmese, Mongolian and N'Ko.
    ",": "\uff0c\u3001\uff64\u060c\u055d\u1363\u104a\u1802\u07f8",
    # Chinese and Japanese, Arabic, Greek and Ethiopic.
    "?": "\uff1f\u061f\u037e\u1367",
}
_AS_LATIN_MARK = str.maketrans(
    {own: f"{mark} " for mark, marks in _OWN_MARKS.items() for own in marks}
)
_TYPED_ARMENIAN_FULL_STOP = regex.compile(r"(?<=\p{Armenian} ?):")
# Armenian writes its question mark inside the word that is asked about.
_ARMENIAN_QUESTION = regex.compile(r"\u055e(\w*)")
_GREEK_WORD = regex.compile(r"\p{Greek}{2}")
_UNSPACED_CHARACTER = regex.compile(UNSPACED, regex.V1)
_TOKENS = regex.compile(rf"[\w']+|[{MARKS}]")
_MARK_AFTER_WORD = regex.compile(rf"[{MARKS}](?<!\.\w\.)(?!\w)")
# With fewer references than this that show it, a corpus is not taken for cased or punctuated.
_FEWEST = 0.1

Texts = Sequence[tuple[str, str]]  # References and hypotheses, both raw.


def formatting_rates(texts: Texts) -> dict[str, float | None]:
    """Return each of the two rates, where the references allow for it."""

    def shows(trait: Callable[[str], object]) -> bool:
        return sum(bool(trait(reference)) for reference, _ in texts) >= _FEWEST * len(texts) > 0

    return {
        "cased_wer": cased_wer(texts) if shows(_has_both_cases) else None,
        "punctuation_error_rate": punctuation_error_rate(texts) if shows(_has_marks) else None,
    }


def _has_marks(text: str) -> bool:
    return bool(_MARK_AFTER_WORD.search(_with_latin_marks(text)))


def _with_latin_marks(text: str) -> str:
    """Write any script's marks as `.`, `,` and `?`, and put spaces around unspaced characters."""
    if text.isascii():
        return text
    if _GREEK_WORD.search(text):
        text = text.replace(";", "?")
    text = _ARMENIAN_QUESTION.sub(r"\1? ", _TYPED_ARMENIAN_FULL_STOP.sub(". ", text))
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", restore_dandas(text).translate(_AS_LATIN_MARK))


def _has_both_cases(text: str) -> bool:
    def is_mixed(text: str) -> bool:
        return text.lower() != text != text.upper()

    return is_mixed(text) and is_mixed(cased(text))


def cased_wer(texts: Texts) -> float:
    tallies = [tally(cased(ref).split(), cased(hyp).split(), "wer") for ref, hyp in texts]
    return sum(errors for errors, _ in tallies) / sum(length for _, length in tallies)


def punctuation_error_rate(texts: Texts) -> float:
    """(S + D + I) / (S + D + I + correct) over the marks alone, as NeMo defines it."""
    correct = total = 0
    for sides in texts:
        ref, hyp = (_TOKENS.findall(_with_latin_marks(text)) for text in sides)
        pairs = list(_paired_marks(ref, hyp))
        correct += sum(ours == theirs for ours, theirs in pairs)
        total += sum(token in MARKS for token in (*ref, *hyp)) - len(pairs)
    return (total - correct) / total if total else 0.0


def _paired_marks(reference: list[str], hypothesis: list[str]) -> Iterator[tuple[str, str]]:
    """Align with any mark matching any other, and yield the marks that meet.

    Which alignment is taken changes the rate, so ties go NeMo's way: from the end, a match
    before a substitution, an insertion and a deletion.
    """
    numbers = dict.fromkeys(MARKS, 0)
    ref, hyp = (
        [numbers.setdefault(token, len(numbers)) for token in side]
        for side in (reference, hypothesis)
    )
    left, i, j = Levenshtein.distance(ref, hyp), len(ref), len(hyp)
    while i and j:
        if ref[i - 1] == hyp[j - 1]:
            i, j = i - 1, j - 1
            if not ref[i]:
                yield reference[i], hypothesis[j]
            continue
        left -= 1
        cheaper = (
            (a, b)
            for a, b in ((i - 1, j - 1), (i, j - 1))
            if Levenshtein.distance(ref[:a], hyp[:b], score_cutoff=left) <= left
        )
        i, j = next(cheaper, (i - 1, j))
