"""Builds a report's `Study` from stored runs: chooses the baselines, and compares the runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

from speecheval.compare.comparison import compare, settle_metric
from speecheval.compare.criteria import Criteria
from speecheval.compare.grid import build_grid
from speecheval.compare.speakers import shared_speakers
from speecheval.compare.speedup import Retimer, require_offline
from speecheval.compare.systems import System, note_former_scoring, scored_row
from speecheval.measure.contention import is_contended
from speecheval.report.study import Entry, Group, Rate, Study, read_among, stored_rate
from speecheval.results.migrations import has_current_intervals
from speecheval.results.run import Run
from speecheval.results.scenarios import is_offline
from speecheval.results.schema import Row
from speecheval.scoring.metrics import METRICS, Metric
from speecheval.scoring.scored_utterances import error_interval, paired_units


def build_study(
    runs: Sequence[Run], baseline: Run | None, criteria: Criteria, retimer: Retimer | None = None
) -> Study:
    """Group the runs by test set, and compare each run with its test set's baseline.

    On each test set, the baseline is the run with the same model and settings as `baseline`.
    Without such a run, a baseline is chosen automatically: an offline run is preferred, then fp32,
    and then PyTorch.
    """
    if baseline and all(run.id != baseline.id for run in runs):
        runs = [baseline, *runs]
    grid = build_grid(runs)
    if retimer:  # Refuse before the first model runs again.
        compared = [members for members in grid.sets.values() if len(members) > 1]
        require_offline("retime", chain.from_iterable(compared))
    note_former_scoring(grid.sets.values())
    sets_per_system = Counter(grid.systems.values())

    def preference(run: Run) -> tuple[bool, bool, bool, int, bool]:
        return (
            is_offline(run.row),
            run.row["precision"] == "fp32",
            run.row["runtime"] == "torch",
            sets_per_system[grid.systems[run.id]],
            not is_contended(run.row["contention"]),
        )

    baseline_name = grid.systems[(baseline or max(runs, key=preference)).id]
    groups, number = [], 0
    for title, members in grid.sets.items():
        first = max(
            members, key=lambda run: (grid.systems[run.id] == baseline_name, preference(run))
        )
        speakers = shared_speakers(members)
        base = read_among(first, members, speakers)
        metric = settle_metric(criteria, base, members)
        set_criteria = replace(criteria, metric=metric)
        entries = []
        for run in (first, *(run for run in members if run is not first)):
            system, comparison, units = base, None, None
            if run is not first:
                system = read_among(run, members, speakers)
                comparison = compare(base, system, set_criteria, retimer, listed=False)
                if len(grid.sets) > 1:
                    pairs = [(each, system.outputs[each.transcript.id]) for each in base.labelled]
                    units = paired_units(pairs, metric)
            row = scored_row(run, members)
            if speakers or not has_current_intervals(row):
                row = _with_new_intervals(row, system)
            rate = _rate(system, row, metric)
            number += 1
            entry = Entry(
                number=number,
                run=run,
                row=row,
                label=grid.systems[run.id],
                rate=rate,
                wer=rate if metric == "wer" else _rate(system, row, "wer"),
                comparison=comparison,
                units=units,
            )
            entries.append(entry)
        groups.append(Group(grid.materials[title], metric, entries, speakers))
    return Study(
        keys=grid.keys,
        system_keys=grid.system_keys,
        groups=groups,
        baseline=baseline_name,
        margin=criteria.margin,
    )


def _with_new_intervals(row: Row, system: System) -> Row:
    """Replace a run's stored intervals, so that they come from the same method as the others'."""
    columns = dict(row)
    for metric in METRICS:
        if columns[metric] is not None:
            interval = error_interval(system.labelled, metric)
            columns[f"{metric}_low"] = interval.low if interval else None
            columns[f"{metric}_high"] = interval.high if interval else None
    return cast(Row, columns)


def _rate(system: System, row: Row, metric: Metric) -> Rate:
    """Return a run's error rate and interval. Compute them only if `row` has no stored interval."""
    stored = stored_rate(row, metric)
    if stored.low is not None:
        return stored
    if interval := error_interval(system.labelled, metric):
        return Rate(system.error(metric), interval.low, interval.high)
    return Rate(system.error(metric))
