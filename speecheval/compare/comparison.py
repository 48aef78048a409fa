"""Two systems on the same utterances, paired by id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from speecheval.compare.criteria import Criteria
from speecheval.compare.divergence import Trace
from speecheval.compare.speedup import Retimer, Speedup, speedup_of_runs
from speecheval.compare.systems import System
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.run import Run
from speecheval.scoring.bootstrap import Interval
from speecheval.scoring.difference import difference_interval, words_needed
from speecheval.scoring.metrics import UNSEEN_ERRORS, Metric, choose_metric, split_units, tally
from speecheval.scoring.outputs import Output, Pairs, error_difference
from speecheval.scoring.subsets import Subset
from speecheval.scoring.word_times import TimingError

Verdict = Literal["within", "worse", "inconclusive"]


@dataclass(frozen=True)
class Change:
    """An utterance whose two transcripts differ after normalising. The first three texts are raw.

    `errors_diff` counts word errors, and `errors_added` those of the comparison's metric.
    """

    id: str
    text: str | None
    baseline: str
    candidate: str
    errors_diff: int | None
    errors_added: int | None
    baseline_normalized: str
    candidate_normalized: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Differences are candidate minus baseline, and a `speedup` above 1 is a faster candidate.

    These fields are compare's JSON, which docs/compare.md explains. `changes` come worst first.
    """

    baseline: str
    candidate: str
    verdict: Verdict
    passed: bool
    failed_gates: Sequence[str]
    better: bool
    margin: float
    words_needed: int | None
    metric: Metric
    baseline_error: float | None
    candidate_error: float | None
    error_diff: float | None
    error_diff_low: float | None
    error_diff_high: float | None
    error_p_value: float | None
    baseline_wer: float | None
    candidate_wer: float | None
    wer_diff: float | None
    wer_diff_low: float | None
    wer_diff_high: float | None
    p_value: float | None
    drawn_by: str | None
    disagreement: float | None
    disagreement_low: float | None
    disagreement_high: float | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    speedup_over: Literal["passes", "batches", "turns"] | None
    speedup_reliable: bool
    contended: bool
    same_machine: bool
    utterances: int
    unlabelled: int
    changed: int
    changed_normalized: int
    changes: Sequence[Change]
    trace: Trace | None = None
    by: Sequence[Subset] = ()
    timing: TimingError | None = None
    baseline_ran_elsewhere: str | None = None
    candidate_ran_elsewhere: str | None = None


@dataclass(frozen=True)
class _Rate:
    """Errors over a length, both in a metric's units."""

    value: float | None
    interval: Interval | None
    length: int

    def fields(self, name: str, floor: float = -float("inf")) -> dict[str, Any]:
        low, high = (
            (max(floor, self.interval.low), self.interval.high) if self.interval else (None, None)
        )
        return {name: self.value, f"{name}_low": low, f"{name}_high": high}


def settle_metric(criteria: Criteria, baseline: System, others: Sequence[Run] = ()) -> Metric:
    """Under `auto`, take any metric that the runs were given, or else their script's."""
    asked, runs = criteria.metric, filter(None, [baseline.run, *others])
    given: set[Any] = {run.record["config"].get("metric") or "auto" for run in runs} - {"auto"}
    if asked == "auto" and len(given) > 1:
        raise RequestError(
            f"These runs have the metrics {' and '.join(sorted(given))}. Set metric=."
        )
    if asked == "auto" and given:
        asked = given.pop()
    references = [each.transcript.text or "" for each in baseline.labelled]
    return choose_metric(
        asked, references or [o.transcript.pred_text for o in baseline.outputs.values()]
    )


def compare(
    baseline: System,
    candidate: System,
    criteria: Criteria,
    retime: Retimer | None = None,
    *,
    listed: bool = True,
) -> Comparison:
    """Both systems have the same ids and references. Unless `listed`, changes are only counted."""
    metric, margin = settle_metric(criteria, baseline), criteria.margin
    pairs = [(output, candidate.outputs[name]) for name, output in baseline.outputs.items()]
    labelled = [pair for pair in pairs if pair[0].reference is not None]
    _require_applicable(criteria, baseline, candidate, retimed=retime is not None)
    in_words = _Rate(*error_difference(labelled, "wer"))
    difference = in_words if metric == "wer" else _Rate(*error_difference(labelled, metric))
    bounds, needed = difference.interval, None
    judged = verdict(bounds.low, bounds.high, margin) if bounds else "inconclusive"
    if judged == "inconclusive" and difference.value is not None:
        needed = words_needed(
            difference.value, bounds, margin, difference.length, UNSEEN_ERRORS[metric]
        )
    speed = Speedup()
    if baseline.run and candidate.run:
        speed = (retime or speedup_of_runs)(baseline.run, candidate.run)
    found = Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        verdict=judged,
        passed=False,
        failed_gates=(),
        better=bool(bounds and bounds.high < 0),
        margin=margin,
        words_needed=needed,
        metric=metric,
        baseline_error=baseline.error(metric),
        candidate_error=candidate.error(metric),
        **difference.fields("error_diff"),
        error_p_value=bounds.p_value if bounds else None,
        baseline_wer=baseline.error("wer"),
        candidate_wer=candidate.error("wer"),
        **in_words.fields("wer_diff"),
        p_value=in_words.interval.p_value if in_words.interval else None,
        drawn_by=bounds.unit if bounds else None,
        **_disagreement(pairs, metric).fields("disagreement", floor=0.0),
        speedup=speed.ratio,
        speedup_low=speed.low,
        speedup_high=speed.high,
        speedup_over=speed.over,
        speedup_reliable=speed.reliable,
        contended=speed.contended,
        same_machine=speed.same_machine,
        utterances=len(pairs),
        unlabelled=len(pairs) - len(labelled),
        changed=sum(a.transcript.pred_text != b.transcript.pred_text for a, b in pairs),
        changed_normalized=sum(_differ(*pair, metric) for pair in pairs),
        changes=list_changes(baseline, candidate, metric) if listed else [],
        baseline_ran_elsewhere=baseline.run.row["ran_elsewhere"] if baseline.run else None,
        candidate_ran_elsewhere=candidate.run.row["ran_elsewhere"] if candidate.run else None,
    )
    failed = _failed_gates(found, criteria)
    return replace(found, passed=not failed, failed_gates=failed)


def verdict(low: float | None, high: float | None, margin: float) -> Verdict:
    if low is None or high is None:
        return "inconclusive"
    return "within" if high <= margin else "worse" if low > margin else "inconclusive"


def _disagreement(pairs: Pairs, metric: Metric) -> _Rate:
    """The candidate's error rate, with the baseline's transcripts as references."""
    tallies = [tally(a.hypothesis, b.hypothesis, metric) for a, b in pairs]
    errors, lengths = [each[0] for each in tallies], [each[1] for each in tallies]
    speakers = [old.transcript.speaker for old, _ in pairs]
    interval = difference_interval(errors, lengths, speakers, UNSEEN_ERRORS[metric])
    return _Rate(sum(errors) / sum(lengths) if any(lengths) else None, interval, sum(lengths))


def list_changes(baseline: System, candidate: System, metric: Metric) -> list[Change]:
    """Return the utterances that differ after normalising, with the most added errors first."""
    pairs = ((old, candidate.outputs[name]) for name, old in baseline.outputs.items())
    changes = (_change(*pair, metric) for pair in pairs if _differ(*pair, metric))
    return sorted(changes, key=lambda change: -(change.errors_added or 0))


def _differ(old: Output, new: Output, metric: Metric) -> bool:
    return old.hypothesis != new.hypothesis and (
        split_units(old.hypothesis, metric) != split_units(new.hypothesis, metric)
    )


def _change(old: Output, new: Output, metric: Metric) -> Change:
    in_words, in_metric = (
        None if old.reference is None else new.tally(each)[0] - old.tally(each)[0]
        for each in ("wer", metric)
    )
    first = old.transcript
    return Change(
        first.id, first.text, first.pred_text, new.transcript.pred_text, in_words, in_metric,
        " ".join(old.hypothesis), " ".join(new.hypothesis),
    )  # fmt: skip


def _require_applicable(criteria: Criteria, *systems: System, retimed: bool) -> None:
    if criteria.max_error is not None and not systems[0].labelled:
        raise RequestError("max_error needs references. Give ref=FILE, or use max_disagreement.")
    untimed = [each.name for each in systems if each.run is None]
    if untimed and (retimed or criteria.min_speedup):
        key = "retime" if retimed else "min_speedup"
        raise RequestError(f"{key} needs two runs, and {untimed[0]} has only transcripts.")
    if criteria.min_speedup and not retimed:
        log.warning(
            "min_speedup is held against separate runs, between which the machine's own speed may "
            "have changed. retime=true times both in turns."
        )


def _failed_gates(found: Comparison, criteria: Criteria) -> list[str]:
    """Name the keys that the candidate does not meet. A figure that is missing meets none."""

    def at_most(value: float | None, limit: float | None) -> bool:
        return limit is None or (value is not None and value <= limit)

    # Where most references are lacking, a gate on disagreement stands in for a settled verdict.
    excused = 2 * found.unlabelled > found.utterances and criteria.max_disagreement is not None
    speedup = found.speedup_low if found.speedup_reliable else found.speedup
    identical = criteria.max_disagreement == 0 and not found.changed_normalized
    met = {
        "margin": found.verdict != "worse" if excused else found.verdict == "within",
        "max_error": at_most(found.candidate_error, criteria.max_error),
        "min_speedup": not criteria.min_speedup
        or (not found.contended and (speedup or 0) >= criteria.min_speedup),
        "max_disagreement": identical
        or at_most(found.disagreement_high, criteria.max_disagreement),
    }
    return [key for key, holds in met.items() if not holds]
