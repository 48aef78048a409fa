"""`scenario=server` from the command line and from Python, on real models and a mock service.

These tests run on the real clock, so they assert nothing that a busy machine could change.
"""

import asyncio
import json
import os
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

import speecheval
from tests.support.cli import ROOT, read_rows
from tests.support.data import DURATIONS_S, RATE
from tests.support.mock_service import error, mock_service, stall

LENGTHS = {f"u{n}": f"{round(s * RATE)} samples" for n, s in enumerate(DURATIONS_S)}
SERVER = "scenario=server"


@pytest.fixture
def corpus(tiny_corpus):
    return ["data=manifest", f"data.path={tiny_corpus}"]


@pytest.fixture
def function(corpus):
    return ["model=function", "model._target_=tests.support.functions.lengths", *corpus]


def api(service):
    return ["model=api", f"model.url={service.url}", "model.path=mock", "model.retries=0"]


def requests_of(result):
    return read_rows(result.folder / "requests.csv")


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("tiny_parakeet", ["timestamps=true", "padding=bucket"]),
        ("tiny_parakeet", ["padding.overflow=chunk", "padding.max_seconds=2", "timestamps=true"]),
        ("tiny_parakeet", ["padding.overflow=cut", "padding.max_seconds=2"]),
        ("tiny_tdt", []),
        pytest.param("tiny_whisper", [], marks=pytest.mark.slow),
        pytest.param("tiny_wav2vec2", ["runtime=onnx"], marks=pytest.mark.slow),
    ],
)
def test_a_model_gives_its_offline_results_behind_the_queue(model, keys, corpus, request):
    path = request.getfixturevalue(model)
    kind = "whisper" if model == "tiny_whisper" else "hf"
    job = [f"model={kind}", f"model.path={path}", "device=cpu", "threads=1", *corpus, *keys]
    offline = speecheval.evaluate([*job, "warmup=0"])
    load = ["scenario.concurrency=9", "scenario.requests=14", "batch_size=3", "warmup=1"]
    served = speecheval.evaluate([*job, SERVER, *load])
    assert served.transcripts == offline.transcripts
    assert any(served.transcripts.values())
    assert (served.wer, served.row["utterances"]) == (offline.wer, 7)
    assert (served.rtf, served.row["requests"], served.row["changed_answers"]) == (None, 14, 0)
    assert max(int(row["batch_size"]) for row in requests_of(served)) == 3
    if "timestamps=true" in keys:
        served_words, offline_words = (
            [line.split()[:5] for line in (run.folder / "hyp.ctm").read_text().splitlines()]
            for run in (served, offline)
        )
        assert served_words == offline_words


def test_a_run_prints_and_stores_its_latencies(cli, function):
    assert cli(*function).status == 0
    assert "request_rate" not in read_rows()[0]
    keys = ["scenario.rate=500", "scenario.requests=49", "scenario.percentile=90"]
    outcome = cli(*function, SERVER, *keys, "scenario.latency_ms=1e7")
    assert outcome.status == 0, outcome.err
    assert "49 requests at 500 a second" in outcome.out
    assert "p95 needs 90 requests, p99 needs 459 requests" in outcome.out
    row = read_rows()[1]
    assert (row["scenario"], row["request_rate"], row["rtf"]) == ("server", "500.0", "")
    assert (row["latency_p95_ms"], row["requests_needed"]) == ("", "459")
    folder = Path("outputs/runs", row["run_id"])
    requests = read_rows(folder / "requests.csv")
    assert Counter(each["id"] for each in requests) == dict.fromkeys(LENGTHS, 7)
    for each in requests:
        assert each["pred_text"] == LENGTHS[each["id"]]
        parts_ms = float(each["wait_ms"]) + float(each["compute_ms"])
        assert parts_ms == pytest.approx(float(each["latency_ms"]), abs=1e-3)
    latencies = sorted(float(each["latency_ms"]) for each in requests)
    assert float(row["latency_p50_ms"]) == latencies[24]
    assert float(row["latency_at_percentile_ms"]) == latencies[44]
    assert "mlcommons-loadgen" in json.loads((folder / "run.json").read_text())["versions"]
    assert sorted(os.listdir()) == ["outputs"]


def test_resume_skips_only_a_run_with_the_same_load(cli, function):
    for rate in (500, 600, 500):
        assert cli(*function, SERVER, f"scenario.rate={rate}", "resume=true").status == 0
    assert [row["request_rate"] for row in read_rows()] == ["500.0", "600.0"]


def test_a_suite_shows_the_latencies_of_each_test_set(cli, function, tiny_corpus):
    test_set = {"layout": "manifest", "path": str(tiny_corpus)}
    Path("suite.yaml").write_text(json.dumps({"one": test_set, "two": test_set}))
    outcome = cli(*function[:2], "suite=suite.yaml", SERVER, "scenario.concurrency=2")
    assert outcome.status == 0, outcome.err
    assert [(row["test_set"], row["requests"]) for row in read_rows()] == [
        ("one", "7"),
        ("two", "7"),
    ]


def test_python_sends_perturbed_audio_and_a_function_cannot_spoil_it_for_the_next_request(corpus):
    def peak(waveforms):
        texts = [f"{len(each)} {abs(each).max() > 0}" for each in waveforms]
        for each in waveforms:
            each[:] = 0
        return texts

    load = [SERVER, "scenario.concurrency=2", "scenario.requests=21"]
    with speecheval.Evaluator([*corpus, *load], model=peak) as evaluator:
        result = evaluator.evaluate(perturb={"speed": 2}, store=False)
    assert (result.transcripts["u0"], result.row["changed_answers"]) == ("10400 True", 0)
    assert os.listdir() == []


def test_a_service_gets_each_utterance_once_and_as_many_at_a_time_as_asked(corpus):
    three_have_come = asyncio.Event()

    async def answer(request):
        if len(service.requests) == 3:
            three_have_come.set()
        await three_have_come.wait()
        return f"{request.samples} samples"

    with mock_service(answer) as service:
        result = speecheval.evaluate([*api(service), *corpus, SERVER, "scenario.concurrency=3"])
    assert (len(service.requests), service.most_in_flight) == (7, 3)
    assert result.transcripts == LENGTHS
    assert (result.row["failed_requests"], result.row["retries"]) == (0, 0)


def test_a_failed_request_stops_the_run_or_is_counted(cli, corpus):
    async def answer(request):
        return error(503) if request.samples == 9600 else f"{request.samples} samples"

    with mock_service(answer) as service:
        job = [*api(service), *corpus, SERVER, "scenario.rate=200", "scenario.requests=21"]
        outcome = cli(*job)
        assert outcome.status == 1
        assert "failed on u1" in outcome.err
        assert "resume=true" not in outcome.err
        result = speecheval.evaluate([*job, "on_failure=count"])
    assert result.transcripts == LENGTHS | {"u1": ""}
    assert (result.row["failed_requests"], result.row["utterances"]) == (3, 7)


def test_a_failure_that_is_not_scored_is_still_reported_with_its_reason(cli, corpus):
    async def answer(request):
        is_failing = (request.samples, request.attempt) == (9600, 1)
        return error(503, "busy") if is_failing else f"{request.samples} samples"

    with mock_service(answer) as service:
        keys = ["scenario.concurrency=1", "scenario.requests=35", "on_failure=count"]
        outcome = cli(*api(service), *corpus, SERVER, *keys)
    (requests,) = Path().rglob("requests.csv")
    (failed,) = (each for each in read_rows(requests) if each["reason"])
    assert (failed["id"], failed["status"], failed["reason"]) == ("u1", "failed", "HTTP 503: busy")
    assert "1 request failed" in outcome.err
    assert "includes 0 of these failures. The first is u1: HTTP 503: busy" in outcome.err


def test_ctrl_c_ends_a_run_that_waits_for_a_stalled_service(cli, corpus):
    async def answer(request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await stall()

    with mock_service(answer) as service:
        outcome = cli(*api(service), *corpus, SERVER, "scenario.rate=0.001")
    assert (outcome.status, len(service.requests)) == (130, 1)


@pytest.mark.parametrize("key", ["batch_size=4", "scenario.max_wait_ms=5"])
def test_a_service_takes_no_key_of_the_queue(cli, corpus, key):
    with mock_service() as service:
        outcome = cli(*api(service), *corpus, SERVER, "scenario.rate=5", "warmup=1", key)
    outcome.refused("forms its own batches", key.partition("=")[0])
    assert service.requests == []


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "either scenario.rate"),
        ("scenario.rate=fast", "scenario.rate=fast"),
        ("scenario.rate=5 repeats=2", "scenario.requests sets"),
        ("scenario.rate=5 shards=2", "cannot be combined with shards"),
        ("scenario.rate=5 scenario.requests=6", "fewer than the 7 utterances"),
        ("scenario.concurrency=8", "cannot be reached with 7 requests"),
        ("scenario.rate=1e-12", "7 requests would take over 30 days"),
    ],
)
def test_a_wrong_command_is_refused(cli, function, keys, words):
    cli(*function, SERVER, *keys.split()).refused(words)


@pytest.mark.slow
@pytest.mark.usefixtures("warm_python")
def test_a_sweeps_table_shows_latencies_in_place_of_the_rtf(cli, function, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    swept = cli("-m", *function, SERVER, "scenario.concurrency=1,2")
    assert swept.status == 0, swept.err
    assert "request p50 ms" in swept.out and "RTFx" not in swept.out
