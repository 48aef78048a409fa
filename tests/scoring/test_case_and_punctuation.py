import random

import jiwer
import pytest

import speecheval
from speecheval.scoring.analysis.case_and_punctuation import punctuation_error_rate


def rates(*pairs):
    found = speecheval.score(*(dict(enumerate(side)) for side in zip(*pairs, strict=True)))
    return found.wer, found.cased_wer, found.punctuation_error_rate


def test_case_and_punctuation_are_scored_apart_from_the_words():
    assert rates(("Hi, Ann. Is it Tom’s?", "hi Ann, is it Tom's?")) == (0, 2 / 5, 2 / 3)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("ALL IN CAPITALS", (None, None)),
        ("lower case [NOISE] on the t.v. at 3.50", (None, None)),
        ("Cased alone", (0, None)),
        ("marks, alone.", (None, 0)),
    ],
)
def test_references_without_them_give_no_rate(reference, expected):
    assert rates((reference, reference))[1:] == expected


def seeded_pairs():
    draw = random.Random(0)
    tokens = ["a", "A", "b", "it's", "é", "x-y", ".", ",", "?", "!", "3.5"]
    return [
        tuple(" ".join(draw.choices(tokens, k=draw.randint(side, 12))) for side in (1, 0))
        for _ in range(400)
    ]


def test_the_cased_wer_is_jiwers_without_punctuation():
    pairs = [tuple(f"Ab {text}".replace("3.5", "35") for text in pair) for pair in seeded_pairs()]
    bare = (
        [text.translate(dict.fromkeys(b".,?!-", " ")) for text in side]
        for side in zip(*pairs, strict=True)
    )
    assert rates(*pairs)[1] == pytest.approx(jiwer.wer(*bare))


@pytest.mark.slow
def test_the_punctuation_error_rate_is_nemos():
    nemo = pytest.importorskip("nemo.collections.common.metrics.punct_er")
    pairs, marks = seeded_pairs(), [".", ",", "?"]
    for pair in pairs:
        theirs = nemo.OccurancePunctuationErrorRate(marks).compute(*pair)[2].punct_er
        assert punctuation_error_rate([pair]) == pytest.approx(theirs), pair
    theirs = nemo.punctuation_error_rate(*map(list, zip(*pairs, strict=True)), marks)
    assert rates(*pairs)[2] == pytest.approx(theirs)
