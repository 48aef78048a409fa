import pytest

from speecheval.report.comparison import Change, compare, verdict
from speecheval.report.wording import marked, word_pairs
from tests.support.runs import REFERENCES, WORDS, save_run, with_errors


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-0.1, 0.002, "within"),
        (0.001, 0.0021, "inconclusive"),
        (0.002, 0.1, "inconclusive"),
        (0.0021, 0.1, "worse"),
        (None, None, "inconclusive"),
    ],
)
def test_the_verdict_at_the_margins_edges(low, high, expected):
    assert verdict(low, high, 0.002) == expected


def test_pairing_finds_what_two_overlapping_intervals_hide():
    old, new = save_run(with_errors(20, 8)), save_run(with_errors(20, 9))
    found = compare(old, new, 0.002)
    assert new.row["wer_low"] < old.row["wer"] < new.row["wer"] < old.row["wer_high"]
    assert found.wer_diff == 20 / 400
    assert (found.verdict, found.changed, found.drawn_by) == ("worse", 20, "utterance")
    assert found.p_value < 0.01
    back = compare(new, old, 0.002)
    assert (back.verdict, back.wer_diff) == ("within", -20 / 400)


def test_speakers_are_drawn_whole_where_there_are_enough():
    speakers = [f"s{index // 2}" for index in range(40)]
    runs = [save_run(hyps, speakers=speakers) for hyps in (REFERENCES, with_errors(4))]
    assert compare(*runs, 0.002).drawn_by == "speaker"


def test_changes_come_worst_first_and_include_those_that_cost_nothing():
    hyps = [WORDS.upper(), "one", *REFERENCES[2:]]
    changes = compare(save_run(), save_run(hyps), 0.002).changes
    assert [(change.id, change.errors_diff) for change in changes] == [("u1", 9), ("u0", 0)]


@pytest.mark.parametrize("references", [[None, None], ["", ""], ["a b"]])
def test_there_is_no_verdict_without_evidence(references):
    runs = [save_run([text] * len(references), references) for text in ("a", "b")]
    found = compare(*runs, 0.002)
    assert (found.verdict, found.wer_diff_low) == ("inconclusive", None)
    assert found.changed == len(references)


def test_the_spread_of_a_speed_up_is_the_extremes_over_passes():
    old, new = save_run(passes=(1, 0.9, 1.2)), save_run(rtfx=20, passes=(0.8, 1, 1.5))
    found = compare(old, new, 0.002)
    assert (found.speedup, found.speedup_over) == (2, "passes")
    assert (found.speedup_low, found.speedup_high) == pytest.approx((2 * 0.9 / 1.5, 2 * 1.2 / 0.8))


def test_one_pass_over_other_batches_has_no_spread():
    old, new = save_run(), save_run(rtfx=20)
    assert compare(old, new, 0).speedup_over == "batches"
    file = new.folder / "batches.csv"
    header, *batches = file.read_text().splitlines(keepends=True)
    file.write_text("".join([header, *reversed(batches)]))
    assert compare(old, new, 0).speedup_low is None


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ({"device": "cpu", "device_name": "Chip"}, True),
        ({"device_name": "H100"}, False),
        ({"machine": {"host": "node7"}}, False),
        ({"machine": {"cpu": "Another chip"}}, False),
    ],
)
def test_what_counts_as_the_same_machine(other, same):
    gpu = {"device": "cuda:0", "device_name": "A100"}
    assert compare(save_run(**gpu), save_run(**gpu | other), 0).same_machine == same


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a b c d e f g", "a b c x e f g", "... b c [d -> x] e f ..."),
        ("A B C D", "a c d e", "a [B -> *] c d [* -> e]"),
        ("A b", "a b", "[A -> a] b"),
        ("", "a", "[* -> a]"),
        ("a", "", "[a -> *]"),
    ],
)
def test_word_differences(old, new, expected):
    assert marked(word_pairs(Change("u", None, old, new, None))) == expected
