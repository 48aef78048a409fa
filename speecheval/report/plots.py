"""The report's plots. Series differ in marker and line style, so they can be printed in grey."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from speecheval.report.drawing import (
    WIDTH_IN,
    PlotSeries,
    Point,
    featured_entries,
    label_points,
    panels,
    placement,
    scale,
    shorten,
)
from speecheval.report.study import Entry, Study, pareto_front
from speecheval.results.caveats import accuracy_mark, mark_notes, speed_mark

T = TypeVar("T")

_MOST_PANELS = 9
_MOST_POINTS = 20
_MOST_BARS = 24
_MOST_BATCH_SIZES = 6
_LENGTH_BINS = 12
_RTFX = "RTFx (times real time)"
# The colour and the hatching of each stage.
_STAGE_STYLES = {
    "segment": ("#D55E00", "++++"),
    "features": ("#E69F00", "////"),
    "pad": ("#F0E442", "...."),
    "to_device": ("#009E73", "xxxx"),
    "infer": ("#9ECAE9", ""),
    "to_host": ("#CC79A7", "\\\\\\\\"),
    "decode": ("#333333", ""),
}
_FRONT_STYLE: dict[str, Any] = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}
_OTHER_STYLE: dict[str, Any] = {"color": "0.75", "marker": ".", "ms": 3, "linestyle": "none"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "grid.color": "0.9",
    "hatch.linewidth": 0.5,
    "lines.markersize": 5,
    "lines.linewidth": 1.3,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A $ in a model's name must not start a formula.
    "text.usetex": False,
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    png: bytes
    pdf: bytes


def draw_plots(study: Study) -> list[Plot]:
    """Draw the report's plots, skipping any for which the runs give too little data."""
    drawings = {
        "wer_vs_speed": (
            wer_against_speed,
            "The error rate, with its 95% interval, against speed. Numbers are the table's runs.",
        ),
        "stages": (time_by_stage, "Time by stage, not counting the time to load audio."),
        "throughput": (throughput_against_batch_size, "Throughput against batch size."),
        "latency": (latency_against_length, "The latency of a batch against its longest audio."),
    }
    plots = []
    with matplotlib.rc_context(_STYLE):
        for name, (draw, caption) in drawings.items():
            if figure := draw(study):
                caption = f"{caption} {figure.get_label()}".strip()
                png, pdf = _saved(figure, "png"), _saved(figure, "pdf")
                plots.append(Plot(name=name, caption=caption, png=png, pdf=pdf))
    return plots


def wer_against_speed(study: Study) -> Figure | None:
    measured = {
        group.title: [entry for entry in _timed(group.entries) if entry.error is not None]
        for group in study.groups
    }
    groups = [group for group in study.groups if measured[group.title]][:_MOST_PANELS]
    points = [_point(entry) for group in groups for entry in measured[group.title]]
    if len(points) < 2:
        return None
    if len({group.metric for group in groups}) > 1:
        titles = [f"{group.title} ({group.metric.upper()})" for group in groups]
        figure, grid = panels(titles, _RTFX, "error rate (%)")
    else:
        titles = [group.title for group in groups]
        figure, grid = panels(titles, _RTFX, f"{groups[0].metric.upper()} (%)")
    series = PlotSeries(study)
    labels, shown, extra = {}, [], {}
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
            _draw_with_interval(axes, entry, series.style(entry))
        # With several panels, points are numbered only where a series has more than one point.
        has_repeats = any(count > 1 for count in Counter(map(series.name, named)).values())
        is_numbered = len(groups) == 1 or has_repeats
        labels[axes] = [(_point(entry), _point_label(entry, is_numbered)) for entry in named]
        shown += named
    speeds, errors = zip(*points, strict=True)
    scale(grid[0], "x", speeds)
    scale(grid[0], "y", [*errors, *(end for entry in shown for end in _interval(entry))])
    series.legend(figure, shown, extra, linestyle="none")
    label_points(figure, labels)
    return _with_notes(figure, shown, total=sum(map(len, measured.values())))


def time_by_stage(study: Study) -> Figure | None:
    with_stages = [entry for entry in _timed(study.entries) if entry.run.has_network]
    featured = [entry for entry in featured_entries(study, _MOST_BARS) if entry in with_stages]
    entries = sorted(featured[:_MOST_BARS], key=lambda entry: entry.number)
    if not entries:
        return None
    bar_in = 0.36 if any(map(placement, entries)) else 0.26
    figure = Figure((WIDTH_IN, 1.1 + bar_in * len(entries)), layout="constrained")
    axes = figure.subplots()
    stages = list(_STAGE_STYLES)
    if not any(entry.row["segment_s"] for entry in entries):
        stages.remove("segment")
    totals_ms = np.zeros(len(entries))
    for stage in stages:
        widths_ms = [
            1000 * (entry.run.column(f"{stage}_s") or 0) / entry.row["audio_s"] for entry in entries
        ]
        colour, hatch = _STAGE_STYLES[stage]
        bars = axes.barh(
            range(len(entries)),
            widths_ms,
            height=0.7,
            left=totals_ms,
            color=colour,
            hatch=hatch,
            label=stage,
            edgecolor="0.2",
            linewidth=0.3,
        )
        totals_ms += widths_ms
    totals = [f"{total:.3g}" if total < 1000 else f"{total:,.0f}" for total in totals_ms]
    axes.bar_label(bars, totals, padding=3, fontsize=8)
    axes.set_yticks(range(len(entries)), [_bar_label(entry, study) for entry in entries])
    axes.set(xlabel="ms for each second of audio", xlim=(0, 1.14 * totals_ms.max()))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(stages), columnspacing=0.8)
    return _with_notes(figure, entries, total=len(with_stages))


def throughput_against_batch_size(study: Study) -> Figure | None:
    series = PlotSeries(study)
    lines_by_set = {}
    for group in study.groups:
        lines = _grouped(series.among(_timed(group.entries)), series.name).values()
        if any(len(set(map(_batch_size, line))) > 1 for line in lines):
            lines_by_set[group.title] = [sorted(line, key=_throughput) for line in lines]
    titles = list(lines_by_set)[:_MOST_PANELS]
    if not titles:
        return None
    figure, grid = panels(titles, "batch size", _RTFX)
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
    scale(grid[0], "y", [_rtfx(entry) for entry in shown])
    series.legend(figure, shown)
    label_points(figure, labels)
    return _with_notes(figure, shown, total=len(_timed(study.entries)))


def latency_against_length(study: Study) -> Figure | None:
    """Plot batch latency against audio length, with a panel for each batch size.

    Each system gets one curve, pooled over all test sets. Runs on a busy machine are left out.
    """
    series = PlotSeries(study)
    entries = [entry for entry in series.among(study.entries) if not entry.contended]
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
    figure, grid = panels(titles, "longest audio (s)", "median latency (ms)")
    shown, latencies_ms = [], []
    for axes, size in zip(grid, sizes, strict=True):
        for members, curve in curves[size]:
            axes.plot(*curve, **series.style(members[0]), markersize=4)
            shown += members
            latencies_ms += list(curve[1])
    scale(grid[0], "y", latencies_ms)
    series.legend(figure, shown)
    return _with_notes(figure, shown, total=len(study.entries))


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


def _draw_with_interval(axes: Axes, entry: Entry, style: dict[str, Any]) -> None:
    speed, error = _point(entry)
    if ends := _interval(entry):
        axes.plot([speed, speed], ends, color=style["color"], alpha=0.4, lw=1, marker="_")
    axes.plot(speed, error, **style, zorder=3)


def _point_label(entry: Entry, is_numbered: bool) -> str:
    marks = speed_mark(entry.row) + accuracy_mark(entry.row)
    return f"{entry.number}{marks}" if is_numbered else marks.strip()


def _bar_label(entry: Entry, study: Study) -> str:
    name = entry.label
    if len(study.groups) > 1:
        name += next(f" on {group.title}" for group in study.groups if entry in group.entries)
    label = f"{shorten(name, 44)} ({entry.number}){speed_mark(entry.row)}"
    return f"{label}\n{placement(entry).strip()}".strip()


def _with_notes(figure: Figure, shown: Sequence[Entry], total: int) -> Figure:
    """Attach notes for the caption to a figure, where `figure.get_label()` will find them.

    The notes explain the footnote marks. If the plot omits some of the `total` runs, a note says
    so.
    """
    notes = mark_notes(entry.row for entry in shown)
    if len(shown) < total:
        notes.insert(0, f"It shows {len(shown):,} of {total:,} runs.")
    figure.set_label(" ".join(notes))
    return figure


def _rtfx(entry: Entry) -> float:
    return entry.row["rtfx"] or 0


def _batch_size(entry: Entry) -> int:
    return entry.row["batch_size"]


def _point(entry: Entry) -> Point:
    return _rtfx(entry), 100 * (entry.error or 0)


def _interval(entry: Entry) -> list[float]:
    return [100 * end for end in (entry.rate.low, entry.rate.high) if end is not None]


def _throughput(entry: Entry) -> Point:
    return _batch_size(entry), _rtfx(entry)


def _timed(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if _rtfx(entry)]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], T]) -> dict[T, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _saved(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    figure.set_layout_engine("none")  # Saving in a second format can reuse this layout.
    return stream.getvalue()
