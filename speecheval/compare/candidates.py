"""Compares each candidate with the baseline, for the `compare` command and function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from speecheval.compare.comparison import Comparison, compare, settle_metric
from speecheval.compare.criteria import Criteria
from speecheval.compare.keywords import compare_keywords
from speecheval.compare.pairing import pair_systems
from speecheval.compare.planning import ComparisonPlan, PlannedSet, plan_comparisons
from speecheval.compare.rescoring import Rescoring
from speecheval.compare.sources import Selection
from speecheval.compare.speedup import Retimer, require_offline
from speecheval.compare.suite_comparison import SuiteComparison
from speecheval.compare.systems import System, note_former_scoring
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.nist import Word
from speecheval.io.tables import column_key
from speecheval.measure.contention import is_contended
from speecheval.results.caveats import caveats_in_words
from speecheval.results.formatting import describe_skipped
from speecheval.results.rescored import RescoredRun
from speecheval.results.run import Run
from speecheval.results.scenarios import is_service
from speecheval.results.selectors import setting
from speecheval.scoring.analysis.subsets import break_down, further_columns, require_columns
from speecheval.scoring.analysis.word_times import TimingError, timing_error
from speecheval.scoring.normalizers import BASIC_LABEL, Normalizer, basic


@dataclass(frozen=True, kw_only=True)
class CompareRequest:
    """How to score and judge the candidates, and what to measure besides their error rates.

    `by` names metadata columns of the corpus, such as gender, for a breakdown of the error rates.
    """

    criteria: Criteria
    rescoring: Rescoring
    retimer: Retimer | None
    trace: bool
    by: Sequence[str]
    keywords: Sequence[str]


def compare_candidates(selection: Selection, request: CompareRequest) -> SuiteComparison:
    """Compare each candidate with the baseline, on each of the baseline's test sets."""
    if request.trace and selection.files:
        raise RequestError("trace=true needs a stored run on both sides, not just transcripts.")
    plan = plan_comparisons(selection, request.rescoring)
    if request.trace or request.retimer:  # Refuse before the first model runs again.
        paired = [run for each in plan.sets if each.candidates for run in each.runs]
        require_offline("trace" if request.trace else "retime", paired)
    if not selection.files:
        note_former_scoring([each.runs[0], run] for each in plan.sets for run in each.runs[1:])
    comparisons = []
    known_columns: set[str] = set()
    for test_set in plan.sets:
        found = []
        for candidate in test_set.candidates:
            old, new = pair_systems(test_set.baseline, candidate, request.rescoring)
            if request.rescoring.speakers:
                old = old.with_speakers(request.rescoring.speakers)
            by = request.by
            if by:
                columns = _columns(old, new)
                known_columns |= columns
                if len(plan.sets) > 1:  # A column need not be in every test set of a suite.
                    by = [name for name in by if column_key(name) in columns]
            found.append(_compare_pair(old, new, plan, test_set, replace(request, by=by)))
        comparisons += _with_traces(found, test_set) if request.trace and found else found
    if comparisons:
        require_columns(request.by, known_columns)
        _require_spoken_keywords(comparisons, request)
    return SuiteComparison(comparisons, plan.missing)


def _columns(*systems: System) -> set[str]:
    outputs = (output for system in systems for output in system.labelled)
    return {name for output in outputs for name in further_columns(output.transcript)}


def _compare_pair(
    old: System, new: System, plan: ComparisonPlan, test_set: PlannedSet, request: CompareRequest
) -> Comparison:
    if (request.trace or request.retimer) and _speed(old) != _speed(new):
        key = "trace" if request.trace else "retime"
        raise RequestError(
            f"{key}=true needs audio of the same length on both sides, but {old.name} has "
            f"perturb.speed={_speed(old):g} and {new.name} has {_speed(new):g}. Leave out {key}."
        )
    metric = settle_metric(request.criteria, old, test_set.runs)
    subsets = break_down(request.by, new.labelled, metric, old.outputs) if request.by else []
    keywords = compare_keywords(old, new, request.keywords, metric)
    criteria = replace(request.criteria, metric=metric)
    return replace(
        compare(old, new, criteria, request.retimer, keywords=keywords),
        test_set=test_set.title,
        baseline_name=plan.names.get(old.name, old.name),
        candidate_name=plan.names.get(new.name, new.name),
        baseline_caveats=_caveats(old.run),
        candidate_caveats=_caveats(new.run),
        by=subsets,
        timing=_compare_word_times(old, new),
    )


def _caveats(run: Run | None) -> list[str]:
    if run is None:
        return []
    notes = caveats_in_words(run.row)
    if is_service(run.row):
        notes.append("a service: its times include the network, and its hardware is unknown")
    if run.row["skipped"]:
        notes.append(describe_skipped(run.row))
    if isinstance(run, RescoredRun) and run.stored_label != run.normalizer.label:
        notes.append(f"scored again with the normaliser {run.normalizer.label}")
    if isinstance(run, RescoredRun) and run.references:
        notes.append(f"scored again against {run.references}")
    if is_contended(run.row["contention"]):
        notes.append(f"timed on a busy machine, with {run.row['contention']:.0%} of the time lost")
    return notes


def _with_traces(comparisons: Sequence[Comparison], test_set: PlannedSet) -> list[Comparison]:
    from speecheval.compare.tracing import traces
    from speecheval.evaluation.isolation import isolated

    baseline, *candidates = test_set.runs
    with isolated(plain_torch=True):
        pairs = zip(comparisons, traces(baseline, candidates), strict=True)
        return [replace(comparison, trace=traced) for comparison, traced in pairs]


def _require_spoken_keywords(comparisons: Sequence[Comparison], request: CompareRequest) -> None:
    """Refuse a keyword gate that nothing can fail, and warn of keywords that are never spoken."""
    if any(each.keywords and each.keywords.occurrences for each in comparisons):
        return
    is_gated = request.criteria.min_keyword_recall is not None
    if is_gated and not (request.keywords or any(each.keywords for each in comparisons)):
        raise RequestError("min_keyword_recall needs keywords=FILE, or a run with hot words.")
    if is_gated:
        raise RequestError(
            "No keyword occurs in the references, so min_keyword_recall cannot be checked."
        )
    if request.keywords:
        log.warning("No keyword occurs in the references.")


def _compare_word_times(old: System, new: System) -> TimingError | None:
    has_times = [
        any(output.transcript.words for output in system.outputs.values()) for system in (old, new)
    ]
    # A run's times count from the start of the utterance, and a CTM file's from the recording's.
    same_origin = (old.run is None) == (new.run is None)
    if not (all(has_times) and same_origin):
        if any(has_times):
            log.info("Word times are compared between two runs with timestamps, or two CTM files.")
        return None
    pairs = ((_clean_times(old, name), _clean_times(new, name)) for name in old.outputs)
    return timing_error(pairs, Normalizer(BASIC_LABEL, basic))


def _clean_times(system: System, name: str) -> list[Word]:
    """Return an utterance's words, with the times that they have in the clean audio."""
    speed = _speed(system)
    return [word.stretched(speed) for word in system.outputs[name].transcript.words or ()]


def _speed(system: System) -> float:
    return (setting(system.run, "perturb.speed") or 1) if system.run else 1
