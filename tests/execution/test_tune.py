"""`tune`: its search and its error rates in simulation, and then on a small model."""

import json

import pytest

import speecheval
from speecheval.config.arguments import parse_arguments
from speecheval.execution.tune.request import Request
from speecheval.execution.tune.search import Setting
from tests.support.tuning import BASELINE, MARGIN, UTTERANCES, Simulated, share_named, twenty


def test_only_those_still_ahead_are_timed_further_or_checked():
    trials = Simulated(
        {"broken": (5, 0.02), "good": (3, 0), "slow": (1.5, 0)}, churn=0.001, noise=0
    )
    search = trials.search()
    assert search.run().setting == Setting(("good",), 4)
    assert [each.batch_size for each in trials.races if each.arithmetic == ("slow",)] == [1]
    screened = search.referee.screened
    assert [(each.arithmetic[0], size) for each, size in trials.samples] == [
        ("broken", screened), ("good", screened), ("good", UTTERANCES),
    ]  # fmt: skip
    outcomes = {str(setting): each.status for setting, each in search.standings.items()}
    assert outcomes["broken batch_size=1"] == outcomes["broken batch_size=4"] == "worse"
    assert outcomes["good batch_size=16"] == outcomes["slow batch_size=4"] == "slower"


def test_a_wide_margin_is_settled_on_a_part_of_the_corpus():
    trials = Simulated({"good": (3, 0)})
    judged = trials.search(margin=0.01).run().judgement
    assert judged.verdict == "within"
    assert judged.utterances < UTTERANCES / 3


def test_a_limit_rules_out_one_setting_and_a_refusal_all_of_its_kind():
    refused = {Setting(("absent",)): "unsupported", Setting(("good",), 4): "over_limit"}
    trials = Simulated({"absent": (9, 0), "good": (3, 0)}, churn=0, noise=0, refused=refused)
    assert trials.search().run().setting == Setting(("good",), 1)
    assert sum(each.arithmetic == ("absent",) for each in trials.races) == 1


def test_the_baseline_wins_where_nothing_faster_passes():
    assert Simulated({"bad": (3, 0.004), "slow": (0.5, 0)}).search().run().setting == BASELINE


@pytest.mark.slow
def test_twenty_candidates_just_beyond_the_margin_seldom_pass():
    truths = twenty([1.05 * MARGIN] * 20)
    assert share_named(truths, truths, 40, churn=0.002) <= 0.05


@pytest.mark.parametrize("faster", [0, 5])
def test_the_fastest_that_loses_nothing_is_found(faster):
    truths = twenty([0.01] * faster + [0] + [0.004] * (19 - faster))
    assert share_named(truths, [f"c{faster}"], 40) >= 0.8


def test_typed_values_narrow_the_search():
    words = ["runtime=onnx,openvino", "precision=int8", "batch_size=2,8", "calibration=a,b"]
    request = Request.of(parse_arguments(words))
    assert request.baseline().words == ["runtime=onnx", "batch_size=1"]
    assert [len(each) for each in request.arithmetics()] == [3, 2, 4, 3, 3, 2]
    settings = request.settings(("x",), cores=4, gpus=0)
    assert [(s.shards, s.batch_size) for s in settings] == [
        (n, b) for n in (1, 2, 4) for b in (2, 8)
    ]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("batch_size=1,many", "batch_size=many"), ("runtime=onxx", "Did you mean onnx"),
        ("margin=much", "must be a fraction"), ("budget_s=0", "budget_s=0"),
        ("suite=librispeech", "Leave out suite"), ("-m", "does not sweep"),
    ],
)  # fmt: skip
def test_a_wrong_request_is_refused_before_anything_runs(cli, word, message):
    cli("tune", word).refused(message)


@pytest.mark.slow
def test_a_search_stops_at_its_budget_resumes_and_names_a_command_that_runs(cli, tiny):
    words = [
        "tune",
        *tiny,
        "runtime=onnx",
        "precision=fp32,tf32",
        "batch_size=1,7",
        "shards=1",
        "margin=100%",
    ]
    cut = cli(*words, "budget_s=0.1")
    assert (cut.status, "resume=true goes on" in cut.out) == (1, True)
    first = cli(*words, "format=json")
    found = json.loads(first.out)
    assert (first.status, found["verdict"], found["speedup"] >= 0.5) == (0, "within", True)
    assert sorted(c["status"] for c in found["candidates"]) == ["chosen", "slower", "unsupported"]
    stored = {each.run_id for each in speecheval.load_results("outputs")}
    assert stored == {run for each in found["candidates"] for run in each["runs"]} != set()
    again = cli(*words, "resume=true")
    assert "Timing" not in again.err
    assert f"Use        speecheval {' '.join(found['overrides'])}" in again.out
    assert len(speecheval.load_results("outputs")) == len(stored)
    assert cli(*found["overrides"]).status == 0
    limited = cli(*words, "resume=true", "max_latency_ms=0.001")
    assert (limited.status, "meets the limits" in limited.out) == (1, True)
