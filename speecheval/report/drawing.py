"""What the plots share: a style for each system, panels, axis scales and point labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from math import ceil, cos, hypot, radians, sin
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from speecheval.report.study import Entry, Study
from speecheval.results.names import short_names

WIDTH_IN = 6.3
_MOST_SERIES = 10
# Okabe and Ito's palette, whose colours can be told apart with colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvP<X>*h"
_LINES = ("-", "--", "-.", ":")
_LEGEND_CHARACTERS = 84
_MARKER_PT = 5
# A label is tried at these distances from its point and in these directions, in order.
_LABEL_DISTANCES_PT = range(11, 150, 5)
_LABEL_ANGLES = (45, 0, 135, -45, 180, -135, 90, -90, 20, 160, -20, -160, 70, 110)
# A label that is further from its point than this is joined to the point by a line.
_UNJOINED_PT = 17

Point = tuple[float, float]


class PlotSeries:
    """Groups runs into plot series, and gives each series a name, a colour and a marker.

    A series holds the runs of one system, at any batch size and on any test set.
    """

    def __init__(self, study: Study) -> None:
        names = {entry.run.id: entry.label for entry in study.entries}
        if "batch_size" in study.system_keys:
            keys = [key for key in study.system_keys if key != "batch_size"]
            names = short_names([entry.run for entry in study.entries], keys)
        ranked = [*featured_entries(study, 3 * _MOST_SERIES), *study.entries]
        shown = list(dict.fromkeys(names[entry.run.id] for entry in ranked))[:_MOST_SERIES]
        self.names = names  # The name of each run's series, by run id.
        # Only these few series get a colour and a marker.
        self.shown = [name for name in dict.fromkeys(names.values()) if name in shown]

    def name(self, entry: Entry) -> str:
        return self.names[entry.run.id]

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the runs whose series is plotted. Plots show only a limited number of series."""
        return [entry for entry in entries if self.name(entry) in self.shown]

    def style(self, entry: Entry) -> dict[str, Any]:
        index = self.shown.index(self.name(entry))
        choices = {"color": _COLOURS, "marker": _MARKERS, "linestyle": _LINES}
        return {key: values[index % len(values)] for key, values in choices.items()}

    def legend(
        self,
        figure: Figure,
        entries: Iterable[Entry],
        extra: Mapping[str, Line2D] | None = None,
        **style: Any,
    ) -> None:
        """Add a legend below the figure for the entries' series, and for any `extra` lines."""
        lines, labels = {}, {}
        for entry in sorted(entries, key=lambda entry: self.shown.index(self.name(entry))):
            name = self.name(entry)
            lines[name] = Line2D([], [], **self.style(entry) | style)
            labels[name] = shorten(name) + placement(entry)
        lines |= extra or {}
        texts = [labels.get(name, name) for name in lines]
        columns = _LEGEND_CHARACTERS // (max(map(len, texts)) + 8)
        columns = max(1, min(len(texts), columns))
        figure.set_figheight(figure.get_figheight() + 0.2 * ceil(len(texts) / columns))
        figure.legend(lines.values(), texts, loc="outside lower center", ncols=columns)


def featured_entries(study: Study, most_per_set: int) -> list[Entry]:
    """Choose up to `most_per_set` runs to plot from each test set, in order of priority.

    The list starts with every test set's first choice, then every second choice, and so on.
    """
    ranks = zip_longest(*(group.featured(most_per_set) for group in study.groups))
    return [entry for entry in chain.from_iterable(ranks) if entry]


def placement(entry: Entry) -> str:
    """Return a label suffix naming any model parts that did not use the run's runtime or precision.

    An example is ` (the decoder in PyTorch fp32)`. Plots spell this out, and do not use a footnote
    mark, because a plot may be shown without its caption.
    """
    parts = entry.row["ran_elsewhere"]
    return f" ({parts})" if parts else ""


def panels(titles: Sequence[str], xlabel: str, ylabel: str) -> tuple[Figure, list[Axes]]:
    """Create a figure with a panel for each title. The panels share their axes."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = ceil(len(titles) / columns)
    figure = Figure((WIDTH_IN, 3.2 if columns == 1 else 0.5 + 2.1 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    while len(grid) > len(titles):
        grid.pop().remove()
    for place, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        axes.grid()
        axes.set_title(shorten(title, 72 // columns))
        if place % columns == 0:
            axes.set_ylabel(ylabel)
        if place + columns >= len(grid):
            axes.set_xlabel(xlabel)
            axes.tick_params(labelbottom=True)
    return figure, grid


def scale(axes: Axes, name: Literal["x", "y"], values: Sequence[float]) -> None:
    """Make an axis linear from zero, or logarithmic if the values span more than a decade."""
    is_x = name == "x"
    axis = axes.xaxis if is_x else axes.yaxis
    low, high = min(values), max(values)
    if low <= 0 or high <= 10 * low:
        top = 1.15 * high or 1
        bottom = 0 if low > top / 20 else -top / 20  # Leave room for markers at zero.
        axes.set(**{f"{name}lim": (bottom, top)})
        axis.set_major_locator(MaxNLocator(4 if is_x else 6, steps=[1, 2, 5, 10]))
    else:
        margin = (high / low) ** 0.1
        axes.set(**{f"{name}scale": "log", f"{name}lim": (low / margin, high * margin)})
        if high / low < (20 if is_x else 200):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
        else:
            axis.set_major_locator(LogLocator(numticks=6))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def label_points(figure: Figure, labels: Mapping[Axes, Sequence[tuple[Point, str]]]) -> None:
    """Put each label at the free place nearest to its point.

    Call this last, because it freezes the figure's layout.
    """
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    pixels_per_pt = figure.dpi / 72
    font: dict[str, Any] = {"fontsize": 8, "ha": "center", "va": "center"}
    line = {"arrowstyle": "-", "lw": 0.4, "shrinkA": 0, "shrinkB": 3}
    for axes, labelled in labels.items():
        centres = [axes.transData.transform(point) for point, _ in labelled]
        taken = [Bbox([centre, centre]).padded(_MARKER_PT * pixels_per_pt) for centre in centres]
        for (point, text), centre in zip(labelled, centres, strict=True):
            if not text:
                continue
            box = Text(text=text, figure=figure, **font).get_window_extent().padded(pixels_per_pt)
            for x, y in _label_offsets_pt():
                moved = box.translated(centre[0] + x * pixels_per_pt, centre[1] + y * pixels_per_pt)
                is_inside = axes.bbox.count_contains(moved.corners()) == 4
                if is_inside and not moved.count_overlaps(taken):
                    taken.append(moved)
                    arrow = line if hypot(x, y) > _UNJOINED_PT else None
                    axes.annotate(
                        text, point, (x, y), textcoords="offset points", arrowprops=arrow, **font
                    )
                    break


def _label_offsets_pt() -> Iterator[Point]:
    for distance in _LABEL_DISTANCES_PT:
        for angle in map(radians, _LABEL_ANGLES):
            yield distance * cos(angle), distance * sin(angle)


def shorten(text: str, most: int = 56) -> str:
    """Shorten a name to `most` characters by replacing its middle with an ellipsis.

    More of the end is kept than of the start, because names usually differ at the end.
    """
    head = most // 4
    return text if len(text) <= most else f"{text[:head]}\u2026{text[head + 1 - most :]}"
