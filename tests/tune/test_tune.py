"""`tune`: its search and its error rates in simulation, and then on a small model."""

import json
from itertools import pairwise
from math import inf
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import speecheval
from speecheval.config.arguments import parse_arguments
from speecheval.corpus.sampling import draw_sample
from speecheval.corpus.utterance import Utterance
from speecheval.errors import SpeechevalError
from speecheval.execution import workers
from speecheval.execution.child import Failure
from speecheval.scoring.sequential import Referee
from speecheval.tune import trials as trials_module
from speecheval.tune.request import Request
from speecheval.tune.search import OutOfTimeError, RuledOutError, Search, Setting
from speecheval.tune.timing import Stopwatch
from speecheval.tune.trials import RealTrials
from tests.support.data import DURATIONS_S, write_corpus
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
    assert outcomes["broken batch_size=1"] == outcomes["broken batch_size=4"] == "screened"
    assert outcomes["good batch_size=16"] == outcomes["slow batch_size=4"] == "slower"


def test_a_wide_margin_is_settled_on_a_part_of_the_corpus():
    trials = Simulated({"good": (3, 0)})
    judged = trials.search(margin=0.01).run().judgement
    assert judged.verdict == "within"
    assert judged.utterances < UTTERANCES / 3


@pytest.mark.parametrize("margin", [0.004, 0.01])
def test_looks_that_settle_nothing_cost_at_most_a_third_of_the_next(margin):
    trials = Simulated({"lucky": (3, margin)})
    referee = Referee(margin, 5, UTTERANCES, 1)

    def sample(utterances):
        drawn = trials.sample(Setting(("lucky",)), utterances)
        return drawn | {n: drawn[n]._replace(added=0) for n in range(referee.screened)}

    referee.judge(sample)
    _, *looks = (size for _, size in trials.samples)
    assert looks[-1] == UTTERANCES
    assert all(3 * early <= late for early, late in pairwise(looks))


def test_the_difference_is_over_the_utterances_that_are_counted():
    trials = Simulated({"good": (3, 0)}, churn=0.001)
    search = trials.search()
    judged, counted = search.run().judgement, trials.added["good"][search.referee.screened :]
    assert judged.utterances == len(counted)
    assert judged.difference == sum(u.added for u in counted) / sum(u.length for u in counted)


def test_one_that_gains_more_from_a_batch_than_the_leader_is_found():
    class Batching(Simulated):
        def speed(self, setting):
            gain = {"first": 1.6, "second": 2}.get(setting.arithmetic[0], 1)
            return super().speed(setting) * gain ** (setting.batch_size == 4)

    trials = Batching({"first": (2, 0), "second": (1.9, 0), "slow": (1.2, 0)}, churn=0, noise=0)
    assert trials.search().run().setting == Setting(("second",), 4)
    assert [each.batch_size for each in trials.races if each.arithmetic == ("slow",)] == [1]


def test_seventeen_candidates_can_pass_and_later_ones_are_not_run_in_vain():
    referee, asked = Referee(0.01, 5, UTTERANCES, 21), []
    trials = Simulated({"good": (3, 0)}, churn=0)

    def sample(utterances):
        asked.append(utterances)
        return trials.sample(Setting(("good",)), utterances)

    assert [referee.judge(sample).verdict for _ in range(17)] == ["within"] * 17
    asked.clear()
    assert (referee.judge(sample).verdict, asked) == ("unjudged", [referee.screened])


def test_a_candidate_that_fails_before_its_first_look_spends_no_risk():
    referee, trials = Referee(0.01, 5, UTTERANCES, 1), Simulated({"good": (3, 0)}, churn=0)

    def fragile(utterances):
        if utterances > referee.screened:
            raise RuledOutError("over_limit", "too large")
        return trials.sample(Setting(("good",)), utterances)

    with pytest.raises(RuledOutError):
        referee.judge(fragile)
    assert referee.judge(lambda n: trials.sample(Setting(("good",)), n)).verdict == "within"


@pytest.fixture
def real_trials(tiny, monkeypatch, tmp_path):
    """Make trials whose runs happen in this process, and which time nothing."""
    monkeypatch.setattr(trials_module, "run_in_child", lambda run, job, timeout_s: run(job))

    def make(*words, peaks_mb=()):
        request, names = Request.of(parse_arguments([*tiny, *words])), range(len(DURATIONS_S))
        survey = SimpleNamespace(
            durations_s=dict.fromkeys(names, 1), utterances=len(names), metric="wer"
        )
        stopwatch = SimpleNamespace(close=lambda: None, peak_memory_mb=Mock(side_effect=peaks_mb))
        return RealTrials(request, survey, request.baseline(), stopwatch, tmp_path / "notes", inf)

    return make


def test_a_baseline_whose_run_fails_ends_the_search(real_trials, monkeypatch):
    failure = Failure("failed", "It crashed.", "", "error")
    monkeypatch.setattr(trials_module, "run_in_child", lambda *arguments: failure)
    search = Search(Setting(("runtime=torch",)), [], real_trials(), Referee(MARGIN, 5, 7, 1))
    with pytest.raises(SpeechevalError, match=r"The baseline, .* did not run: It crashed"):
        search.run()


def test_the_baseline_is_held_to_the_memory_limit_after_it_has_served_another(real_trials):
    trials = real_trials("max_memory_mb=1e6", peaks_mb=[1, 2e6])
    trials.sample(Setting(("runtime=torch",), 2), 2)
    with pytest.raises(RuledOutError, match="2,000,000 MB"):
        trials.sample(Setting(("runtime=torch",)), 2)


def test_a_race_that_the_budget_cuts_stops_its_workers(tiny, monkeypatch):
    stopped = []

    def busy(run, job, stop, **options):
        stopped.append(stop.wait(20))

    monkeypatch.setattr(workers, "run_in_child", busy)
    request, setting = Request.of(parse_arguments(tiny)), Setting(("runtime=torch",))
    stopwatch = Stopwatch(request, {"u0": 1.0}, set(), inf)
    monkeypatch.setattr(stopwatch, "_receive", Mock(side_effect=[[None], OutOfTimeError]))
    with pytest.raises(OutOfTimeError):
        stopwatch.race(setting, setting)
    stopwatch.close()
    assert stopped == [True]


def test_a_limit_rules_out_one_setting_and_a_refusal_all_of_its_kind():
    refused = {Setting(("absent",)): "unsupported", Setting(("good",), 4): "over_limit"}
    trials = Simulated({"absent": (9, 0), "good": (3, 0)}, churn=0, noise=0, refused=refused)
    assert trials.search().run().setting == Setting(("good",), 1)
    assert sum(each.arithmetic == ("absent",) for each in trials.races) == 1


def test_the_baseline_wins_where_nothing_faster_passes():
    assert Simulated({"bad": (3, 0.004), "slow": (0.5, 0)}).search().run().setting == BASELINE


def test_a_winner_by_luck_yields_to_the_baseline():
    trials = Simulated({"lucky": (0.7, 0)}, churn=0)
    trials.race = lambda challenger, leader: 1.1
    assert trials.search().run().setting == BASELINE


@pytest.mark.parametrize(
    ("error", "winner", "finished"),
    [(RuledOutError("failed", "crashed"), 1, True), (OutOfTimeError(), 4, False)],
)
def test_a_last_race_that_does_not_end_gives_no_speed_up(error, winner, finished):
    class Cut(Simulated):
        def confirm(self, setting):
            if setting.batch_size == 4:
                raise error
            return super().confirm(setting)

    search = Cut({"good": (3, 0)}, churn=0, noise=0).search(margin=0.01)
    found = search.run()
    assert (found.setting, search.finished) == (Setting(("good",), winner), finished)
    assert (found.speed is None) is not finished


def test_a_leader_that_fails_in_a_race_is_the_one_to_go():
    class Fragile(Simulated):
        def race(self, challenger, leader):
            if leader == Setting(("good",), 4):
                raise RuledOutError("failed", "out of memory", leader)
            return super().race(challenger, leader)

    search = Fragile({"good": (3, 0)}, churn=0, noise=0).search()
    assert search.run().setting == Setting(("good",), 1)
    assert search.standings[Setting(("good",), 4)].status == "failed"


def test_its_samples_give_speakers_their_share_of_the_corpus():
    speakers = ["main"] * 600 + [f"s{n}" for n in range(400)]
    corpus = [Utterance(str(n), Path("a.wav"), speaker=s) for n, s in enumerate(speakers)]
    small, large = (draw_sample(corpus, size, 0, by_speaker=False) for size in (100, 200))
    assert 45 < sum(each.speaker == "main" for each in small) < 75
    assert {each.id for each in small} < {each.id for each in large}


def test_shards_that_do_not_fit_are_refused(cli, tiny):
    cli("tune", *tiny, "runtime=torch", "precision=fp32", "shards=999").refused("needs 999 cores")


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
def test_a_search_stops_at_its_budget_resumes_and_names_a_command_that_runs(cli, tiny, tmp_path):
    """The corpus is large enough for a verdict, so that either batch size can win."""
    words = [
        "tune",
        *(word for word in tiny if not word.startswith("data.path")),
        "runtime=onnx",
        "precision=fp32,tf32",
        "batch_size=1,7",
        "shards=1",
        f"data.path={write_corpus(tmp_path / 'corpus', DURATIONS_S * 2)}",
        "margin=100%",
    ]
    cut = cli(*words, "budget_s=0.1")
    assert (cut.status, "resume=true goes on" in cut.out) == (1, True)
    first = cli(*words, "format=json")
    found = json.loads(first.out)
    assert (first.status, found["verdict"], found["speedup"] >= 1) == (0, "within", True)
    assert sorted(c["status"] for c in found["candidates"]) == ["chosen", "slower", "unsupported"]
    stored = {each.run_id for each in speecheval.load_results("outputs")}
    assert stored == {run for each in found["candidates"] for run in each["runs"]} != set()
    again = cli(*words, "resume=true")
    assert "Timing" not in again.err
    assert f"Use        speecheval {' '.join(found['overrides'])}" in again.out
    assert len(speecheval.load_results("outputs")) == len(stored)
    assert cli(*found["overrides"]).status == 0
    for limit in ("max_latency_ms=0.001", "max_memory_mb=1"):
        limited = cli(*words, "resume=true", limit)
        assert (limited.status, "meets the limits" in limited.out) == (1, True)
