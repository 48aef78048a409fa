"""Trials on a simulated clock, where queueing theory gives every time exactly."""

import math
from collections import Counter

import pytest

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.batching.plan import Chunk
from speecheval.evaluation.scenarios.server.trial import Load
from tests.support.load import SimulatedService, load_test, open_tester, rows_of, simulated_model

SERVERS = pytest.mark.parametrize("make_server", [simulated_model, SimulatedService])


def requests_of(report):
    return report.reported.figures.trial.requests


def send_at(server, times_s, utterances=None):
    utterances = utterances or [[Chunk(f"u{n}", 0, 1)] for n in range(len(times_s))]
    result = open_tester(server).run("load", Load(utterances, times_s, rate=1))
    return result.figures.trial.requests


@SERVERS
def test_latencies_follow_lindleys_recursion_and_their_mean_is_that_of_an_md1_queue(make_server):
    report = load_test(make_server(0.01), rate=50, requests=4000)
    free_at = 0
    for request in requests_of(report):
        free_at = max(free_at, request.due) + 0.01
        assert math.isclose(request.latency_s, free_at - request.due, abs_tol=1e-9)
    row = report.columns()
    assert row["latency_mean_ms"] == pytest.approx(10 * (1 + 0.5 / (2 * (1 - 0.5))), rel=0.05)
    assert row["wait_mean_ms"] + row["compute_mean_ms"] == pytest.approx(row["latency_mean_ms"])
    assert (row["request_rate"], row["throughput"]) == (50, pytest.approx(50, rel=0.001))
    assert (row["overloaded"], row["client_limited"], row["meets_latency"]) == (False, False, None)
    assert list(report.warnings()) == []


def test_a_stall_shows_in_every_request_that_was_due_during_it():
    stalls = []

    def seconds(size, now):
        if now > 5 and not stalls:
            stalls.append(now)
            return 2
        return 0.001

    report = load_test(simulated_model(seconds), rate=20, requests=200)
    stalled = [each for each in requests_of(report) if stalls[0] < each.due < stalls[0] + 2]
    assert len(stalled) > 20
    for request in stalled:
        assert request.wait_s >= stalls[0] + 2 - request.due
        assert request.compute_s == pytest.approx(0.001)


def test_a_batch_starts_when_it_is_full_or_its_oldest_request_has_waited_long_enough():
    server = simulated_model(1, batch_size=3, max_wait_s=0.5)
    requests = send_at(server, [0, 0.1, 0.2, 0.3, 5, 5.4, 5.6, 9])
    assert server.model.batches == [["u0", "u1", "u2"], ["u3"], ["u4", "u5"], ["u6"], ["u7"]]
    started = [0.2, 0.2, 0.2, 1.2, 5.5, 5.5, 6.5, 9.5]
    assert [each.started for each in requests] == pytest.approx(started)
    assert [each.batch_size for each in requests] == [3, 3, 3, 1, 2, 2, 1, 1]


def test_without_a_wait_a_batch_takes_the_requests_that_came_during_the_last_one():
    server = simulated_model(1, batch_size=3)
    send_at(server, [0, 0.1, 0.2, 0.3, 0.4])
    assert server.model.batches == [["u0"], ["u1", "u2", "u3"], ["u4"]]


def test_a_long_utterance_is_answered_when_its_last_chunk_is():
    long = [Chunk("long", start, 1, parts=3) for start in range(3)]
    first, second = send_at(simulated_model(1, batch_size=2), [0, 0], [long, long])
    assert [(each.wait_s, each.latency_s) for each in (first, second)] == [(0, 2), (1, 3)]
    assert first.text == second.text == "long long long"


def test_a_fixed_number_in_flight_obeys_littles_law():
    service = SimulatedService(0.1, workers=2)
    row = load_test(service, concurrency=6, requests=600).columns()
    assert (service.most_in_flight, row["concurrency"], row["requests"]) == (6, 6, 600)
    assert row["request_rate"] == row["throughput"] == pytest.approx(20)
    assert row["latency_p50_ms"] == pytest.approx(1000 * 6 / 20)


@pytest.mark.parametrize(
    ("requests", "filled", "needed"),
    [(6, [], 459), (7, [50], 459), (89, [50], 459), (90, [50, 95], 459), (459, [50, 95, 99], None)],
)
def test_a_percentile_with_too_few_requests_is_empty(requests, filled, needed, caplog):
    keys = {"concurrency": 1, "requests": requests, "latency_ms": 500}
    report = load_test(simulated_model(0.1), utterances=3, **keys)
    row = report.columns()
    assert [p for p in (50, 95, 99) if row[f"latency_p{p}_ms"] is not None] == filled
    assert row["requests_needed"] == needed
    assert row["meets_latency"] is (None if needed else True)
    assert ("p99 needs 459 requests" in " ".join(report.summary().lines)) == bool(needed)
    assert ("Set scenario.requests=459" in caplog.text) == bool(needed)


@pytest.mark.parametrize(("slow", "verdict"), [(5, True), (6, False)])
def test_the_limit_is_met_if_no_more_requests_are_late_than_the_percentile_allows(slow, verdict):
    times = iter([1] * slow + [0.1] * 100)
    keys = {"concurrency": 1, "requests": 100, "latency_ms": 500, "percentile": 95}
    row = load_test(simulated_model(lambda size, now: next(times)), **keys).columns()
    assert row["meets_latency"] is verdict
    assert row["latency_at_percentile_ms"] == pytest.approx(100 if verdict else 1000)


def test_a_service_cannot_meet_the_limit_by_failing_fast():
    def answer(chunk, in_flight):
        return Hypothesis("", failure="503", retries=2) if chunk.id == "u0" else Hypothesis("a")

    keys = {"rate": 10, "requests": 100, "latency_ms": 500, "percentile": 95}
    report = load_test(SimulatedService(0.001, answer=answer), **keys)
    row = report.columns()
    assert (row["meets_latency"], row["failed_requests"], row["retries"]) == (False, 10, 20)
    assert (row["latency_p50_ms"], row["latency_p95_ms"]) == (pytest.approx(1), None)
    assert row["throughput"] == pytest.approx(9, rel=0.01)
    failed = [each for each in rows_of(report, "requests.csv") if each["status"] == "failed"]
    assert {(each["id"], each["latency_ms"]) for each in failed} == {("u0", "")}


def test_each_utterance_is_sent_equally_often_and_scored_once():
    report = load_test(simulated_model(0.01), rate=10, requests=35)
    rows = rows_of(report, "requests.csv")
    assert set(Counter(row["id"] for row in rows).values()) == {3, 4}
    scored = sorted(row["id"] for row in rows if row["scored"] == "true")
    assert scored == sorted(report.scored) == [f"u{n}" for n in range(10)]


def test_the_scored_answers_are_bad_as_often_as_all_answers():
    """The queue takes a while to build up, so each utterance's first answer is good."""

    def answer(chunk, in_flight):
        return Hypothesis("bad" if in_flight > 100 else "good")

    report = load_test(SimulatedService(0.01, answer=answer), 200, rate=125, requests=1000)
    texts = [each.text for each in requests_of(report)]
    assert set(texts[:200]) == {"good"}
    share = texts.count("bad") / 1000
    assert 0.3 < share < 0.7
    scored = [each.text for each in report.scored.values()]
    assert scored.count("bad") / 200 == pytest.approx(share, abs=0.1)
    assert report.columns()["changed_answers"] > 200
    assert any("differed from the answer that was scored" in each for each in report.warnings())


def test_answers_that_were_requested_after_an_overload_are_counted():
    report = load_test(SimulatedService(0.01), 200, rate=1000, max_pending=10)
    afterwards = report.columns()["answers_without_load"]
    assert afterwards == 200 - len(report.reported.answers) > 100
    assert any(f"{afterwards} utterances had no answer" in each for each in report.warnings())
    assert load_test(SimulatedService(0.01), 200, rate=10).columns()["answers_without_load"] == 0


@SERVERS
def test_a_growing_queue_fails_a_limit_that_a_short_burst_stays_within(make_server):
    report = load_test(make_server(0.01), rate=150, requests=459, latency_ms=10_000)
    row = report.columns()
    assert row["latency_p99_ms"] < 10_000
    assert (row["overloaded"], row["meets_latency"]) == (True, False)
    assert "its queue grew throughout" in next(report.warnings())


@SERVERS
def test_an_overloaded_trial_ends_early_and_every_utterance_is_still_scored(make_server):
    report = load_test(make_server(0.1), 300, rate=100, requests=2000, max_pending=50)
    row = report.columns()
    assert 50 < row["requests"] < 70
    assert (row["overloaded"], row["latency_p50_ms"], row["latency_mean_ms"]) == (True, None, None)
    assert {name: each.text for name, each in report.scored.items()} == {
        f"u{n}": f"u{n}" for n in range(300)
    }
    trials = [(each["purpose"], each["ended_early"]) for each in rows_of(report, "trials.csv")]
    assert trials == [("load", "true"), ("remainder", "false")]
    overloaded, afterwards = report.warnings()
    assert f"ended after {row['requests']} of its 2,000 requests" in overloaded
    assert "transcribed afterwards without load" in afterwards


def test_a_slow_service_with_room_to_spare_is_not_called_overloaded():
    service = SimulatedService(8, workers=5000)
    report = load_test(service, rate=200, requests=2000, latency_ms=10_000)
    row = report.columns()
    assert (row["overloaded"], row["client_limited"], row["meets_latency"]) == (False, True, None)
    assert "Raise scenario.max_pending" in next(report.warnings())


@pytest.mark.parametrize(("service_s", "verdict"), [(0.001, None), (0.2, False)])
def test_a_slow_client_is_named_and_the_service_is_blamed_only_for_its_own_time(service_s, verdict):
    service = SimulatedService(service_s, workers=100, send_s=0.04)
    report = load_test(service, rate=15, requests=459, latency_ms=100)
    row = report.columns()
    assert row["latency_p99_ms"] > 100
    assert (row["client_limited"], row["meets_latency"]) == (True, verdict)
    assert "own client was the bottleneck" in next(report.warnings())
