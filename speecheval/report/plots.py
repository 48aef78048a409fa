"""The report's plots. Series differ in marker and line as well as colour, for print in grey."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from speecheval.measure.clock import STAGES
from speecheval.report.settings import label
from speecheval.report.speedup import batch_seconds
from speecheval.report.study import Entry, Study
from speecheval.results.caveats import BUSY, accuracy_mark, speed_mark

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvP<X>*h"
_LINES = ("-", "--", "-.", ":")
_STAGE_LOOKS = {
    "features": ("#E69F00", "////"), "pad": ("#F0E442", "...."), "to_device": ("#009E73", "xxxx"),
    "infer": ("#9ECAE9", ""), "to_host": ("#CC79A7", "\\\\\\\\"), "decode": ("#333333", ""),
}  # fmt: skip
_WIDTH_IN = 6.3
_LENGTH_BINS = 12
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
    """Draw each plot for which the runs have figures."""
    drawings = {
        "wer_vs_speed": (
            wer_against_speed,
            "The error rate, with its 95% interval, against speed. Numbers are the table's runs.",
        ),
        "stages": (time_by_stage, "Time by stage, without the wait for audio."),
        "throughput": (throughput_against_batch_size, "Throughput against batch size."),
        "latency": (latency_against_length, "The latency of a batch against its longest audio."),
    }
    plots = []
    with matplotlib.rc_context(_STYLE):
        for name, (draw, caption) in drawings.items():
            if figure := draw(study):
                plots.append(Plot(name, caption, _saved(figure, "png"), _saved(figure, "pdf")))
    return plots


def pareto_front(entries: Iterable[Entry]) -> list[Entry]:
    """Return, fastest first, the runs that no other matches in both speed and error.

    One that was timed on a busy machine is left out.
    """
    front: list[Entry] = []
    for entry in sorted(entries, key=lambda e: (-e.run.row["rtfx"], e.error)):
        if not entry.contended and (not front or _point(entry)[1] < _point(front[-1])[1]):
            front.append(entry)
    return front


def _point(entry: Entry) -> tuple[float, float]:
    return entry.run.row["rtfx"], 100 * (entry.error or 0)


def _marked_number(entry: Entry) -> str:
    return f"{entry.number}{speed_mark(entry.run.row)}{accuracy_mark(entry.run.row)}"


def wer_against_speed(study: Study) -> Figure | None:
    panels = {
        index: [e for e in _timed(group.entries) if e.error is not None]
        for index, group in enumerate(study.groups)
    }
    panels = {index: entries for index, entries in panels.items() if entries}
    if not panels:
        return None
    series = _Series.of(study)
    figure, grid = _panels(len(panels))
    front_look: Any = {"color": "0.35", "linewidth": 1, "linestyle": "--"}
    for axes, (index, entries) in zip(grid, panels.items(), strict=True):
        for entry in entries:
            (speed, wer), look = _point(entry), series.look(entry)
            if entry.interval:
                ends = [100 * entry.interval.low, 100 * entry.interval.high]
                axes.plot([speed] * 2, ends, color=look["color"], alpha=0.4, lw=1, marker="_")
            axes.plot(speed, wer, **look, zorder=3)
        _number_points(axes, entries)
        speeds, wers = np.reshape([_point(entry) for entry in pareto_front(entries)], (-1, 2)).T
        group = study.groups[index]
        axes.step(speeds, wers, where="post", **front_look)
        axes.plot(speeds, wers, "o", markersize=11, markerfacecolor="none", color="0.35", mew=0.8)
        axes.set(
            xlabel="RTFx (times real time)", ylabel=f"{group.metric.upper()} (%)", title=group.title
        )
        _scale(axes, "x", [entry.run.row["rtfx"] for entry in entries])
    ring = Line2D([], [], marker="o", markersize=9, markerfacecolor="none", mew=0.8, **front_look)
    shown = [entry for entries in panels.values() for entry in entries]
    series.legend(figure, shown, {"Pareto front": ring}, linestyle="none")
    return figure


def _number_points(axes: Axes, entries: Sequence[Entry]) -> None:
    """Neighbours in speed often share their WER, so their numbers take turns above and below."""
    for place, entry in enumerate(sorted(entries, key=lambda entry: entry.run.row["rtfx"])):
        offset = 3, (7, -14, 17, -24)[place % (4 if len(entries) > 8 else 2)]
        axes.annotate(
            _marked_number(entry), _point(entry), offset, textcoords="offset points", fontsize=8
        )


def time_by_stage(study: Study) -> Figure | None:
    if not (entries := _timed(study.entries)):
        return None
    figure = Figure((_WIDTH_IN, 1.1 + 0.26 * len(entries)), layout="constrained")
    axes = figure.subplots()
    left = np.zeros(len(entries))
    for stage in (stage for stage in STAGES if stage != "load"):
        widths = [1000 * e.run.row[f"{stage}_s"] / e.run.row["audio_s"] for e in entries]
        colour, hatch = _STAGE_LOOKS[stage]
        bars = axes.barh(
            range(len(entries)), widths, 0.7, left, color=colour, hatch=hatch, label=stage,
            edgecolor="0.2", linewidth=0.3,
        )  # fmt: skip
        left += widths
    axes.bar_label(bars, [f"{total:.3g}" for total in left], padding=3, fontsize=8)
    axes.set_yticks(
        range(len(entries)), [f"{_marked_number(e)}  {_short(e.label)}" for e in entries]
    )
    axes.set(xlabel="ms for each second of audio", xlim=(0, 1.12 * left.max()))
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(_STAGE_LOOKS), columnspacing=1.2)
    return figure


def throughput_against_batch_size(study: Study) -> Figure | None:
    if not (entries := _timed(study.entries)):
        return None
    series = _Series.of(study)
    figure, (axes,) = _panels(1)
    for members in _grouped(entries, series.name).values():
        pairs = sorted((entry.run.row["batch_size"], entry.run.row["rtfx"]) for entry in members)
        axes.plot(*zip(*pairs, strict=True), **series.look(members[0]))
        for row in (entry.run.row for entry in members if entry.contended):
            axes.annotate(
                BUSY, (row["batch_size"], row["rtfx"]), (4, 4), textcoords="offset points"
            )
    sizes = sorted({entry.run.row["batch_size"] for entry in entries})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="batch size", ylabel="RTFx (times real time)")
    _scale(axes, "y", [entry.run.row["rtfx"] for entry in entries])
    series.legend(figure, entries)
    return figure


def latency_against_length(study: Study) -> Figure | None:
    if not (entries := [entry for entry in study.entries if entry.batches]):
        return None
    series = _Series.of(study)
    by_size = sorted(_grouped(entries, lambda entry: entry.run.row["batch_size"]).items())
    figure, grid = _panels(len(by_size))
    for axes, (size, members) in zip(grid, by_size, strict=True):
        shown: list[float] = []
        for entry in members:
            # A last batch that is not full would look fast for its length.
            full = [batch for batch in entry.batches if batch["rows"] >= size] or entry.batches
            pairs = np.array(sorted((b["longest_s"], 1000 * batch_seconds(b)) for b in full))
            bins = np.array_split(pairs, min(len(pairs), _LENGTH_BINS))
            lengths, latencies = np.array([np.median(each, axis=0) for each in bins]).T
            axes.plot(lengths, latencies, **series.look(entry), markersize=4)
            shown += list(latencies)
        axes.set(xlabel="longest audio in the batch (s)", ylabel="median latency (ms)")
        axes.set_title(f"batch size {size}")
        _scale(axes, "y", shown)
    series.legend(figure, entries)
    return figure


@dataclass(frozen=True)
class _Series:
    """Runs that differ in batch size alone are one series, which looks the same in every plot."""

    keys: Sequence[str]
    names: Sequence[str]

    @classmethod
    def of(cls, study: Study) -> "_Series":
        keys = [key for key in study.keys if key != "batch_size"]
        return cls(keys, list(dict.fromkeys(label(entry.run, keys) for entry in study.entries)))

    def name(self, entry: Entry) -> str:
        return label(entry.run, self.keys)

    def look(self, entry: Entry) -> dict[str, Any]:
        index = self.names.index(self.name(entry))
        choices = {"color": _COLOURS, "marker": _MARKERS, "linestyle": _LINES}
        return {key: values[index % len(values)] for key, values in choices.items()}

    def legend(
        self,
        figure: Figure,
        entries: Sequence[Entry],
        more: dict[str, Line2D] | None = None,
        **look: Any,
    ) -> None:
        lines = {self.name(e): Line2D([], [], **self.look(e) | look) for e in entries} | (
            more or {}
        )
        names = [_short(name) for name in lines]
        columns = max(1, min(len(names), 88 // (max(map(len, names)) + 8)))
        figure.set_figheight(figure.get_figheight() + 0.2 * ceil(len(names) / columns))
        figure.legend(lines.values(), names, loc="outside lower center", ncols=columns)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = ceil(count / columns)
    figure = Figure((_WIDTH_IN, 3.2 if count == 1 else 2.5 * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in grid:
        axes.grid()
    return figure, grid


def _scale(axes: Axes, name: str, values: Sequence[float]) -> None:
    """Start at zero, unless the values span more than a decade and need a logarithmic axis."""
    if max(values) <= 10 * min(values):
        axes.set(**{f"{name}lim": (0, 1.1 * max(values))})
        return
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 200 * min(values) else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _timed(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.run.row["rtfx"]]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _short(text: str, most: int = 56) -> str:
    """Long paths differ at their ends. The table has every name in full."""
    return text if len(text) <= most else f"{text[:12]}\u2026{text[13 - most :]}"


def _saved(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    return stream.getvalue()
