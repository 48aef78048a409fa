"""The report's plots. Series differ in marker and line as well as colour, for print in grey."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from speecheval.compare.speedup import batch_seconds
from speecheval.report.drawing import (
    WIDTH_IN,
    Point,
    Series,
    label_points,
    panels,
    placement,
    scale,
    shorten,
)
from speecheval.report.study import Entry, Study, pareto_front
from speecheval.results.caveats import accuracy_mark, mark_notes, speed_mark

T = TypeVar("T")

_STAGE_LOOKS = {
    "segment": ("#D55E00", "++++"),
    "features": ("#E69F00", "////"), "pad": ("#F0E442", "...."), "to_device": ("#009E73", "xxxx"),
    "infer": ("#9ECAE9", ""), "to_host": ("#CC79A7", "\\\\\\\\"), "decode": ("#333333", ""),
}  # fmt: skip
_MOST_PANELS, _MOST_POINTS, _MOST_BARS, _LENGTH_BINS = 9, 20, 24, 12
_RTFX = "RTFx (times real time)"
_STYLE: Any = {
    "font.size": 9, "axes.titlesize": 9, "legend.frameon": False, "axes.spines.top": False,
    "axes.spines.right": False, "axes.axisbelow": True, "grid.color": "0.9", "hatch.linewidth": 0.5,
    "lines.markersize": 5, "lines.linewidth": 1.3, "savefig.dpi": 200,
    # Publishers refuse Type 3 fonts, and a $ in a model's name is no formula.
    "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    png: bytes
    pdf: bytes


def draw_plots(study: Study) -> list[Plot]:
    """Draw each plot that has something to show."""
    drawings = {
        "wer_vs_speed": (
            wer_against_speed,
            "The error rate, with its 95% interval, against speed. A number is the table's run.",
        ),
        "stages": (time_by_stage, "Time by stage, without the wait for audio."),
        "throughput": (throughput_against_batch_size, "Throughput against batch size."),
        "latency": (latency_against_length, "The latency of a batch against its longest audio."),
    }
    plots = []
    with matplotlib.rc_context(_STYLE):
        for name, (draw, caption) in drawings.items():
            if figure := draw(study):
                caption = f"{caption} {figure.get_label()}".strip()
                plots.append(Plot(name, caption, _saved(figure, "png"), _saved(figure, "pdf")))
    return plots


def wer_against_speed(study: Study) -> Figure | None:
    known = {g.title: [e for e in _timed(g.entries) if e.error is not None] for g in study.groups}
    groups = [group for group in study.groups if known[group.title]][:_MOST_PANELS]
    if sum(len(known[group.title]) for group in groups) < 2:
        return None
    metrics, series = {group.metric.upper() for group in groups}, Series.of(study)
    is_mixed = len(metrics) > 1
    titles = [group.title + f" ({group.metric.upper()})" * is_mixed for group in groups]
    figure, grid = panels(titles, _RTFX, f"{'error rate' if is_mixed else min(metrics)} (%)")
    front_look: Any = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}
    other_look: Any = {"color": "0.75", "marker": ".", "markersize": 3, "linestyle": "none"}
    labels, shown, extras = {}, [], {}
    for axes, group in zip(grid, groups, strict=True):
        entries = known[group.title]
        named = [e for e in series.among(group.featured(_MOST_POINTS)) if e in entries]
        if others := [_point(entry) for entry in entries if entry not in named]:
            axes.plot(*zip(*others, strict=True), **other_look)
            extras["other runs"] = Line2D([], [], **other_look)
        if (front := pareto_front(entries))[1:]:
            axes.step(*zip(*map(_point, front), strict=True), where="post", **front_look)
            extras["Pareto front"] = Line2D([], [], **front_look)
        for entry in named:
            (speed, error), look = _point(entry), series.look(entry)
            if (low := entry.rate.low) is not None and (high := entry.rate.high) is not None:
                ends = [100 * low, 100 * high]
                axes.plot([speed] * 2, ends, color=look["color"], alpha=0.4, lw=1, marker="_")
            axes.plot(speed, error, **look, zorder=3)
        # The legend is enough for a series with one point in each of several panels.
        counts = Counter(map(series.name, named))
        is_numbered = not groups[1:] or max(counts.values(), default=0) > 1
        labels[axes] = [
            (_point(e), (f"{e.number}" * is_numbered + _marks(e)).strip()) for e in named
        ]
        shown += named
    points = [_point(entry) for group in groups for entry in known[group.title]]
    ends = [100 * end for entry in shown for end in entry.rate[1:] if end is not None]
    scale(grid[0], "x", [speed for speed, _ in points])
    scale(grid[0], "y", [*ends, *(error for _, error in points)])
    series.legend(figure, shown, extras, linestyle="none")
    label_points(figure, labels)
    return _noting(figure, shown, sum(map(len, known.values())))


def time_by_stage(study: Study) -> Figure | None:
    # A function is timed from end to end, and has no stages.
    every = [entry for entry in _timed(study.entries) if entry.run.row["runtime"] != "function"]
    ranked = chain(*zip_longest(*(group.featured(_MOST_BARS) for group in study.groups)))
    entries = sorted([e for e in ranked if e in every][:_MOST_BARS], key=lambda e: e.number)
    if not entries:
        return None
    bar_in = 0.36 if any(map(placement, entries)) else 0.26
    figure = Figure((WIDTH_IN, 1.1 + bar_in * len(entries)), layout="constrained")
    axes = figure.subplots()
    left = np.zeros(len(entries))
    stages = [
        name
        for name in _STAGE_LOOKS
        if name != "segment" or any(e.row["segment_s"] for e in entries)
    ]
    for stage in stages:
        widths = [1000 * (e.row[f"{stage}_s"] or 0) / e.run.row["audio_s"] for e in entries]
        colour, hatch = _STAGE_LOOKS[stage]
        bars = axes.barh(
            range(len(entries)), widths, 0.7, left, color=colour, hatch=hatch, label=stage,
            edgecolor="0.2", linewidth=0.3,
        )  # fmt: skip
        left += widths
    axes.bar_label(
        bars, [f"{t:.3g}" if t < 1000 else f"{t:,.0f}" for t in left], padding=3, fontsize=8
    )
    sets = {e: f" on {g.title}" * bool(study.groups[1:]) for g in study.groups for e in g.entries}
    names = [
        f"{shorten(e.label + sets[e], 44)} ({e.number}){speed_mark(e.run.row)}"
        + placement(e).replace(" (", "\n(", 1)
        for e in entries
    ]
    axes.set_yticks(range(len(entries)), names)
    axes.set(xlabel="ms for each second of audio", xlim=(0, 1.14 * left.max()))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(stages), columnspacing=0.8)
    return _noting(figure, entries, len(every))


def throughput_against_batch_size(study: Study) -> Figure | None:
    series, lines = Series.of(study), {}
    for group in study.groups:
        by_series = _grouped(series.among(_timed(group.entries)), series.name).values()
        if any(len({entry.run.row["batch_size"] for entry in own}) > 1 for own in by_series):
            lines[group.title] = [sorted(own, key=_throughput) for own in by_series]
    if not (titles := list(lines)[:_MOST_PANELS]):
        return None
    figure, grid = panels(titles, "batch size", _RTFX)
    labels = {}
    for axes, title in zip(grid, titles, strict=True):
        for own in lines[title]:
            points = zip(*map(_throughput, own), strict=True)
            axes.plot(*points, **series.look(own[0]), markevery=1 + len(own) // 12)
        members = chain(*lines[title])
        labels[axes] = [(_throughput(e), speed_mark(e.run.row).strip()) for e in members]
    shown = [entry for title in titles for entry in chain(*lines[title])]
    sizes = sorted({entry.run.row["batch_size"] for entry in shown})
    ticks = sizes[:1]
    for size in sizes:
        ticks += [size] * (
            size >= ticks[-1] * (sizes[-1] / sizes[0]) ** (0.2 if grid[1:] else 0.08)
        )
    grid[0].set_xscale("log", base=2)
    grid[0].set_xticks(ticks, map(str, ticks))
    grid[0].xaxis.set_minor_locator(NullLocator())
    scale(grid[0], "y", [entry.run.row["rtfx"] for entry in shown])
    series.legend(figure, shown, {})
    label_points(figure, labels)
    return _noting(figure, shown, len(_timed(study.entries)))


def latency_against_length(study: Study) -> Figure | None:
    """A series' batches from every test set make one line. A busy machine's are left out."""
    series = Series.of(study)
    entries = [e for e in series.among(study.entries) if e.batches and not e.contended]
    curves: dict[int, list[tuple[list[Entry], np.ndarray]]] = defaultdict(list)
    entries.sort(key=_size)
    for (size, _), own in _grouped(entries, lambda e: (_size(e), series.name(e))).items():
        # A last batch that is not full would look fast for its length.
        batches = [batch for entry in own for batch in entry.batches if batch["rows"] >= size]
        if len({batch["longest_s"] for batch in batches}) > 1:
            pairs = np.array(sorted((b["longest_s"], 1000 * batch_seconds(b)) for b in batches))
            bins = np.array_split(pairs, min(len(pairs), _LENGTH_BINS))
            curves[size].append((own, np.array([np.median(each, axis=0) for each in bins]).T))
    if not curves:
        return None
    places = np.linspace(0, len(curves) - 1, min(len(curves), 6)).round().astype(int)
    sizes = [list(curves)[place] for place in places]
    titles = [f"batch size {size}" for size in sizes]
    figure, grid = panels(titles, "longest audio (s)", "median latency (ms)")
    for axes, size in zip(grid, sizes, strict=True):
        for own, curve in curves[size]:
            axes.plot(*curve, **series.look(own[0]), markersize=4)
    scale(grid[0], "y", [ms for size in sizes for _, curve in curves[size] for ms in curve[1]])
    shown = [entry for size in sizes for own, _ in curves[size] for entry in own]
    series.legend(figure, shown, {})
    return _noting(figure, shown, len(study.entries))


def _noting(figure: Figure, shown: Sequence[Entry], count: int) -> Figure:
    """Give a figure, as its label, what its caption has to add."""
    part = [f"It shows {len(shown):,} of {count:,} runs."] * (len(shown) < count)
    figure.set_label(" ".join(part + mark_notes(entry.run.row for entry in shown)))
    return figure


def _point(entry: Entry) -> Point:
    return entry.run.row["rtfx"], 100 * (entry.error or 0)


def _size(entry: Entry) -> int:
    return int(entry.run.row["batch_size"])


def _throughput(entry: Entry) -> Point:
    return _size(entry), entry.run.row["rtfx"]


def _marks(entry: Entry) -> str:
    return speed_mark(entry.run.row) + accuracy_mark(entry.run.row)


def _timed(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.run.row["rtfx"]]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], T]) -> dict[T, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _saved(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    figure.set_layout_engine("none")  # Its next format need not be laid out again.
    return stream.getvalue()
