"""What the plots share: a look for each system, common axes, and labels that stay apart."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from math import ceil, cos, radians, sin
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from speecheval.report.study import Entry, Study
from speecheval.results.names import short_names

WIDTH_IN = 6.3
MOST_SERIES = 10
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvP<X>*h"
_LINES = ("-", "--", "-.", ":")
_MARKER_PT, _NEAR_PT = 5, 11

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    """Runs of one system, at any batch size and on any test set, look the same in every plot.

    `names` has each run's series by id, and `shown` the few series that have a look.
    """

    names: Mapping[str, str]
    shown: Sequence[str]

    @classmethod
    def of(cls, study: Study) -> "Series":
        names = {entry.run.id: entry.label for entry in study.entries}
        if "batch_size" in study.system_keys:
            keys = [key for key in study.system_keys if key != "batch_size"]
            names = short_names([entry.run for entry in study.entries], keys)
        ranked = chain(*zip_longest(*(g.featured(3 * MOST_SERIES) for g in study.groups)))
        every = chain(filter(None, ranked), study.entries)
        shown = list(dict.fromkeys(names[entry.run.id] for entry in every))[:MOST_SERIES]
        return cls(names, [name for name in dict.fromkeys(names.values()) if name in shown])

    def name(self, entry: Entry) -> str:
        return self.names[entry.run.id]

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        return [entry for entry in entries if self.name(entry) in self.shown]

    def look(self, entry: Entry) -> dict[str, Any]:
        index = self.shown.index(self.name(entry))
        choices = {"color": _COLOURS, "marker": _MARKERS, "linestyle": _LINES}
        return {key: values[index % len(values)] for key, values in choices.items()}

    def legend(
        self, figure: Figure, entries: Iterable[Entry], more: Mapping[str, Line2D], **look: Any
    ) -> None:
        ordered = sorted(entries, key=lambda entry: self.shown.index(self.name(entry)))
        lines = {self.name(e): Line2D([], [], **self.look(e) | look) for e in ordered} | {**more}
        elsewhere = {self.name(entry): placement(entry) for entry in ordered}
        names = [shorten(name) + elsewhere.get(name, "") for name in lines]
        columns = max(1, min(len(names), 84 // (max(map(len, names)) + 8)))
        figure.set_figheight(figure.get_figheight() + 0.2 * ceil(len(names) / columns))
        figure.legend(lines.values(), names, loc="outside lower center", ncols=columns)


def placement(entry: Entry) -> str:
    """Say in a label which parts ran elsewhere, as a plot may be printed without its caption."""
    return f" ({parts})" if (parts := entry.row["ran_elsewhere"]) else ""


def panels(titles: Sequence[str], xlabel: str, ylabel: str) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = ceil(len(titles) / columns)
    figure = Figure((WIDTH_IN, 3.2 if columns == 1 else 0.5 + 2.1 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    while len(grid) > len(titles):
        grid.pop().remove()
    for place, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        axes.grid()
        axes.set(title=shorten(title, 72 // columns), ylabel=ylabel * (place % columns == 0))
        if place + columns >= len(grid):
            axes.set_xlabel(xlabel)
            axes.tick_params(labelbottom=True)
    return figure, grid


def scale(axes: Axes, name: str, values: Sequence[float]) -> None:
    """Start at zero, unless the values span more than a decade and need a logarithmic axis."""
    axis, low, high = axes.xaxis if name == "x" else axes.yaxis, min(values), max(values)
    if low <= 0 or high <= 10 * low:
        top = 1.15 * high or 1
        axes.set(**{f"{name}lim": (0 if low > top / 20 else -top / 20, top)})
        axis.set_major_locator(MaxNLocator(4 if name == "x" else 6, steps=[1, 2, 5, 10]))
    else:
        margin = (high / low) ** 0.1
        axes.set(**{f"{name}scale": "log", f"{name}lim": (low / margin, high * margin)})
        subs = (1, 2, 5) if high < (20 if name == "x" else 200) * low else (1,)
        axis.set_major_locator(LogLocator(subs=subs, numticks=12 if subs[1:] else 6))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def label_points(figure: Figure, labels: Mapping[Axes, Sequence[tuple[Point, str]]]) -> None:
    """Put each text at the nearest free place, with a line to its point if that is not close.

    The figure must be complete, as this fixes its layout.
    """
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    pixels = figure.dpi / 72
    for axes, own in labels.items():
        centres = [axes.transData.transform(point) for point, _ in own]
        taken = [Bbox([centre, centre]).padded(_MARKER_PT * pixels) for centre in centres]
        for (point, text), centre in zip(own, centres, strict=True):
            if not text:
                continue
            probe = Text(text=text, fontsize=8, ha="center", va="center", figure=figure)
            box = probe.get_window_extent().padded(pixels)
            spots = (
                (reach * cos(radians(angle)), reach * sin(radians(angle)))
                for reach in range(_NEAR_PT, 150, 5)
                for angle in (45, 0, 135, -45, 180, -135, 90, -90, 20, 160, -20, -160, 70, 110)
            )
            for x, y in spots:
                placed = box.translated(centre[0] + x * pixels, centre[1] + y * pixels)
                is_inside = axes.bbox.count_contains(placed.corners()) == 4
                if is_inside and not placed.count_overlaps(taken):
                    taken.append(placed)
                    line = {"arrowstyle": "-", "lw": 0.4, "shrinkA": 0, "shrinkB": 3}
                    axes.annotate(
                        text, point, (x, y), textcoords="offset points", fontsize=8, ha="center",
                        va="center", arrowprops=line if x * x + y * y > 2.5 * _NEAR_PT**2 else None,
                    )  # fmt: skip
                    break


def shorten(text: str, most: int = 56) -> str:
    """Long names differ at their ends. The table has every one in full."""
    head = most // 4
    return text if len(text) <= most else f"{text[:head]}\u2026{text[head + 1 - most :]}"
