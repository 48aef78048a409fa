"""The plot of latency against the request rate of load tests."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from speecheval.console import counted
from speecheval.report.plots.drawing import (
    MOST_PANELS,
    MOST_SERIES,
    placement,
    series_style,
    short_labels,
)
from speecheval.report.plots.legend import with_caption
from speecheval.report.plots.lines import LinePanel, LinePoint, draw_lines
from speecheval.report.scenario_curves import LOAD_KEYS, name_curves
from speecheval.report.study import Entry, Study
from speecheval.results.caveats import AnyRow, accuracy_mark
from speecheval.results.scenarios import describe_limit, is_load_test, latency_mark, service_note

Trials = Mapping[Entry, Sequence[AnyRow]]


def latency_against_rate(study: Study) -> Figure | None:
    """Plot the median latency, and beside it the percentile that has a limit, for each test set.

    A run with a fixed load is one point. A search for the highest rate has a point for each trial.
    """
    tested = [entry for entry in study.entries if is_load_test(entry.row)]
    if not tested:
        return None
    names = name_curves(study, tested, LOAD_KEYS)
    # With a fixed number in flight no queue builds up, so such runs form a curve of their own.
    names |= {
        entry: f"{names[entry]}, fixed concurrency" for entry in tested if entry.row["concurrency"]
    }
    short = short_labels(list(dict.fromkeys(names.values()))[:MOST_SERIES])
    labels = {
        entry: short[name] + placement(entry) for entry, name in names.items() if name in short
    }
    contents: list[LinePanel] = []
    shown: list[Entry] = []
    without_point = 0
    for group in study.groups:
        trials = {entry: _trials(entry) for entry in group.entries if entry in labels}
        panels = [_panel(group.title, trials, labels, each) for each in _percentiles(trials)]
        drawn = [panel for panel in panels if panel.curves]
        if drawn and len(contents) + len(drawn) <= MOST_PANELS:
            contents += drawn
            shown += trials
            most = sum(map(len, trials.values())) * len(panels)
            without_point += most - sum(len(panel.points) for panel in panels)
    if not contents:
        return None
    series = dict.fromkeys(labels.values())
    figure, notes = draw_lines(
        contents,
        xlabel="requests per second",
        styles={label: series_style(place) for place, label in enumerate(series)},
        off_scale_label="ended early, or requests failed",
        is_x_measured=True,
    )
    too_few = f"Left out for lack of requests: {counted(without_point, 'point')}."
    return with_caption(
        figure,
        "The latency of a request against the request rate.",
        service_note(entry.row for entry in shown),
        too_few if without_point else "",
        notes,
        rows=[entry.row for entry in shown],
        total=len(tested),
        marks=[point.marks for panel in contents for point in panel.points],
    )


def _trials(entry: Entry) -> list[AnyRow]:
    """Return a run's trials, without a search's first probes and the transcribing of leftovers."""
    return [trial for trial in entry.run.trials() if trial["purpose"] in ("load", "search")]


def _percentiles(trials: Trials) -> list[float]:
    """Return the median and the percentiles that have a limit, or else the highest in all runs."""
    limited = {
        entry.run.column("latency_percentile") for entry in trials if entry.row["latency_limit_ms"]
    }
    complete = [each for own in trials.values() for each in own if not each["ended_early"]]
    highest = 99 if all(each["latency_p99_ms"] for each in complete) else 95
    return sorted({50, *(limited or [highest])})


def _panel(title: str, trials: Trials, labels: Mapping[Entry, str], percentile: float) -> LinePanel:
    curves, limits = defaultdict(list), {}
    for entry, own in trials.items():
        for trial in own:
            if (latency_ms := _latency_ms(trial, percentile)) is not None:
                marks = latency_mark(trial) + accuracy_mark(trial)
                point = LinePoint(trial["request_rate"], latency_ms, marks=marks.strip())
                curves[labels[entry]].append(point)
        if entry.row["latency_limit_ms"] and entry.row["latency_percentile"] == percentile:
            limits[f"limit: {describe_limit(entry.row)}"] = entry.row["latency_limit_ms"]
    return LinePanel(
        title=title,
        ylabel=f"p{percentile:g} latency (ms)",
        curves={name: sorted(points, key=lambda each: each.x) for name, points in curves.items()},
        limits=limits,
    )


def _latency_ms(trial: AnyRow, percentile: float) -> float | None:
    """Return a percentile, infinity if it has no bound, or None if there were too few requests."""
    column = f"latency_p{percentile:g}_ms"
    if percentile == trial["latency_percentile"]:
        column = "latency_at_percentile_ms"
    if trial.get(column) is not None:
        return float(trial[column])
    late_share = trial["failed_requests"] / trial["requests"] if trial["requests"] else 0
    return math.inf if trial["ended_early"] or late_share > 1 - percentile / 100 else None
