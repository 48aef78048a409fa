"""Turn the trials of a load test into a run's columns, files, printed lines and warnings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.console import counted
from speecheval.evaluation.scenarios.base import ScenarioSummary
from speecheval.evaluation.scenarios.server.figures import PERCENTILES, Figures
from speecheval.evaluation.scenarios.server.percentiles import requests_needed
from speecheval.evaluation.scenarios.server.search import FEW_REQUESTS, SearchResult
from speecheval.evaluation.scenarios.server.tester import TrialResult
from speecheval.evaluation.scenarios.server.trial import Objective, Request
from speecheval.io.csv_text import csv_text
from speecheval.measure.contention import is_contended
from speecheval.results.formatting import round_measurements, three_digits
from speecheval.results.schema import Row

_INDENT = " " * 6
_VERDICTS = {True: "met", False: "not met", None: "not decided"}


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    """The outcome of a load test.

    `reported` is the trial behind the run's row, or None if no rate passed in a search. `scored`
    has the request whose answer counts in the WER, by utterance id.
    """

    results: Sequence[TrialResult]
    reported: TrialResult | None
    search: SearchResult | None
    scored: Mapping[str, Request]
    objective: Objective
    sample_rate: int

    def summary(self) -> ScenarioSummary:
        files = {
            "trials.csv": csv_text(map(round_measurements, self._trial_rows())),
            "requests.csv": csv_text(map(round_measurements, self._request_rows())),
        }
        return ScenarioSummary(self.columns(), files, lines=["", *self._lines()])

    def columns(self) -> Row:
        if self.reported:
            row = self.reported.figures.columns()
            row["contention"] = self.reported.contention
        else:
            assert self.search and self.objective.limit_s
            row = Row(
                latency_limit_ms=1000 * self.objective.limit_s,
                latency_percentile=self.objective.percentile,
                meets_latency=False if self.search.outcome == "none_met" else None,
            )
        row["changed_answers"] = self._changed_answers()
        row["answers_without_load"] = self._answers_without_load()
        if self.search:
            row["rate_search"] = self.search.outcome
        requests = self._requests_behind_row()
        if any(each.has_failed or each.retries for each in requests):
            row["failed_requests"] = sum(each.has_failed for each in requests)
            row["retries"] = sum(each.retries for each in requests)
        return row

    def warnings(self) -> Iterator[str]:
        if self.search:
            yield from self._search_warnings(self.search)
        if self.reported:
            yield from _trial_warnings(self.reported.figures)
        if missing := self._answers_without_load():
            yield (
                f"{counted(missing, 'utterance')} had no answer when the trial ended. They were "
                "transcribed afterwards without load, so that the WER covers the whole corpus."
            )
        if failed := [each for each in self._requests_behind_row() if each.has_failed]:
            scored = sum(self.scored[each.id] is each for each in failed)
            yield (
                f"{counted(len(failed), 'request')} failed, and requests.csv gives the reasons. "
                f"The WER counts one answer for each utterance, so it includes {scored:,} of these "
                f"failures. The first is {failed[0].id}: {failed[0].failure}"
            )
        if changed := self._changed_answers():
            yield (
                f"{counted(changed, 'answer')} differed from the answer that was scored for the "
                "same utterance. requests.csv has every answer."
            )

    def _requests_behind_row(self) -> list[Request]:
        return [
            request
            for result in self.results
            if result is self.reported or result.purpose == "remainder"
            for request in result.figures.trial.requests
        ]

    def _answers_without_load(self) -> int:
        """Count the utterances that were sent afterwards, and not at the reported rate."""
        remainders = (each for each in self.results if each.purpose == "remainder")
        return sum(len(each.answers) for each in remainders if not each.figures.trial.load.rate)

    def _changed_answers(self) -> int:
        pairs = [(each, self.scored[each.id]) for each in self._requests_behind_row()]
        return sum(a.has_succeeded and b.has_succeeded and a.text != b.text for a, b in pairs)

    def _trial_rows(self) -> Iterator[dict[str, Any]]:
        for number, result in enumerate(self.results, 1):
            yield {
                "trial": number,
                "purpose": result.purpose,
                "reported": result is self.reported,
                "ended_early": result.figures.trial.ending is not None,
                **result.figures.columns(),
                "failed_requests": result.figures.failures,
                "duration_s": result.figures.duration_s,
                "contention": result.contention,
            }

    def _request_rows(self) -> Iterator[dict[str, Any]]:
        for trial_number, result in enumerate(self.results, 1):
            trial = result.figures.trial
            for number, request in enumerate(trial.requests, 1):
                is_answered = request.is_answered
                yield {
                    "trial": trial_number,
                    "request": number,
                    "id": request.id,
                    "audio_s": (request.chunks[-1].end - request.chunks[0].start)
                    / self.sample_rate,
                    "due_s": request.due - trial.start,
                    "wait_ms": 1000 * request.wait_s if is_answered else None,
                    "compute_ms": 1000 * request.compute_s if is_answered else None,
                    "latency_ms": 1000 * request.latency_s if request.has_succeeded else None,
                    "batch_size": request.batch_size,
                    "status": _status(request),
                    "reason": request.failure,
                    "retries": request.retries,
                    "scored": self.scored[request.id] is request,
                    "pred_text": request.text if is_answered else None,
                }

    def _lines(self) -> Iterator[str]:
        if self.reported:
            yield from _trial_lines(self.reported.figures)
            if is_contended(self.reported.contention):
                yield f"Busy  {self.reported.contention:.0%} of the trial was lost to other work"
        if self.objective.limit_s:
            verdict = _VERDICTS[self.columns()["meets_latency"]]
            limit_ms = 1000 * self.objective.limit_s
            yield f"Limit p{self.objective.percentile:g} within {limit_ms:g} ms: {verdict}"
        if self.search:
            trials = counted(sum(each.purpose == "search" for each in self.results), "trial")
            yield f"Max   {_describe_maximum(self.search)}, after {trials}"

    def _search_warnings(self, search: SearchResult) -> Iterator[str]:
        if search.outcome == "out_of_time":
            yield (
                "The search had no time left for another trial, so the server may take a higher "
                "rate. Raise scenario.search_seconds."
            )
        elif search.outcome == "none_met":
            yield (
                "No rate met the latency limit within scenario.search_seconds. "
                "scenario.concurrency=1 shows the latency without any load."
            )
        elif search.outcome == "client_limited":
            yield (
                f"speecheval's own client was the bottleneck at {search.failed:g} requests/s, so "
                "the service may take a higher rate. trials.csv marks the trials concerned."
            )
        elif search.outcome == "rate_limit":
            yield "The highest rate that the search tries has passed, so the server may take more."
        elif search.best and search.best.figures.planned < FEW_REQUESTS:
            yield (
                f"The trials had only about {search.best.figures.planned:,} requests each, so the "
                "highest rate may be 10% or more too high. For a precise rate, raise "
                "scenario.search_seconds, and any scenario.requests."
            )


def _status(request: Request) -> str:
    if not request.is_answered:
        return "unanswered"
    return "failed" if request.has_failed else "ok"


def _describe_maximum(search: SearchResult) -> str:
    parts = ["no rate passed"]
    if search.best:
        at_least = "" if search.outcome == "converged" else "at least "
        parts = [f"{at_least}{search.best.figures.trial.load.rate:g} requests/s"]
    if search.failed:
        parts.append(f"({search.failed:g} requests/s did not pass)")
    return " ".join(parts)


def _trial_lines(figures: Figures) -> Iterator[str]:
    row, load = figures.columns(), figures.trial.load
    manner = f"at {load.rate:g} a second" if load.rate else f"with {load.concurrency} in flight"
    yield (
        f"Load  {counted(len(figures.trial.requests), 'request')} {manner}, "
        f"{three_digits(figures.throughput)} answers a second"
    )
    if figures.trial.ending:
        yield f"{_INDENT}no latencies, as the trial ended early"
        return
    percentiles = sorted({*PERCENTILES, figures.objective.percentile})
    yield f"{_INDENT}latency " + ", ".join(_describe_percentile(figures, p) for p in percentiles)
    wait_ms, compute_ms = row["wait_mean_ms"], row["compute_mean_ms"]
    if wait_ms is None or compute_ms is None:
        return
    wait, compute = f"{wait_ms:,.1f} ms", f"{compute_ms:,.1f} ms"
    if figures.trial.is_remote:
        yield f"{_INDENT}on average {wait} until sent, and {compute} at the service"
    else:
        batches = f"in a batch of {row['mean_batch_size']:.3g}"
        yield f"{_INDENT}on average {wait} waiting, and {compute} computing {batches}"


def _describe_percentile(figures: Figures, percentile: float) -> str:
    if percentile in figures.unsupported_percentiles:
        return f"p{percentile:g} needs {requests_needed(percentile):,} requests"
    latency_s = figures.latency_s(percentile) or math.inf
    shown = f"{three_digits(1000 * latency_s)} ms" if latency_s < math.inf else "a failed request"
    return f"p{percentile:g} {shown}"


def _trial_warnings(figures: Figures) -> Iterator[str]:
    trial = figures.trial
    if trial.ending:
        advice = "Lower scenario.rate"
        cause = "The server is overloaded"
        if figures.needs_more_pending:
            advice = "Raise scenario.max_pending"
            cause = "At this rate and latency, speecheval's own client is the bottleneck"
        yield (
            f"{cause}: too many requests were unanswered, so the trial ended after "
            f"{len(trial.requests):,} of its {figures.planned:,} requests. {advice}."
        )
        return
    if figures.is_overloaded:
        yield (
            "The server is overloaded: its queue grew throughout the trial, and a longer trial "
            "would give higher latencies. Lower scenario.rate."
        )
    if figures.is_client_limited:
        yield (
            "speecheval's own client was the bottleneck, so the latencies are partly its own. It "
            f"used {figures.client_cpu_share:.0%} of a core, and sent 5% of the requests "
            f"{1000 * figures.sending_lag_s:,.1f} ms or more after they were due. Lower the load, "
            "or run speecheval on a core that nothing else uses."
        )
