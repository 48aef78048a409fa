"""Score case and punctuation, which the normalisers remove before the WER is computed."""

from collections.abc import Iterator, Sequence

import regex
from rapidfuzz.distance import Levenshtein

from speecheval.scoring.metrics import pooled_rate, tally
from speecheval.scoring.text.basic import cased
from speecheval.scoring.text.writing_systems import UNSPACED_CHARACTER, restore_dandas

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
# Armenian writes its question mark inside a word, not at the end of the sentence.
_ARMENIAN_QUESTION = regex.compile(r"\u055e(\w*)")
_GREEK_WORD = regex.compile(r"\p{Greek}{2}")
_TOKENS = regex.compile(rf"[\w']+|[{MARKS}]")
_MARK_AFTER_WORD = regex.compile(rf"[{MARKS}](?<!\.\w\.)(?!\w)")
# Case is scored only if at least this share of the references is cased, and likewise punctuation.
_MIN_SHARE = 0.1

RawPairs = Sequence[tuple[str, str]]  # References and their hypotheses, before normalisation.


def is_cased(texts: RawPairs) -> bool:
    """Tell whether enough references mix upper and lower case for case to be worth scoring.

    Letters in tags such as [NOISE] do not count.
    """
    count = sum(1 for ref, _ in texts if _has_both_cases(ref) and _has_both_cases(cased(ref)))
    return count >= _MIN_SHARE * len(texts)


def is_punctuated(texts: RawPairs) -> bool:
    """Tell whether enough references have `.`, `,` or `?` for punctuation to be worth scoring."""
    count = sum(1 for ref, _ in texts if _MARK_AFTER_WORD.search(_with_latin_marks(ref)))
    return count >= _MIN_SHARE * len(texts)


def cased_wer(texts: RawPairs) -> float | None:
    return pooled_rate([tally(cased(ref).split(), cased(hyp).split(), "wer") for ref, hyp in texts])


def punctuation_error_rate(texts: RawPairs) -> float:
    """Return (S + D + I) / (S + D + I + correct) over punctuation marks alone, as NeMo does."""
    correct = total = 0
    for sides in texts:
        ref, hyp = (_TOKENS.findall(_with_latin_marks(text)) for text in sides)
        pairs = list(_aligned_marks(ref, hyp))
        correct += sum(ref_mark == hyp_mark for ref_mark, hyp_mark in pairs)
        total += sum(token in MARKS for token in (*ref, *hyp)) - len(pairs)
    return (total - correct) / total if total else 0.0


def _has_both_cases(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def _with_latin_marks(text: str) -> str:
    """Convert any script's full stops, commas and question marks to `.`, `,` and `?`.

    In scripts written without spaces, such as Chinese, also put spaces around each character.
    """
    if text.isascii():
        return text
    if _GREEK_WORD.search(text):
        text = text.replace(";", "?")
    text = _ARMENIAN_QUESTION.sub(r"\1? ", _TYPED_ARMENIAN_FULL_STOP.sub(". ", text))
    return UNSPACED_CHARACTER.sub(r" \g<0> ", restore_dandas(text).translate(_AS_LATIN_MARK))


def _aligned_marks(reference: list[str], hypothesis: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the (reference, hypothesis) pairs of punctuation marks that align with each other.

    The alignment treats all marks as the same token. Ties between alignments affect the punctuation
    error rate, so they are broken as in NeMo: working back from the end, prefer a match, then a
    substitution, then an insertion, then a deletion.
    """
    token_ids = dict.fromkeys(MARKS, 0)
    ref = [token_ids.setdefault(token, len(token_ids)) for token in reference]
    hyp = [token_ids.setdefault(token, len(token_ids)) for token in hypothesis]
    errors_left, i, j = Levenshtein.distance(ref, hyp), len(ref), len(hyp)

    def is_best_path(i: int, j: int) -> bool:
        return Levenshtein.distance(ref[:i], hyp[:j], score_cutoff=errors_left) <= errors_left

    while i and j:
        if ref[i - 1] == hyp[j - 1]:
            i, j = i - 1, j - 1
            if ref[i] == 0:
                yield reference[i], hypothesis[j]
            continue
        errors_left -= 1
        if is_best_path(i - 1, j - 1):
            i, j = i - 1, j - 1
        elif is_best_path(i, j - 1):
            j -= 1
        else:
            i -= 1
