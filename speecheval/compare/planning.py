"""Decides which run is compared with which: a candidate with the baseline on each test set."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from speecheval.compare.conditions import is_same_model
from speecheval.compare.grid import Grid, build_grid, latest_in_each_cell, with_perturbation
from speecheval.compare.rescoring import Rescorer, Rescoring
from speecheval.compare.sources import Selection, Source, incomparable, require_one_system
from speecheval.compare.systems import why_not_comparable
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.failures import describe_failed
from speecheval.results.run import Run


@dataclass(frozen=True)
class PlannedSet:
    """The baseline and the candidates on one test set. `title` is None for transcript files."""

    title: str | None
    baseline: Source
    candidates: Sequence[Source]

    @property
    def runs(self) -> list[Run]:
        """The stored runs among the baseline and the candidates, in that order."""
        return [each for each in (self.baseline, *self.candidates) if isinstance(each, Run)]


@dataclass(frozen=True, kw_only=True)
class MissingResult:
    """A test set on which a candidate has no usable result, and therefore does not pass.

    `candidate` is the id of the run that cannot be used, or None if there is no run at all.
    """

    test_set: str | None
    baseline: str
    candidate: str | None
    candidate_name: str
    reason: str


@dataclass(frozen=True)
class ComparisonPlan:
    """What to compare. `names` has each run's short name, by run id."""

    sets: Sequence[PlannedSet]
    missing: Sequence[MissingResult] = ()
    names: Mapping[str, str] = field(default_factory=dict)


def plan_comparisons(selection: Selection, rescoring: Rescoring) -> ComparisonPlan:
    """Pair each candidate run with the baseline's run on the same test set.

    The runs in the plan are already scored as `rescoring` asks. If either side is a transcript
    file, there is one pair, and it is scored when it is compared.
    """
    if selection.files:
        return _plan_for_file(selection)
    baselines = [each for each in selection.baselines if isinstance(each, Run)]
    candidates = [each for each in selection.candidates if isinstance(each, Run)]
    rescorer = Rescorer(rescoring, [*baselines, *candidates])
    baselines, candidates = (
        latest_in_each_cell([rescorer.rescore(run) for run in runs])
        for runs in (baselines, candidates)
    )
    require_one_system(baselines, is_declared=selection.lists_baseline)
    grid = build_grid(list({run.id: run for run in (*baselines, *candidates)}.values()))
    titles = {run.id: title for title, members in grid.sets.items() for run in members}
    pairs = list(_pairs(baselines, candidates, titles))
    if candidates and not (pairs or selection.failures):
        raise _not_comparable(baselines, candidates[0])
    paired = {new.id for _, new in pairs}
    unpaired = [run for run in candidates if run.id not in paired]
    unusable = [*selection.failures, *_with_other_references(baselines, unpaired)]

    names = dict(grid.systems)
    for old, new in pairs:
        names[new.id] = with_perturbation(names[new.id], _own_condition(grid, titles, old, new))
    systems = build_grid(candidates).systems if candidates else {}
    by_system: dict[Hashable, dict[str, Run]] = defaultdict(dict)
    for old, new in pairs:
        system = None if selection.lists_candidate else systems[new.id]
        by_system[system, _own_condition(grid, titles, old, new)][old.id] = new

    sets, missing = [], []
    for baseline in baselines:
        title = titles[baseline.id]
        sets.append(PlannedSet(title, baseline, [new for old, new in pairs if old is baseline]))
        failures = [run for run in unusable if _nearest(baselines, run) is baseline]
        missing += [_failed(title, baseline, failure) for failure in failures]
        for runs in by_system.values():
            example = next(iter(runs.values()))
            has_failed = any(is_same_model(failure, example) for failure in failures)
            if baseline.id not in runs and not has_failed:
                missing.append(_never_run(title, baseline, names[example.id]))
    return ComparisonPlan(sets, missing, names)


def _plan_for_file(selection: Selection) -> ComparisonPlan:
    if len(selection.baselines) > 1 or len(selection.candidates) > 1:
        raise RequestError(
            "A transcript file can be compared with only one run, and the other side has several. "
            "Choose one with a selector such as test_set:NAME, or with a run id."
        )
    sources = [*selection.baselines, *selection.candidates]
    runs = [each for each in sources if isinstance(each, Run)]
    if not runs:
        return ComparisonPlan([PlannedSet(None, sources[0], sources[1:])])
    grid = build_grid(runs)
    return ComparisonPlan(
        [PlannedSet(next(iter(grid.sets)), sources[0], sources[1:])], names=grid.systems
    )


def _pairs(
    baselines: Sequence[Run], candidates: Sequence[Run], titles: Mapping[str, str]
) -> Iterator[tuple[Run, Run]]:
    """Yield (baseline, candidate) for each candidate run that has a baseline on its test set.

    A candidate under another perturbation, or under another name for the same data, is paired too,
    if only one of the baseline's runs has that data.
    """
    for candidate in candidates:
        comparable = [run for run in baselines if not why_not_comparable(run, candidate)]
        same_set = [run for run in comparable if titles[run.id] == titles[candidate.id]]
        partners = same_set or comparable
        if len(partners) == 1:
            yield partners[0], candidate
        elif len(baselines) > 1 or len(candidates) > 1:
            log.info(
                "%s is left out: the baseline has no run on %s.", candidate.id, titles[candidate.id]
            )


def _with_other_references(baselines: Sequence[Run], candidates: Sequence[Run]) -> Iterator[Run]:
    """Yield as failures the runs on a baseline's audio that `ref=` did not make comparable."""
    for candidate in candidates:
        baseline, audio = _nearest(baselines, candidate), candidate.record.get("audio_hash")
        reason = why_not_comparable(baseline, candidate)
        if reason and audio and audio == baseline.record.get("audio_hash"):
            yield incomparable(candidate, baseline, reason)


def _own_condition(grid: Grid, titles: Mapping[str, str], old: Run, new: Run) -> str | None:
    """Name the candidate's perturbation if it differs from the baseline's, or else return None."""
    before, after = (grid.materials[titles[run.id]].perturbation for run in (old, new))
    return None if after == before else after or "no perturbation"


def _nearest(baselines: Sequence[Run], attempt: Run) -> Run:
    """Return the baseline's run on the test set that an unusable attempt was meant for."""

    def agreement(run: Run) -> tuple[bool, ...]:
        return (
            run.request.test_set == attempt.request.test_set,
            run.row["data_hash"] == attempt.row["data_hash"],
            run.record["config"].get("perturb") == attempt.record["config"].get("perturb"),
        )

    return max(baselines, key=agreement)


def _not_comparable(baselines: Sequence[Run], candidate: Run) -> RequestError:
    baseline = _nearest(baselines, candidate)
    reason = why_not_comparable(baseline, candidate) or (
        "several of the baseline's runs have this data, and none has the candidate's test set "
        "and perturbation. Narrow baseline=."
    )
    return RequestError(f"{baseline.id} and {candidate.id} cannot be compared: {reason}")


def _failed(title: str, baseline: Run, failure: Run) -> MissingResult:
    return MissingResult(
        test_set=title,
        baseline=baseline.id,
        candidate=failure.id,
        candidate_name=str(failure.row["label"] or failure.id),
        reason=describe_failed(failure),
    )


def _never_run(title: str, baseline: Run, name: str) -> MissingResult:
    return MissingResult(
        test_set=title,
        baseline=baseline.id,
        candidate=None,
        candidate_name=name,
        reason="It has no run on this test set.",
    )
