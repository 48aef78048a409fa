import pytest

from speecheval.compare.comparison import Change
from speecheval.compare.gates import verdict
from speecheval.compare.speedup import Speedup
from speecheval.compare.wording import marked, unit_pairs
from speecheval.results.run import Run
from tests.support.runs import (
    PLENTY,
    REFERENCES,
    WORDS,
    compare_runs,
    make_large,
    make_run,
    save_run,
    with_errors,
)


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
    old, new = make_run(with_errors(24, 8)), make_run(with_errors(24, 9))
    found = compare_runs(old, new, 0.002)
    assert new.row["wer_low"] < old.row["wer"] < new.row["wer"] < old.row["wer_high"]
    assert found.wer_diff == 24 / 400
    assert (found.verdict, found.changed, found.drawn_by) == ("worse", 24, "utterance")
    assert found.p_value < 0.05
    back = compare_runs(new, old, 0.002)
    assert (back.verdict, back.wer_diff) == ("within", -24 / 400)


def test_speakers_are_resampled_whole_where_there_are_enough():
    speakers = [f"s{index // 2}" for index in range(40)]
    runs = [make_run(hyps, speakers=speakers) for hyps in (REFERENCES, with_errors(4))]
    assert compare_runs(*runs, 0.002).drawn_by == "speaker"


def test_changes_are_those_after_normalising_worst_first():
    hyps = [WORDS.upper(), "one", WORDS.replace("two", "to"), *REFERENCES[3:]]
    found = compare_runs(
        make_run([*REFERENCES[:2], WORDS.replace("two", "too"), *REFERENCES[3:]]), make_run(hyps)
    )
    assert [(change.id, change.errors_diff) for change in found.changes] == [("u1", 9), ("u2", 0)]
    assert (found.changed, found.changed_normalized) == (3, 2)


@pytest.mark.parametrize("references", [[None, None], ["", ""], ["a b"]])
def test_there_is_no_verdict_without_evidence(references):
    runs = [make_run([text] * len(references), references) for text in ("a", "b")]
    found = compare_runs(*runs, 0.002)
    assert (found.verdict, found.wer_diff_low) == ("inconclusive", None)
    assert found.changed == len(references)


def test_the_spread_of_a_speed_up_is_the_extremes_over_passes():
    old, new = make_run(passes=(1, 0.9, 1.2)), make_run(rtfx=20, passes=(0.8, 1, 1.5))
    found = compare_runs(old, new, 0.002)
    assert (found.speedup, found.speedup_over) == (2, "passes")
    assert (found.speedup_low, found.speedup_high) == pytest.approx((2 * 0.9 / 1.5, 2 * 1.2 / 0.8))


def test_runs_in_different_numbers_of_shards_are_compared_by_throughput():
    whole = make_run(rtfx=10, shards=1, wall_rtfx=9.0)
    halves = make_run(rtfx=6, shards=2, wall_rtfx=11.7)
    found = compare_runs(whole, halves, 0.002)
    assert (found.speedup, found.speedup_low) == (pytest.approx(1.3), None)


def test_one_pass_over_other_batches_has_no_spread():
    old, new = save_run(), save_run(rtfx=20)
    assert compare_runs(old, new, 0).speedup_over == "batches"
    file = new.folder / "batches.csv"
    header, *batches = file.read_text().splitlines(keepends=True)
    file.write_text("".join([header, *reversed(batches)]))
    assert compare_runs(old, Run.open(new.folder), 0).speedup_low is None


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
    assert compare_runs(make_run(**gpu), make_run(**gpu | other), 0).same_machine == same


@pytest.mark.parametrize(
    ("old", "new", "metric", "expected"),
    [
        ("a b c d e f g", "a b c x e f g", "wer", "... b c [d -> x] e f ..."),
        ("a b c d", "a c d e", "wer", "a [b -> *] c d [* -> e]"),
        ("", "a", "wer", "[* -> a]"),
        ("a", "", "wer", "[a -> *]"),
        ("今日は晴れです", "今日は腫れです", "cer", "... 日 は [晴 -> 腫] れ で ..."),
        ("我用 python", "我要 pie", "mer", "我 [用 -> 要] [python -> pie]"),
    ],
)
def test_differences_are_marked_in_the_metrics_units(old, new, metric, expected):
    change = Change("u", None, old, new, None, None, old, new)
    assert marked(unit_pairs(change, metric)) == expected


def test_no_difference_in_two_utterances_is_inconclusive_and_the_words_needed_settle_it():
    found = compare_runs(*(make_run(REFERENCES[:2], REFERENCES[:2]) for _ in "ab"))
    assert (found.verdict, found.passed, found.wer_diff) == ("inconclusive", False, 0)
    for share, expected in ((1, "within"), (0.9, "inconclusive")):
        texts = [WORDS] * round(share * found.words_needed / 10)
        assert compare_runs(*(make_run(texts, texts) for _ in "ab")).verdict == expected


def test_a_candidate_is_better_only_beyond_its_interval():
    best = make_large()
    assert [compare_runs(make_large(n), best).better for n in (0, 3, 60)] == [False, False, True]


def test_japanese_is_judged_by_its_characters_while_wer_stays_at_100_per_cent():
    text = "今日はとても良い天気になりました"
    old, new = (make_run(["ア" * wrong + text[wrong:]] * 40, [text] * 40) for wrong in (3, 5))
    found = compare_runs(old, new)
    assert (found.metric, found.verdict, found.baseline_wer, found.wer_diff) == (
        "cer",
        "worse",
        1,
        0,
    )
    assert (found.baseline_error, found.error_diff) == (3 / 16, 2 / 16)
    assert found.error_diff_low < 2 / 16 < found.error_diff_high
    assert compare_runs(old, new, metric="wer").error_diff == 0


def test_utterances_are_paired_by_id():
    texts, ids = ["a b", "c d e", "f"], ["x", "y", "z"]
    old = make_run(texts, texts, ids=ids)
    new = make_run(["g", "c d e", "a b"], texts[::-1], ids=ids[::-1])
    assert [(each.id, each.errors_diff) for each in compare_runs(old, new).changes] == [("z", 1)]


@pytest.mark.parametrize("labelled", [0, 3])
def test_disagreement_stands_in_where_references_are_lacking(labelled):
    references = [WORDS] * labelled + [None] * (1000 - labelled)
    old, new = (make_run(with_errors(n, 1, PLENTY)[::-1], references) for n in (0, 50))
    found = compare_runs(old, new)
    assert (found.verdict, found.passed, found.unlabelled) == (
        "inconclusive",
        False,
        1000 - labelled,
    )
    assert found.disagreement_low < found.disagreement == 0.005 < found.disagreement_high < 0.01
    limits = (0.01, 0.0051, 0)
    assert [compare_runs(old, new, max_disagreement=n).passed for n in limits] == [
        True,
        False,
        False,
    ]
    assert compare_runs(old, old, max_disagreement=0).passed


def test_each_gate_can_fail_alone():
    old, new, busy = (
        make_large(100),
        make_large(100, rtfx=20),
        make_large(100, rtfx=90, contention=0.4),
    )
    assert compare_runs(old, new, max_error=0.01, min_speedup=2, max_disagreement=0.01).passed
    for gate in ({"max_error": 0.009}, {"min_speedup": 2.1}, {"max_disagreement": 0.0001}):
        found = compare_runs(old, new, **gate)
        assert (found.verdict, found.passed, found.failed_gates) == ("within", False, [*gate])
    assert compare_runs(old, busy, min_speedup=2).failed_gates == ["min_speedup"]

    def retimed(*runs):
        return Speedup(2.2, 1.9, 2.5, "turns")

    assert [compare_runs(old, busy, retime=retimed, min_speedup=n).passed for n in (1.9, 2)] == [
        True,
        False,
    ]


def test_a_few_missing_references_do_not_let_disagreement_switch_the_margin_off():
    references = [*REFERENCES[1:], None]
    old, new = (make_run(with_errors(n), references) for n in (0, 4))
    assert compare_runs(old, new, max_disagreement=0.5).failed_gates == ["margin"]
