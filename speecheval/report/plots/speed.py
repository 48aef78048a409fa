"""The plots of speed: against the error rate, by stage, by batch size and by audio length."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from speecheval.report.plots.drawing import (
    MOST_PANELS,
    WIDTH_IN,
    PlotSeries,
    Point,
    error_label,
    featured_entries,
    interval_percent,
    label_points,
    metric_names,
    panels,
    placement,
    scale_panels,
    scale_x,
    set_titles,
    shorten,
)
from speecheval.report.plots.legend import (
    Keys,
    add_legend,
    draw_interval,
    mark_keys,
    text_key,
    with_caption,
)
from speecheval.report.study import Entry, Study, pareto_front
from speecheval.results.caveats import accuracy_mark, merge_marks, speed_mark
from speecheval.results.formatting import joined
from speecheval.results.scenarios import is_streaming, service_note
from speecheval.results.schema import Row

T = TypeVar("T")

_MOST_POINTS = 20
_MOST_BARS = 24
_MOST_BATCH_SIZES = 6
_LENGTH_BINS = 12
_RTFX = "RTFx (times real time)"
# A stage is drawn only if it takes this share of the longest bar in some run.
_VISIBLE_SHARE = 0.004
# The name, the colour and the hatching of each stage.
_STAGE_STYLES = {
    "segment": ("segmentation", "#D55E00", "++++"),
    "features": ("features", "#E69F00", "////"),
    "pad": ("padding", "#F0E442", "...."),
    "to_device": ("to device", "#009E73", "xxxx"),
    "infer": ("inference", "#9ECAE9", ""),
    "to_host": ("to host", "#CC79A7", "\\\\\\\\"),
    "decode": ("decoding", "#333333", ""),
}
_FRONT_STYLE: dict[str, Any] = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}
_OTHER_STYLE: dict[str, Any] = {"color": "0.75", "marker": ".", "ms": 3, "linestyle": "none"}


def wer_against_speed(study: Study) -> Figure | None:
    measured = {
        group.title: [entry for entry in _timed(group.entries) if entry.error is not None]
        for group in study.groups
    }
    groups = [group for group in study.groups if measured[group.title]][:MOST_PANELS]
    points = [_point(entry) for group in groups for entry in measured[group.title]]
    if len(points) < 2:
        return None
    titles, heading = set_titles(groups)
    figure, grid = panels(titles, _RTFX, [error_label(group.metric) for group in groups])
    if heading:
        figure.suptitle(heading)
    series = PlotSeries(study)
    labels, shown, heights = {}, [], []
    extra: Keys = {}
    for axes, group in zip(grid, groups, strict=True):
        entries = measured[group.title]
        named = [entry for entry in series.among(group.featured(_MOST_POINTS)) if entry in entries]
        if others := [_point(entry) for entry in entries if entry not in named]:
            axes.plot(*zip(*others, strict=True), **_OTHER_STYLE)
            extra["other runs"] = Line2D([], [], **_OTHER_STYLE)
        front = pareto_front(entries)
        if len(front) > 1:
            axes.step(*zip(*map(_point, front), strict=True), where="post", **_FRONT_STYLE)
            extra["Pareto front"] = Line2D([], [], **_FRONT_STYLE)
        for entry in named:
            style = series.style(entry)
            extra |= draw_interval(
                axes, _rtfx(entry), interval_percent(entry), color=style["color"]
            )
            axes.plot(*_point(entry), **style, zorder=3)
        # Points are numbered only where the legend cannot tell them apart.
        is_numbered = any(count > 1 for count in Counter(map(series.name, named)).values())
        if is_numbered:
            extra.setdefault("run in the table", text_key(str(named[0].number)))
        labels[axes] = [(_point(entry), _point_label(entry, is_numbered)) for entry in named]
        shown += named
        ends = [end for entry in named for end in interval_percent(entry)]
        heights.append([*(error for _, error in map(_point, entries)), *ends])
    scale_x(grid[0], [speed for speed, _ in points])
    own_axes = scale_panels(grid, heights)
    marks = [_point_label(entry, is_numbered=False) for entry in shown]
    add_legend(figure, series.keys(shown, linestyle="none"), extra | mark_keys(marks))
    label_points(figure, labels)
    return with_caption(
        figure,
        f"{metric_names(groups)} against speed.",
        service_note(_rows(shown)),
        own_axes,
        rows=_rows(shown),
        total=sum(map(len, measured.values())),
        marks=marks,
    )


def time_by_stage(study: Study) -> Figure | None:
    with_stages = [entry for entry in study.entries if _rtfx(entry) and entry.run.has_network]
    eligible = set(with_stages) & set(_first_perturbation(study))
    featured = [entry for entry in featured_entries(study, _MOST_BARS) if entry in eligible]
    entries = sorted(featured[:_MOST_BARS], key=lambda entry: entry.number)
    if not entries:
        return None
    bar_in = 0.36 if any(map(placement, entries)) else 0.26
    figure = Figure((WIDTH_IN, 0.75 + bar_in * len(entries)), layout="constrained")
    axes = figure.subplots()
    stages_ms = {
        stage: np.array([(entry.run.column(f"{stage}_s") or 0) for entry in entries])
        / [entry.row["audio_s"] / 1000 for entry in entries]
        for stage in _STAGE_STYLES
    }
    totals_ms = np.sum(list(stages_ms.values()), axis=0)
    starts_ms = np.zeros(len(entries))
    keys: Keys = {}
    too_short = []
    for stage, widths_ms in stages_ms.items():
        name, colour, hatch = _STAGE_STYLES[stage]
        if widths_ms.max() < _VISIBLE_SHARE * totals_ms.max():
            if widths_ms.any():
                too_short.append(name)
            continue
        bars = axes.barh(
            range(len(entries)),
            widths_ms,
            height=0.7,
            left=starts_ms,
            color=colour,
            hatch=hatch,
            edgecolor="0.2",
            linewidth=0.3,
        )
        keys[name] = bars[0]
        starts_ms += widths_ms
    totals = [f"{total:.3g}" if total < 1000 else f"{total:,.0f}" for total in totals_ms]
    axes.bar_label(bars, totals, padding=3, fontsize=8)
    labels = [_bar_label(entry, study) for entry in entries]
    axes.set_yticks(range(len(entries)), labels)
    axes.set(xlabel="ms for each second of audio", xlim=(0, 1.14 * totals_ms.max()))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.grid(axis="x")
    marks = [speed_mark(entry.row) for entry in entries]
    add_legend(figure, keys, mark_keys(marks))
    return with_caption(
        figure,
        "Time by stage, not counting the time to load audio.",
        f"The totals include stages too short to draw: {joined(too_short)}." if too_short else "",
        rows=_rows(entries),
        total=len(with_stages),
        marks=marks,
    )


def throughput_against_batch_size(study: Study) -> Figure | None:
    series = PlotSeries(study)
    lines_by_set = {}
    for group in study.groups:
        lines = _grouped(series.among(_timed(group.entries)), series.name).values()
        if any(len(set(map(_batch_size, line))) > 1 for line in lines):
            lines_by_set[group.title] = [sorted(line, key=_throughput) for line in lines]
    titles = list(lines_by_set)[:MOST_PANELS]
    if not titles:
        return None
    figure, grid = panels(titles, "batch size", [_RTFX] * len(titles))
    labels, shown = {}, []
    for axes, title in zip(grid, titles, strict=True):
        for line in lines_by_set[title]:
            points = zip(*map(_throughput, line), strict=True)
            axes.plot(*points, **series.style(line[0]), markevery=1 + len(line) // 12)
        entries = list(chain.from_iterable(lines_by_set[title]))
        labels[axes] = [(_throughput(entry), speed_mark(entry.row).strip()) for entry in entries]
        shown += entries
    # Ticks stand at the batch sizes that ran, unless that would crowd them.
    sizes = sorted(set(map(_batch_size, shown)))
    least_step = (sizes[-1] / sizes[0]) ** (0.2 if len(grid) > 1 else 0.08)
    ticks = sizes[:1]
    for size in sizes:
        if size >= ticks[-1] * least_step:
            ticks.append(size)
    grid[0].set_xscale("log", base=2)
    grid[0].set_xticks(ticks, map(str, ticks))
    grid[0].xaxis.set_minor_locator(NullLocator())
    own_axes = scale_panels(grid, [[y for (_, y), _ in each] for each in labels.values()])
    marks = [speed_mark(entry.row) for entry in shown]
    joined_up = [line[0] for title in titles for line in lines_by_set[title] if len(line) > 1]
    keys = series.keys(shown, linestyle="none") | series.keys(joined_up)
    add_legend(figure, keys, mark_keys(marks))
    label_points(figure, labels)
    return with_caption(
        figure,
        "Throughput against batch size.",
        service_note(_rows(shown)),
        own_axes,
        rows=_rows(shown),
        total=len(_timed(study.entries)),
        marks=marks,
    )


def latency_against_length(study: Study) -> Figure | None:
    """Plot batch latency against audio length, with a panel for each batch size.

    Each system gets one curve, pooled over the test sets but not over perturbations. Runs on a busy
    machine are left out.
    """
    series = PlotSeries(study)
    entries = [
        entry for entry in series.among(_timed(_first_perturbation(study))) if not entry.contended
    ]
    curves: dict[int, list[tuple[list[Entry], np.ndarray]]] = defaultdict(list)
    for size, same_size in sorted(_grouped(entries, _batch_size).items()):
        with_batches = [entry for entry in same_size if entry.run.batches()]
        for members in _grouped(with_batches, series.name).values():
            if (curve := _latency_curve(members, size)) is not None:
                curves[size].append((members, curve))
    if not curves:
        return None
    places = np.linspace(0, len(curves) - 1, min(len(curves), _MOST_BATCH_SIZES))
    sizes = [list(curves)[round(place)] for place in places]
    titles = [f"batch size {size}" for size in sizes]
    figure, grid = panels(titles, "longest audio (s)", ["median latency (ms)"] * len(titles))
    shown, latencies_ms = [], []
    for axes, size in zip(grid, sizes, strict=True):
        for members, curve in curves[size]:
            axes.plot(*curve, **series.style(members[0]), markersize=4)
            shown += members
        latencies_ms.append([latency for _, curve in curves[size] for latency in curve[1]])
    own_axes = scale_panels(grid, latencies_ms)
    add_legend(figure, series.keys(shown), {})
    return with_caption(
        figure,
        "The latency of a batch against its longest audio.",
        service_note(_rows(shown)),
        own_axes,
        rows=_rows(shown),
        total=len(study.entries),
    )


def _latency_curve(entries: Sequence[Entry], batch_size: int) -> np.ndarray | None:
    """Bin the runs' batches by audio length, and return each bin's medians as `[2, bins]`.

    Row 0 is the length in seconds, and row 1 the latency in ms. Return None if all the batches have
    the same length.
    """
    points = sorted(
        (batch["longest_s"], 1000 * latency_s)
        for entry in entries
        for batch, latency_s in zip(entry.run.batches(), entry.run.batch_latencies_s(), strict=True)
        if batch["rows"] >= batch_size  # A batch that is not full would look fast for its length.
    )
    if len({length_s for length_s, _ in points}) < 2:
        return None
    bins = np.array_split(np.array(points), min(len(points), _LENGTH_BINS))
    return np.array([np.median(each, axis=0) for each in bins]).T


def _point_label(entry: Entry, is_numbered: bool) -> str:
    marks = merge_marks(speed_mark(entry.row), accuracy_mark(entry.row))
    return f"{entry.number}{marks}" if is_numbered else marks.strip()


def _bar_label(entry: Entry, study: Study) -> str:
    label = shorten(entry.label, 44)
    if len(study.test_sets) > 1:
        title = next(group.title for group in study.test_sets if entry in group.entries)
        label = f"{shorten(entry.label, 36)} on {shorten(title, 24)}"
    label += speed_mark(entry.row)
    return f"{label}\n{placement(entry).strip()}".strip()


def _first_perturbation(study: Study) -> list[Entry]:
    """Return the runs on clean audio, or if there are none, those with the first perturbation."""
    perturbations = [group.material.perturbation for group in study.groups]
    first = None if None in perturbations else perturbations[0]
    groups = [group for group in study.groups if group.material.perturbation == first]
    return [entry for group in groups for entry in group.entries]


def _rows(entries: Iterable[Entry]) -> list[Row]:
    return [entry.row for entry in entries]


def _rtfx(entry: Entry) -> float:
    return entry.row["rtfx"] or 0


def _batch_size(entry: Entry) -> int:
    return entry.row["batch_size"]


def _point(entry: Entry) -> Point:
    return _rtfx(entry), 100 * (entry.error or 0)


def _throughput(entry: Entry) -> Point:
    return _batch_size(entry), _rtfx(entry)


def _timed(entries: Iterable[Entry]) -> list[Entry]:
    """Return the runs with an RTFx, except streaming runs, whose speed depends on their chunks."""
    return [entry for entry in entries if _rtfx(entry) and not is_streaming(entry.row)]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], T]) -> dict[T, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups
