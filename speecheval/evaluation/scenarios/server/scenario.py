"""The keys of `scenario=server`, and the course of a load test."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import inf
from typing import ClassVar, Literal

from speecheval.architectures.recognizer import Recognizer
from speecheval.architectures.requests import TakesRequests
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.scenarios.base import (
    BatchResult,
    Feed,
    Log,
    Observations,
    Planner,
    Scenario,
    ScenarioSummary,
)
from speecheval.evaluation.scenarios.offline import Offline
from speecheval.evaluation.scenarios.server.audio import decoded_audio
from speecheval.evaluation.scenarios.server.local import LocalServer, RecognizerRunner
from speecheval.evaluation.scenarios.server.percentiles import requests_needed
from speecheval.evaluation.scenarios.server.remote import RemoteServer
from speecheval.evaluation.scenarios.server.reporting import LoadReport
from speecheval.evaluation.scenarios.server.search import find_max_rate, shortest_trial_s
from speecheval.evaluation.scenarios.server.tester import LoadTester, TrialResult
from speecheval.evaluation.scenarios.server.trial import Clock, Objective, Request, Server
from speecheval.measure.memory import short_collections
from speecheval.measure.timings import BatchTiming

_SEARCH_S = 600.0
# Each request to a service holds a connection, and Linux allows 1,024 open files by default.
_MAX_PENDING, _MAX_PENDING_BATCHES = 512, 8
_MOST_REQUESTS = 1_000_000
_MOST_DAYS, _DAY_S = 30, 86_400
_SEEDS = 2**32  # LoadGen's generator takes 32 bits.


@dataclass(frozen=True)
class LoadTest(Scenario):
    """Sends utterances as requests, and times each from when it was due until its transcript.

    conf/scenario/server.yaml explains the keys.
    """

    rate: float | Literal["max"] | None = None
    concurrency: int | None = None
    requests: int | None = None
    latency_ms: float | None = None
    percentile: float = 99.0
    max_wait_ms: float | None = None
    max_pending: int | None = None
    search_seconds: float | None = None
    seed: int = 0

    refused_keys: ClassVar[Mapping[str, str]] = {
        "repeats": "scenario.requests sets how many requests are sent",
        "shards": "one process sends all the requests",
        "overlap": "the model runs one batch at a time",
        "profile": "only the batches of scenario=offline can be profiled",
        "reuse_encoder": "a request's latency includes the encoder",
    }
    times_batches = False
    resumes_midway = False
    draws_progress = True

    def __post_init__(self) -> None:
        if (self.rate is None) == (self.concurrency is None):
            raise RequestError(
                "scenario=server needs either scenario.rate (requests per second, or max) or "
                "scenario.concurrency (requests in flight). Set one of the two."
            )
        self._check_ranges()
        if self.rate == "max":
            self._check_search()
        elif self.search_seconds is not None:
            raise RequestError("scenario.search_seconds is used only with scenario.rate=max.")
        if self.concurrency and self.max_pending:
            raise RequestError("scenario.max_pending is used only with scenario.rate.")

    @property
    def objective(self) -> Objective:
        return Objective(self.percentile, self.latency_ms and self.latency_ms / 1000)

    def plan(
        self, lengths: Mapping[str, int], recognizer: Recognizer, plan_offline: Planner
    ) -> Plan:
        plan = plan_offline(lengths)
        if not plan.batches:
            raise RequestError("There are no requests to send, as every utterance is too short.")
        if plan.overflow == "vad" and not isinstance(recognizer, TakesRequests):
            raise UnsupportedError(
                f"scenario=server cannot cut long audio, such as {min(plan.chunked)}, at its "
                "pauses, as the time to find them would be missing from the latency. Set "
                "padding.overflow=chunk, or raise padding.max_seconds."
            )
        if self.rate != "max":  # Refuse a wrong number before any request is sent.
            self._count_requests(len(_utterances(plan.batches)))
        return plan

    def warm_up(self, batches: Sequence[Batch], feed: Feed) -> list[BatchTiming]:
        """Warm up as `scenario=offline` does, but for every batch size that the queue can form."""
        self._check_batching(feed)
        runner = RecognizerRunner(feed)
        longest = {batch.frames: batch.chunks[0] for batch in batches}.values()
        formed = [
            batch
            for chunk in longest
            for size in range(1, feed.batch_size + 1)
            for batch in runner.plan([chunk] * size)
        ]
        return Offline().warm_up([*batches, *formed], feed)

    def run(self, batches: Sequence[Batch], feed: Feed) -> Generator[BatchResult, None, None]:
        """Run the load test, and then arrange the answers that are scored by planned batch."""
        self._check_batching(feed)
        clock = Clock()
        with (
            decoded_audio(batches, feed.load) as load,
            self._open_server(replace(feed, load=load), clock) as server,
            short_collections(),
        ):
            tester = LoadTester(
                server=server,
                utterances=_utterances(batches),
                objective=self.objective,
                max_pending=self.max_pending
                or max(_MAX_PENDING, _MAX_PENDING_BATCHES * feed.batch_size),
                seed=self.seed,
                clock=clock,
                # The evaluator warns of a busy machine once, for the whole run.
                open_meter=partial(feed.device.contention_meter, warn=False),
            )
            report = self.measure(tester, feed.batch_size, feed.model.sample_rate)
        for warning in report.warnings():
            log.warning("%s", warning)
        first, *others = batches
        yield _batch_result(first, report.scored, feed, [asdict(report.summary())])
        for batch in others:
            yield _batch_result(batch, report.scored, feed)

    def measure(self, tester: LoadTester, batch_size: int, sample_rate: int) -> LoadReport:
        search = None
        reported: TrialResult | None
        if self.rate == "max":
            search = find_max_rate(tester, self.search_seconds or _SEARCH_S, self.requests)
            reported = search.best
        else:
            requests = self._count_requests(len(tester.utterances))
            self._warn_if_too_few(requests)
            if self.rate:
                load = tester.poisson_load(self.rate, requests)
            else:
                assert self.concurrency
                load = tester.concurrent_load(self.concurrency, requests)
            reported = tester.run("load", load)
        return LoadReport(
            scored=tester.complete_answers(reported, batch_size),
            results=tester.results,
            reported=reported,
            search=search,
            objective=self.objective,
            sample_rate=sample_rate,
        )

    def summarize(self, observations: Observations) -> ScenarioSummary:
        (summary,) = observations.log
        return ScenarioSummary(**summary)

    @contextmanager
    def _open_server(self, feed: Feed, clock: Clock) -> Iterator[Server]:
        if isinstance(feed.recognizer, TakesRequests):
            with closing(RemoteServer(feed.recognizer, feed.load, clock)) as server:
                yield server
        else:
            max_wait_s = (self.max_wait_ms or 0) / 1000
            if max_wait_s and feed.batch_size == 1:
                log.warning("scenario.max_wait_ms does nothing at batch_size=1. Raise batch_size.")
            runner = RecognizerRunner(feed)
            yield LocalServer(runner, clock, batch_size=feed.batch_size, max_wait_s=max_wait_s)

    def _count_requests(self, utterances: int) -> int:
        """Return the number of requests to send at a fixed rate or concurrency."""
        requests = self.requests or utterances
        if requests < utterances:
            raise RequestError(
                f"scenario.requests={requests} is fewer than the {utterances:,} utterances, each "
                "of which needs an answer for the WER. Raise it, or set data.sample_size."
            )
        if self.concurrency and requests < self.concurrency:
            raise RequestError(
                f"scenario.concurrency={self.concurrency} cannot be reached with {requests:,} "
                "requests. Raise scenario.requests."
            )
        if self.rate and self.rate != "max" and requests / self.rate > _MOST_DAYS * _DAY_S:
            raise RequestError(
                f"At scenario.rate={self.rate:g}, {requests:,} requests would take over "
                f"{_MOST_DAYS} days. The rate is in requests per second."
            )
        return requests

    def _warn_if_too_few(self, requests: int) -> None:
        needed = requests_needed(self.percentile)
        if self.latency_ms and requests < needed:
            log.warning(
                "%s",
                f"A verdict on the latency limit at p{self.percentile:g} needs {needed:,} "
                f"requests, and this run sends {requests:,}. Set scenario.requests={needed}, or "
                "lower scenario.percentile.",
            )

    def _check_ranges(self) -> None:
        positive = (
            "rate",
            "concurrency",
            "requests",
            "latency_ms",
            "max_pending",
            "search_seconds",
        )
        for key in positive:
            value = getattr(self, key)
            if value not in (None, "max") and not 0 < value < inf:
                raise RequestError(f"scenario.{key} must be above 0, not {value:g}.")
        if not 0 <= (self.max_wait_ms or 0) < inf:
            raise RequestError(f"scenario.max_wait_ms must be 0 or more, not {self.max_wait_ms:g}.")
        if not 50 <= self.percentile <= 99.99:
            raise RequestError(
                f"scenario.percentile must be from 50 to 99.99, not {self.percentile:g}. It is in "
                "per cent, as in scenario.percentile=95."
            )
        if (self.requests or 0) > _MOST_REQUESTS:
            raise RequestError(f"scenario.requests can be at most {_MOST_REQUESTS:,}.")
        if not 0 <= self.seed < _SEEDS:
            raise RequestError(f"scenario.seed must be from 0 to {_SEEDS - 1}, not {self.seed}.")

    def _check_search(self) -> None:
        if self.latency_ms is None:
            raise RequestError("scenario.rate=max needs a limit, such as scenario.latency_ms=500.")
        needed = requests_needed(self.percentile)
        if self.requests and self.requests < needed:
            raise RequestError(
                f"scenario.requests={self.requests} is too few for scenario.rate=max, as "
                f"p{self.percentile:g} needs {needed:,}. Raise it, or lower scenario.percentile."
            )
        if (self.max_wait_ms or 0) >= self.latency_ms:
            raise RequestError(
                "scenario.rate=max needs a scenario.max_wait_ms below scenario.latency_ms, or else "
                "a low rate would fail where a high one passes."
            )
        trial_s, budget_s = shortest_trial_s(self.objective), self.search_seconds or _SEARCH_S
        if budget_s <= trial_s:
            raise RequestError(
                f"scenario.search_seconds={budget_s:g} is too short: at scenario.latency_ms="
                f"{self.latency_ms:g}, each trial takes {trial_s:,.0f} s or more. A search needs "
                "about six trials. Raise scenario.search_seconds."
            )

    def _check_batching(self, feed: Feed) -> None:
        is_set = {"batch_size": feed.batch_size > 1, "scenario.max_wait_ms": self.max_wait_ms}
        for key, value in is_set.items():
            if value and isinstance(feed.recognizer, TakesRequests):
                raise UnsupportedError(
                    f"A service forms its own batches, so scenario=server does not use {key}. "
                    "Leave it out. scenario.concurrency sets the number of requests in flight."
                )


def _utterances(batches: Sequence[Batch]) -> dict[str, list[Chunk]]:
    """Return each utterance's chunks, in the order of the audio."""
    chunks = defaultdict(list)
    for chunk in sorted((c for batch in batches for c in batch.chunks), key=lambda c: c.start):
        chunks[chunk.id].append(chunk)
    return dict(chunks)


def _batch_result(
    batch: Batch, scored: Mapping[str, Request], feed: Feed, log_lines: Log = ()
) -> BatchResult:
    hypotheses = [scored[chunk.id].hypotheses[chunk] for chunk in batch.chunks]
    parts = {
        place: hypothesis
        for place, (chunk, hypothesis) in enumerate(zip(batch.chunks, hypotheses, strict=True))
        if feed.needs_details(chunk, hypothesis)
    }
    untimed = BatchTiming(batch, frames_fed=0, frames_real=0, seconds={})
    return BatchResult(untimed, [each.text for each in hypotheses], parts, log_lines)
