"""Measures how a candidate differs from a baseline on the same utterances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from speecheval.compare.criteria import Criteria
from speecheval.compare.gates import Verdict, require_checkable, verdict
from speecheval.compare.keywords import KeywordComparison
from speecheval.compare.latencies import Latency, read_latency
from speecheval.compare.speedup import Retimer, Speedup, speedup_of_runs, why_no_speedup
from speecheval.compare.systems import System
from speecheval.compare.trace import Trace
from speecheval.errors import RequestError
from speecheval.results.run import Run
from speecheval.scoring.analysis.subsets import Subset
from speecheval.scoring.analysis.word_times import TimingError
from speecheval.scoring.intervals.bootstrap import Interval
from speecheval.scoring.intervals.difference import difference_interval, disagreement_interval
from speecheval.scoring.intervals.sample_size import words_needed
from speecheval.scoring.intervals.units import Units
from speecheval.scoring.metrics import Metric, choose_metric, split_units
from speecheval.scoring.scored_utterances import Pairs, ScoredUtterance, paired_units


@dataclass(frozen=True)
class Change:
    """An utterance on which the baseline's and the candidate's normalised transcripts differ.

    `text` (the reference), `baseline` and `candidate` are the texts before normalising.
    `errors_diff` and `errors_added` are both the candidate's errors minus the baseline's.
    `errors_diff` counts word errors. `errors_added` uses the comparison's metric, such as CER.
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
    """The result of comparing one candidate with the baseline.

    The fields are the keys of `compare format=json`, which docs/compare.md explains. Differences
    are candidate minus baseline, and a `speedup` above 1 means that the candidate is faster.
    """

    test_set: str | None = None
    baseline: str
    candidate: str
    baseline_name: str = ""
    candidate_name: str = ""
    verdict: Verdict
    passed: bool = False
    failed_gates: Sequence[str] = ()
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
    speakers: int | None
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
    baseline_failed_requests: int | None = None
    candidate_failed_requests: int | None = None
    baseline_caveats: Sequence[str] = ()
    candidate_caveats: Sequence[str] = ()
    keywords: KeywordComparison | None = None
    baseline_latency: Latency = None
    candidate_latency: Latency = None
    no_speedup_reason: str | None = None

    @property
    def can_rank_as_fastest(self) -> bool:
        """Whether this candidate is eligible when a report picks the fastest accurate run.

        Its error rate must be within the margin of the baseline's. It must not have been timed on a
        busy machine. With `retime=true`, it must also be significantly faster than the baseline.
        """
        if self.verdict != "within" or self.contended or self.no_speedup_reason:
            return False
        return not self.speedup_reliable or (self.speedup_low or 0) > 1


@dataclass(frozen=True)
class _Estimate:
    """An error rate, or a difference between two error rates, with its confidence interval."""

    value: float | None
    interval: Interval | None

    @property
    def low(self) -> float | None:
        return self.interval.low if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval.high if self.interval else None

    @property
    def p_value(self) -> float | None:
        return self.interval.p_value if self.interval else None


def settle_metric(criteria: Criteria, baseline: System, others: Sequence[Run] = ()) -> Metric:
    """Return the metric to compare in: WER, CER or MER.

    With `metric=auto`, this is the metric that was set in the runs' configs. If none was set, the
    metric is chosen from the writing system of the texts.
    """
    metric = criteria.metric
    if metric == "auto":
        runs = filter(None, [baseline.run, *others])
        given: set[Any] = {run.record["config"].get("metric") or "auto" for run in runs} - {"auto"}
        if len(given) > 1:
            raise RequestError(
                f"These runs have the metrics {' and '.join(sorted(given))}. Set metric=."
            )
        if given:
            metric = given.pop()
    references = [output.transcript.text or "" for output in baseline.labelled]
    hypotheses = [output.transcript.pred_text for output in baseline.outputs.values()]
    return choose_metric(metric, references or hypotheses)


def compare(
    baseline: System,
    candidate: System,
    criteria: Criteria,
    retime: Retimer | None = None,
    *,
    listed: bool = True,
    keywords: KeywordComparison | None = None,
) -> Comparison:
    """Compare two systems that have the same utterance ids and references.

    With `listed=False`, the transcripts that differ are counted, but `changes` is left empty.
    """
    metric, margin = settle_metric(criteria, baseline), criteria.margin
    require_checkable(criteria, baseline, candidate, retimed=retime is not None)
    pairs = [(output, candidate.outputs[name]) for name, output in baseline.outputs.items()]
    labelled = [(old, new) for old, new in pairs if old.reference is not None]

    units = paired_units(labelled, metric)
    difference = _difference(units)
    in_words = difference if metric == "wer" else _difference(paired_units(labelled, "wer"))
    outcome = verdict(difference.low, difference.high, margin)
    needed = None
    if outcome == "inconclusive" and difference.value is not None:
        needed = words_needed(units, difference.value, margin)
    speedup, no_speedup_reason = Speedup(), None
    if baseline.run and candidate.run:
        no_speedup_reason = why_no_speedup(baseline.run, candidate.run)
        measure = retime if retime and not no_speedup_reason else speedup_of_runs
        speedup = measure(baseline.run, candidate.run)
    disagreement = _disagreement(pairs, metric)
    found = Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        verdict=outcome,
        better=difference.high is not None and difference.high < 0,
        margin=margin,
        words_needed=needed,
        metric=metric,
        baseline_error=baseline.error(metric),
        candidate_error=candidate.error(metric),
        error_diff=difference.value,
        error_diff_low=difference.low,
        error_diff_high=difference.high,
        error_p_value=difference.p_value,
        baseline_wer=baseline.error("wer"),
        candidate_wer=candidate.error("wer"),
        wer_diff=in_words.value,
        wer_diff_low=in_words.low,
        wer_diff_high=in_words.high,
        p_value=in_words.p_value,
        drawn_by=difference.interval.unit if difference.interval else None,
        speakers=units.speakers,
        disagreement=disagreement.value,
        disagreement_low=disagreement.low,
        disagreement_high=disagreement.high,
        speedup=speedup.ratio,
        speedup_low=speedup.low,
        speedup_high=speedup.high,
        speedup_over=speedup.over,
        speedup_reliable=speedup.over == "turns" and not speedup.contended,
        contended=speedup.contended,
        same_machine=speedup.same_machine,
        utterances=len(pairs),
        unlabelled=len(pairs) - len(labelled),
        changed=sum(old.transcript.pred_text != new.transcript.pred_text for old, new in pairs),
        changed_normalized=sum(_differ(old, new, metric) for old, new in pairs),
        changes=list_changes(baseline, candidate, metric) if listed else [],
        baseline_ran_elsewhere=baseline.run.row["ran_elsewhere"] if baseline.run else None,
        candidate_ran_elsewhere=candidate.run.row["ran_elsewhere"] if candidate.run else None,
        baseline_failed_requests=baseline.run.row["failed_requests"] if baseline.run else None,
        candidate_failed_requests=candidate.run.row["failed_requests"] if candidate.run else None,
        keywords=keywords,
        baseline_latency=read_latency(baseline.run),
        candidate_latency=read_latency(candidate.run),
        no_speedup_reason=no_speedup_reason,
    )
    failed = failed_gates(found, criteria)
    return replace(found, passed=not failed, failed_gates=failed)


def failed_gates(found: Comparison, criteria: Criteria) -> list[str]:
    """Return the names of the criteria that the candidate fails, such as `min_speedup`.

    A criterion also fails if the figure that it needs could not be measured.
    """
    failed = []
    mostly_unlabelled = found.unlabelled > found.utterances / 2
    if mostly_unlabelled and criteria.max_disagreement is not None:
        # With few references the verdict is often inconclusive, so `max_disagreement` decides.
        meets_margin = found.verdict != "worse"
    else:
        meets_margin = found.verdict == "within"
    if not meets_margin:
        failed.append("margin")
    if _exceeds(found.candidate_error, criteria.max_error):
        failed.append("max_error")
    if criteria.min_speedup:
        ratio = found.speedup_low if found.speedup_reliable else found.speedup
        if found.contended or ratio is None or ratio < criteria.min_speedup:
            failed.append("min_speedup")
    # The interval's upper end is always above zero, so a limit of zero means identical transcripts.
    meets_zero_limit = criteria.max_disagreement == 0 and found.changed_normalized == 0
    if _exceeds(found.disagreement_high, criteria.max_disagreement) and not meets_zero_limit:
        failed.append("max_disagreement")
    if criteria.min_keyword_recall is not None and found.candidate_error is not None:
        # The recall is None on a test set in which no keyword is spoken, and there is none to miss.
        recall = found.keywords.candidate_recall if found.keywords else 0
        if recall is not None and recall < criteria.min_keyword_recall:
            failed.append("min_keyword_recall")
    return failed


def _exceeds(value: float | None, limit: float | None) -> bool:
    return limit is not None and (value is None or value > limit)


def _difference(units: Units) -> _Estimate:
    return _Estimate(units.difference, difference_interval(units))


def _disagreement(pairs: Pairs, metric: Metric) -> _Estimate:
    """Return the candidate's error rate, with the baseline's transcripts as references."""
    rescored = [
        (
            ScoredUtterance(old.transcript, old.hypothesis, old.hypothesis),
            ScoredUtterance(new.transcript, old.hypothesis, new.hypothesis),
        )
        for old, new in pairs
    ]
    units = paired_units(rescored, metric)
    return _Estimate(units.difference, disagreement_interval(units.of_system(1)))


def list_changes(baseline: System, candidate: System, metric: Metric) -> list[Change]:
    """Return the utterances on which the two systems' normalised transcripts differ.

    Those on which the candidate adds the most errors come first.
    """
    pairs = ((old, candidate.outputs[name]) for name, old in baseline.outputs.items())
    changes = (_change(*pair, metric) for pair in pairs if _differ(*pair, metric))
    return sorted(changes, key=lambda change: -(change.errors_added or 0))


def _differ(old: ScoredUtterance, new: ScoredUtterance, metric: Metric) -> bool:
    return old.hypothesis != new.hypothesis and (
        split_units(old.hypothesis, metric) != split_units(new.hypothesis, metric)
    )


def _change(old: ScoredUtterance, new: ScoredUtterance, metric: Metric) -> Change:
    def errors_added(counted_in: Metric) -> int | None:
        if old.reference is None:
            return None
        return new.tally(counted_in)[0] - old.tally(counted_in)[0]

    return Change(
        id=old.transcript.id,
        text=old.transcript.text,
        baseline=old.transcript.pred_text,
        candidate=new.transcript.pred_text,
        errors_diff=errors_added("wer"),
        errors_added=errors_added(metric),
        baseline_normalized=" ".join(old.hypothesis),
        candidate_normalized=" ".join(new.hypothesis),
    )
