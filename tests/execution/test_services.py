"""Whole runs of a service or a function that fails: the WER, the counts, the marks and resuming."""

import asyncio
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web

import speecheval
from speecheval.compare import retime
from speecheval.results.caveats import FAILED_REQUESTS
from tests.support.cli import read_rows
from tests.support.data import DURATIONS_S, RATE, babble
from tests.support.mock_service import drop, error, mock_service, stall
from tests.support.workers import start_job_in_this_process

KEY = "sk-Zq81vXw3Tn05LmRb72"
# The references of `tiny_corpus`, which has 23 words. The utterances are told apart by length.
TEXTS = [" ".join(["a", "the", "set", "is", "on"][: 2 + number % 4]) for number in range(7)]
NUMBERS = {round(seconds * RATE): number for number, seconds in enumerate(DURATIONS_S)}

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def data(tiny_corpus):
    return ["data=manifest", f"data.path={tiny_corpus}"]


def api(service):
    return ["model=api", f"model.url={service.url}", "model.path=tiny"]


async def perfect(request):
    return TEXTS[NUMBERS[request.samples]]


def sent(service):
    """Return how often each utterance was sent, by its number."""
    return Counter(NUMBERS[request.samples] for request in service.requests)


def stored_text():
    files = [file for file in Path().rglob("*") if file.is_file()]
    return "".join(file.read_text(errors="ignore") for file in files)


def failing_on(numbers):
    async def answer(request):
        return error(503) if NUMBERS[request.samples] in numbers else await perfect(request)

    return answer


def test_one_command_survives_every_fault_and_stores_no_key(cli, data, monkeypatch):
    monkeypatch.setenv("SERVICE", KEY)  # Its name does not suggest a secret.

    async def answer(request):
        match NUMBERS[request.samples], request.attempt:
            case 0, 0:
                return error(429, headers={"Retry-After": "0.1"})
            case 1, 0 | 1:
                return error(503)
            case 2, 0:
                await stall()
            case 3, 0:
                return drop(request)
            case 4, 0:
                return web.Response(text='{"text": "a th')
            case 6, _:
                return error(500, f"Bad header: {request.http.headers['Authorization']}")
        return await perfect(request)

    with mock_service(answer) as service:
        keys = [
            "model.api_key_env=SERVICE",
            "model.timeout_s=2",
            "on_failure=count",
            "batch_size=3",
        ]
        done = cli(*api(service), *data, *keys)
    assert done.status == 0, done.err
    (row,) = read_rows()
    # A busy machine may add timeouts to the 10 retries that the faults cause.
    assert int(row["retries"]) == len(service.requests) - 7 >= 10
    assert (row["runtime"], row["utterances"], row["failed_requests"]) == ("api", "7", "1")
    assert float(row["wer"]) == pytest.approx(4 / 23)
    assert "1 request failed" in done.out and "u6: HTTP 500" in done.err
    (failures,) = Path().rglob("failures.jsonl")
    reason = "HTTP 500: Bad header: Bearer ***"
    expected = {"id": "u6", "start_s": 0, "end_s": 1.1, "retries": 4, "reason": reason}
    assert json.loads(failures.read_text()) == expected
    assert KEY[3:] not in done.out + done.err + stored_text()


@pytest.mark.parametrize(("keys", "requests"), [([], 7), (["warmup=3"], 10), (["repeats=2"], 14)])
def test_audio_is_sent_again_only_when_the_user_asks(data, keys, requests):
    with mock_service(perfect) as service:
        result = speecheval.evaluate([*api(service), *data, *keys])
    assert len(service.requests) == requests
    assert (result.row["wer"], result.row["failed_requests"], result.row["retries"]) == (0, 0, 0)


def test_batch_size_requests_are_in_flight_and_a_slow_one_holds_up_no_other(data):
    async def answer(request):
        if request is service.requests[0]:
            while len(service.requests) < 7:
                await asyncio.sleep(0.01)
        while service.most_in_flight < 3:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        return await perfect(request)

    with mock_service(answer) as service:
        result = speecheval.evaluate([*api(service), *data, "batch_size=3"])
    assert (result.row["wer"], service.most_in_flight) == (0, 3)
    # The RTF counts the elapsed time once, while `infer` has each request's whole time.
    elapsed_s = result.row["rtf"] * result.row["audio_s"]
    assert result.row["infer_max_ms"] / 1000 <= elapsed_s + 1e-3 <= result.row["wall_s"] + 2e-3
    assert result.row["infer_s"] > elapsed_s and result.row["infer_p50_ms"] >= 50


@pytest.mark.parametrize("change", ["model.retries=1", "on_failure=count"])
def test_a_failed_run_is_resumed_without_sending_any_answered_audio_again(cli, data, change):
    broken = {0}

    async def answer(request):
        if NUMBERS[request.samples] in broken:
            return error(503)
        await asyncio.sleep(0.1)  # These requests are still in flight when the other one fails.
        return await perfect(request)

    with mock_service(answer) as service:
        command = [*api(service), *data, "batch_size=3", "resume=true", "model.retries=0"]
        stopped = cli(*command)
        assert stopped.status == 1 and "failed on u0: HTTP 503" in stopped.err
        assert "resume=true" in stopped.err
        broken.clear()
        assert cli(*command, change).status == 0
        assert cli(*command, change).status == 0
    assert sent(service) == Counter([0, *range(7)])
    assert [(row["status"], row["wer"]) for row in read_rows()][1:] == [("ok", "0.0")]


def test_resume_takes_counted_failures_only_into_a_run_that_counts_them(cli, data):
    broken = {5}

    async def answer(request):
        if len(service.requests) == 4:
            return error(401)
        return await failing_on(broken)(request)

    with mock_service(answer) as service:
        command = [*api(service), *data, "resume=true", "model.retries=0"]
        assert cli(*command, "on_failure=count").status == 1  # u5, the longest, is sent first.
        assert "failed on u5" in cli(*command).err
        assert cli(*command, "on_failure=count").status == 0
        assert "Already done" in cli(*command, "on_failure=count").err
        assert sent(service).total() == 10
        broken.clear()
        assert cli(*command).status == 0
    assert [row["failed_requests"] for row in read_rows()] == ["", "", "1", "0"]


def test_a_wrong_key_stops_the_run_at_its_first_request(cli, data, monkeypatch):
    monkeypatch.setenv("SERVICE", KEY)

    async def answer(request):
        return error(401, f"Incorrect API key provided: {KEY}")

    with mock_service(answer) as service:
        done = cli(*api(service), *data, "model.api_key_env=SERVICE", "on_failure=count")
    assert (done.status, len(service.requests)) == (1, 1)
    assert "HTTP 401: Incorrect API key provided: ***" in done.err
    assert KEY[3:] not in done.out + done.err + stored_text()


def test_a_key_given_in_place_of_its_variable_is_not_shown(cli, data):
    with mock_service() as service:
        keys = [*api(service), *data, f"model.api_key_env={KEY}"]
        refused, shown = cli(*keys), cli(*keys, "--cfg")
    refused.refused("model.api_key_env=*** names an environment variable that is unset")
    assert KEY[3:] not in refused.err + shown.out + stored_text()


def test_there_is_no_default_url_and_unused_keys_are_refused(cli, data):
    cli("model=api", "model.path=tiny", *data).refused("model.url")
    with mock_service() as service:
        for key in ("precision=int8", "padding.batch_seconds=9", "padding.max_seconds=9"):
            cli(*api(service), *data, key).refused("service", key.partition("=")[0])
    assert not service.requests


def test_long_audio_is_sent_in_pieces_whose_words_get_the_recordings_times():
    async def answer(request):
        if len(service.requests) == 2:
            return error(503)
        return {"text": "Word.", "words": [{"word": "Word", "start": 0.5, "end": 1}]}

    padding = ["overflow=chunk", "max_seconds=2", "chunk_seconds=2", "overlap_seconds=0"]
    keys = ["timestamps=true", "on_failure=count", "model.retries=0"]
    keys += [f"padding.{key}" for key in padding]
    utterance = speecheval.Utterance("long", babble(6), "word word word", sample_rate=RATE)
    with mock_service(answer) as service:
        result = speecheval.evaluate([*api(service), *keys], data=[utterance])
    assert [request.samples for request in service.requests] == [2 * RATE] * 3
    assert (result.row["wer"], result.row["failed_requests"]) == (pytest.approx(1 / 3), 1)
    (ctm,), (failures,) = Path().rglob("hyp.ctm"), Path().rglob("failures.jsonl")
    starts = {0.0, 2.0, 4.0} - {json.loads(failures.read_text())["start_s"]}
    lines = [f"long A {start + 0.5:.3f} 0.500 Word" for start in sorted(starts)]
    assert ctm.read_text().splitlines() == lines


def function_failing_on_u3(waveforms):
    texts = [TEXTS[NUMBERS[len(each)]] if np.any(each) else "silence" for each in waveforms]
    for each in waveforms:
        each[:] = 0
    if TEXTS[3] in texts:
        raise TimeoutError("no answer")
    return texts


def test_a_function_that_fails_names_its_utterance(data):
    with pytest.raises(speecheval.SpeechevalError, match="failed on u3: TimeoutError: no answer"):
        speecheval.evaluate(data, model=function_failing_on_u3)


@pytest.mark.parametrize(("batch_size", "retries"), [(1, 0), (7, 7)])
def test_only_the_utterance_on_which_a_function_fails_is_scored_as_empty(data, batch_size, retries):
    keys = [*data, "on_failure=count", f"batch_size={batch_size}"]
    result = speecheval.evaluate(keys, model=function_failing_on_u3)
    assert (result.row["failed_requests"], result.row["retries"]) == (1, retries)
    assert result.row["wer"] == pytest.approx(5 / 23)


def test_every_table_marks_a_run_with_failed_requests(cli, data):
    for label, broken in [("whole", ()), ("partial", (3,))]:
        with mock_service(failing_on(broken)) as service:
            assert cli(*api(service), *data, "on_failure=count", f"label={label}").status == 0
    assert cli("runs").out.count(FAILED_REQUESTS) == 3  # The WER, the RTFx and the footnote.
    pair = ["compare", "baseline=whole", "candidate=partial"]
    assert "1 request failed" in cli(*pair).out
    assert json.loads(cli(*pair, "format=json").out)[0]["speedup"] is None
    cli(*pair, "min_speedup=0.01").refused("some requests failed")
    assert f"21.74 {FAILED_REQUESTS}" in cli(*pair, "format=markdown").out
    assert cli("report", "x=batch_size", "by=speaker").status == 0
    files = {
        file.name: file.read_text(errors="ignore") for file in Path("outputs/report").glob("*.*")
    }
    for name in ("table.md", "index.html"):
        assert f"{FAILED_REQUESTS} Some requests failed" in files[name]
    assert r"$\emptyset$ Some requests failed" in files["table.tex"]
    assert "In run 2, some requests failed" in files["methods.md"]
    for name in ("table.csv", "curve.csv", "breakdown.csv"):
        assert {row["failed_requests"] for row in read_rows(f"outputs/report/{name}")} == {"0", "1"}


def test_a_report_keeps_runs_that_differ_only_in_their_retries(cli, data):
    async def answer(request):
        return error(503) if len(service.requests) == 1 else await perfect(request)

    with mock_service(answer) as service:
        for retries in (0, 1):
            keys = ["on_failure=count", f"model.retries={retries}"]
            speecheval.evaluate([*api(service), *data, *keys])
    assert cli("report").status == 0
    assert {row["failed_requests"] for row in read_rows("outputs/report/table.csv")} == {"0", "1"}


def test_a_request_that_fails_is_not_timed_again_as_if_it_were_work(cli, data, monkeypatch):
    monkeypatch.setattr(retime, "start_job", start_job_in_this_process)
    broken = set()
    with mock_service(failing_on(broken)) as service:
        for label in ("old", "new"):
            speecheval.evaluate([*api(service), *data, "on_failure=count", f"label={label}"])
        broken.update(range(7))
        outcome = cli("compare", "baseline=old", "candidate=new", "retime=true")
    assert (outcome.status, outcome.out, "HTTP 503" in outcome.err) == (1, "", True)


def test_overlapping_requests_are_neither_resampled_nor_timed_again(cli, data):
    with mock_service(perfect) as service:
        for size in (1, 4):
            speecheval.evaluate([*api(service), *data, f"batch_size={size}"])
        pair = ["compare", "baseline=batch_size:1"]
        (found,) = json.loads(cli(*pair, "format=json").out)
        assert found["speedup"] > 0 and found["speedup_low"] is None
        cli(*pair, "retime=true").refused("several requests in flight")
        cli(*api(service), *data, "shards=2").refused("does not use shards")


@pytest.mark.parametrize(("key", "values"), [("timeout_s", (50, 60, 40)), ("retries", (2, 3, 1))])
def test_resume_does_not_take_a_more_patient_runs_result(data, key, values):
    with mock_service(perfect) as service:
        job = [*api(service), *data, "on_failure=count", "resume=true"]
        first, more, less = (speecheval.evaluate([*job, f"model.{key}={v}"]).run_id for v in values)
    assert first == more != less
