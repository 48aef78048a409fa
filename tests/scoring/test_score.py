import random

import jiwer
import kaldialign
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.scoring.alignment import Transcript
from speecheval.scoring.error_counts import total
from speecheval.scoring.normalizers import Normalizer, basic
from speecheval.scoring.score import score

BASIC = Normalizer("basic", basic)
NINE = "one two three four five six seven eight nine"


def scored(*pairs):
    return score([Transcript(f"u{i}", *pair) for i, pair in enumerate(pairs)], BASIC)


def counts(*pairs):
    return total(scored(*pairs).counts)


@pytest.mark.parametrize(
    ("pairs", "errors", "words", "wer"),
    [
        ([("open the gate", "open the gate"), ("", "uh huh")], 2, 3, 2 / 3),
        ([("", "uh huh"), ("", "")], 2, 0, None),
        ([("", "")], 0, 0, None),
        ([("yes", "no"), (NINE, NINE)], 1, 10, 0.1),
        ([("yes", "no no no")], 3, 1, 3.0),
        ([("red fox", "fox den")], 2, 2, 1.0),
        ([("मेरी किताब", "मेरा कुतुब")], 2, 2, 1.0),
        ([("caf\u00e9 it's\there", "cafe\u0301 it’s here")], 0, 3, 0.0),
        ([("[noise]", "uh"), ("<unk> yes", "yes")], 1, 1, 1.0),
    ],
)
def test_wer_is_summed_errors_over_summed_words(pairs, errors, words, wer):
    found = counts(*pairs)
    assert (found.errors, found.ref_words, found.wer) == (errors, words, wer)


def test_an_empty_hypothesis_is_all_deletions():
    found = counts(("open the gate", ""))
    assert (found.substitutions, found.deletions, found.insertions, found.cer) == (0, 3, 0, 1)


@pytest.mark.parametrize(
    ("refs", "hyps", "cer"),
    [
        ("今天天气很好", "今天天气很冷", 1 / 6),
        ("今天 天气， 很好。", "今天天气很冷", 1 / 6),
        ("to day", "today", 1 / 6),
        ("좋은 날", "좋은날", 1 / 4),
    ],
)
def test_cer_counts_spaces_only_in_scripts_that_write_them(refs, hyps, cer):
    assert counts((refs, hyps)).cer == cer


def test_with_no_references_there_is_no_score():
    assert scored((None, "yes")) is None


WORDS = st.lists(st.sampled_from(["a", "b", "ab", "é", "cat"]), max_size=12)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=6))
def test_totals_equal_kaldialigns(pairs):
    texts = [(" ".join(refs), " ".join(hyps)) for refs, hyps in pairs]
    for (refs, hyps), text, found in zip(pairs, texts, scored(*texts).counts, strict=True):
        assert found.errors == kaldialign.edit_distance(refs, hyps)["total"]
        assert found.char_errors == kaldialign.edit_distance(*map(list, text))["total"]
        assert found.deletions - found.insertions == len(refs) - len(hyps)
        assert found.ref_words == len(refs)


def test_many_pairs_and_a_long_one_equal_kaldialigns_and_jiwers():
    draw = random.Random(0)
    refs = [draw.choices("abcdefg", k=size) for size in [3000] + [8] * 1200]
    hyps = [[w for word in s for w in draw.choice([[word]] * 8 + [[], ["a", "b"]])] for s in refs]
    texts = [list(map(" ".join, side)) for side in (refs, hyps)]
    found = counts(*zip(*texts, strict=True))
    pairs = zip(refs, hyps, strict=True)
    assert found.errors == sum(kaldialign.edit_distance(*pair)["total"] for pair in pairs)
    assert (found.wer, found.cer) == pytest.approx((jiwer.wer(*texts), jiwer.cer(*texts)))


@given(WORDS, WORDS)
def test_the_kinds_of_error_equal_jiwers(reference, hypothesis):
    texts = " ".join(reference), " ".join(hypothesis)
    ours, theirs = counts(texts), jiwer.process_words(*texts)
    for kind in ("substitutions", "deletions", "insertions"):
        assert getattr(ours, kind) == getattr(theirs, kind)


def test_the_breakdowns():
    result = scored(
        ("the red fox", "a red fox den", "ann", 1.5),
        ("the end is near", "a end near", "bo", 2.0),
        ("all well", "all well", "ann", 61.0),
    )
    speakers = [(row["speaker"], row["utterances"], row["wer"]) for row in result.by_speaker()]
    assert speakers == [("ann", 2, 0.4), ("bo", 1, 0.5)]
    bands = [(row["from_s"], row["below_s"], row["wer"]) for row in result.by_length()]
    assert bands == [(0, 2, 2 / 3), (2, 5, 0.5), (40, None, 0)]
    confusions = [tuple(row.values()) for row in result.commonest_confusions()]
    assert confusions == [("the", "a", 2), ("", "den", 1), ("is", "", 1)]
    assert result.worst(1).splitlines() == [
        "u0: 2 wrong, of 3 reference words",
        "ref: the red fox ***",
        "hyp: a   red fox den",
        "     S           I",
    ]


def test_a_long_alignment_leaves_out_what_was_right():
    pair = Transcript("u", "word " * 60 + "今天", "word " * 60 + "x")
    lines = score([pair], BASIC, "wer").worst().splitlines()
    assert lines[1:3] == ["     (21 words right)"] * 2
    assert [line.removeprefix(line[:95]) for line in lines[3:]] == ["今天", "x", "S"]
