"""The plots of the error rate alone: by test set, and against the key that `x=` names."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from speecheval.report.curves import CurvePanel, Curves
from speecheval.report.plots.drawing import (
    MOST_PANELS,
    MOST_SERIES,
    OWN_AXES,
    WIDTH_IN,
    PlotSeries,
    error_label,
    featured_entries,
    interval_percent,
    metric_names,
    panel_columns,
    panel_title,
    placement,
    series_style,
    set_titles,
    share_if_alike,
    short_labels,
)
from speecheval.report.plots.legend import INTERVAL, add_legend, mark_keys, with_caption
from speecheval.report.plots.lines import LinePanel, LinePoint, draw_lines
from speecheval.report.study import Entry, Group, Study
from speecheval.report.table import LATENCIES, TIMINGS
from speecheval.results.caveats import accuracy_mark, merge_marks, speed_mark
from speecheval.results.formatting import percent
from speecheval.results.scenarios import latency_mark
from speecheval.scoring.metrics import Metric

_MOST_BARS = 12
_LABEL_WIDTH = 30  # In characters.
_CHARACTER_IN = 0.075
_TEXT_LINE_IN, _LABEL_LINE_IN = 0.18, 0.16
_BAR_COLOUR = "#9ECAE9"
_X_LABELS = {
    "batch_size": "batch size",
    "chunk_s": "chunk (s)",
    "decoding.beam_size": "beam size",
    "decoding.hotword_weight": "hot-word weight",
    "decoding.lm_weight": "language model weight",
    "perturb.bitrate": "bit rate (bit/s)",
    "perturb.gain_db": "gain (dB)",
    "perturb.snr_db": "SNR (dB)",
    "perturb.speed": "speed factor",
    "request_rate": "requests per second",
    "rtfx": "RTFx (times real time)",
}


@dataclass(frozen=True)
class _BarPanel:
    title: str
    metric: Metric
    bars: Mapping[str, Entry]  # By the label of the bar's row.


def error_by_set(study: Study) -> Figure | None:
    """Plot each system's error rate as a bar, with a panel for each test set.

    A single system gets one panel, with a bar for each test set.
    """
    scored = {entry for entry in study.entries if entry.error is not None}
    if len(scored) < 2:
        return None
    ranked = [entry.label for entry in featured_entries(study, _MOST_BARS) if entry in scored]
    chosen = list(dict.fromkeys(ranked))[:_MOST_BARS]
    drawable = {entry for entry in scored if entry.label in chosen}
    groups = [group for group in study.groups if drawable & set(group.entries)]
    if len(chosen) == 1 and len({group.metric for group in groups}) == 1:
        contents, heading = _bars_by_set(groups[: 2 * _MOST_BARS], drawable)
    else:
        contents, heading = _bars_by_system(groups[:MOST_PANELS], drawable)
    shown = [entry for panel in contents for entry in panel.bars.values()]
    figure, grid = _draw_bar_panels(contents, heading)
    tops = [max(max(_ends(entry)) for entry in panel.bars.values()) for panel in contents]
    is_shared = share_if_alike(tops) and len({panel.metric for panel in contents}) == 1
    # The number at the end of a bar needs this share of the axis.
    room = (1 + max(len(_bar_text(entry)) for entry in shown)) / _panel_width(contents)
    for axes, top in zip(grid, tops, strict=True):
        axes.set_xlim(0, ((max(tops) if is_shared else top) or 1) / max(0.3, 1 - room))
    marks = [accuracy_mark(entry.row) for entry in shown]
    keys = mark_keys(marks)
    if any(map(interval_percent, shown)):
        keys = {INTERVAL: Line2D([], [], color="0.15", linewidth=0.9), **keys}
    add_legend(figure, {}, keys)
    return with_caption(
        figure,
        f"{metric_names(groups)} by test set.",
        "" if is_shared else OWN_AXES,
        rows=[entry.row for entry in shown],
        total=len(scored),
        marks=marks,
    )


def error_curves(curves: Curves, study: Study) -> Figure:
    """Plot the error rate against the key that `x=` names."""
    panels = curves.panels[:MOST_PANELS]
    runs = [each for panel in panels for each in panel.runs]
    # If there are too many series, curves go before the reference lines of other systems.
    ranked = [each.name for each in sorted(runs, key=lambda each: each.x is None)]
    names = list(dict.fromkeys(ranked))[:MOST_SERIES]
    elsewhere = PlotSeries(study).shown
    order = elsewhere if set(names) <= set(elsewhere) else names
    shown = {each.entry: each.name for each in runs if each.name in names}
    short = short_labels(names)
    labels = {name: short[name] + placement(entry) for entry, name in shown.items()}
    contents = [_line_panel(panel, labels, curves.key) for panel in panels]
    contents = [panel for panel in contents if panel.curves]
    xlabel = _X_LABELS.get(curves.key, curves.key.removeprefix("tags."))
    figure, notes = draw_lines(
        contents,
        xlabel=xlabel,
        styles={labels[name]: series_style(order.index(name)) for name in names},
        reference_label="clean audio" if curves.is_over_perturbation else f"{xlabel} not set",
    )
    return with_caption(
        figure,
        f"{metric_names([each.group for each in runs])} against {xlabel}.",
        notes,
        rows=[entry.row for entry in shown],
        total=len(study.entries),
        marks=[_marks(entry, curves.key) for entry in shown],
    )


def _line_panel(panel: CurvePanel, labels: Mapping[str, str], key: str) -> LinePanel:
    curves, references = defaultdict(list), {}
    for each in panel.runs:
        if each.name not in labels:
            continue
        error, marks = 100 * (each.entry.error or 0), _marks(each.entry, key)
        if each.x is None:
            references[labels[each.name]] = LinePoint(0, error, marks=marks)
        else:
            point = LinePoint(each.x, error, interval_percent(each.entry), marks)
            curves[labels[each.name]].append(point)
    return LinePanel(panel.title, error_label(panel.metric), curves, references)


def _marks(entry: Entry, key: str) -> str:
    speed = speed_mark(entry.row) if key in (*TIMINGS, "rtfx") else ""
    if key in LATENCIES or key == "request_rate":
        speed = latency_mark(entry.row)
    return merge_marks(speed, accuracy_mark(entry.row)).strip()


def _bars_by_system(
    groups: Sequence[Group], drawable: Collection[Entry]
) -> tuple[list[_BarPanel], str | None]:
    """Return a panel for each test set, and the figure's heading."""
    short = short_labels({entry.label for entry in drawable}, 3 * _LABEL_WIDTH - 10)
    labels = {entry.label: _wrapped(short[entry.label], placement(entry)) for entry in drawable}
    titles, heading = set_titles(groups)
    contents = []
    for title, group in zip(titles, groups, strict=True):
        bars = {labels[entry.label]: entry for entry in group.entries if entry in drawable}
        contents.append(_BarPanel(title, group.metric, bars))
    return contents, heading


def _wrapped(*parts: str) -> str:
    """Wrap a bar's label. Each part starts on a new line."""
    wrap = partial(textwrap.wrap, width=_LABEL_WIDTH, break_on_hyphens=False)
    return "\n".join(line for part in parts for line in wrap(part.strip()))


def _panel_width(contents: Sequence[_BarPanel]) -> int:
    """Return about how many characters fit across one panel, beside the bars' labels."""
    lines = [line for panel in contents for label in panel.bars for line in label.splitlines()]
    free = round(WIDTH_IN / _CHARACTER_IN) - max(map(len, lines))
    return max(10, free // panel_columns(len(contents)) - 2)


def _bars_by_set(
    groups: Sequence[Group], drawable: Collection[Entry]
) -> tuple[list[_BarPanel], str | None]:
    """Return one system's panel, and no heading."""
    titles, test_set = set_titles(groups)
    entries = [entry for group in groups for entry in group.entries if entry in drawable]
    name = entries[0].label + placement(entries[0])
    bars = dict(zip(short_labels(titles, 44).values(), entries, strict=True))
    return [_BarPanel(f"{name} on {test_set}" if test_set else name, groups[0].metric, bars)], None


def _draw_bar_panels(
    contents: Sequence[_BarPanel], heading: str | None
) -> tuple[Figure, list[Axes]]:
    """Draw the panels, each with a row for every label that occurs in any of them."""
    labels = list(dict.fromkeys(label for panel in contents for label in panel.bars))
    columns = panel_columns(len(contents))
    rows = ceil(len(contents) / columns)
    titles = [panel_title(panel.title, _panel_width(contents)) for panel in contents]
    bar_in = 0.08 + _LABEL_LINE_IN * max(len(label.splitlines()) for label in labels)
    title_in = _TEXT_LINE_IN * max(len(title.splitlines()) for title in titles)
    height_in = rows * (0.8 + title_in + bar_in * len(labels)) + (_TEXT_LINE_IN if heading else 0)
    figure = Figure((WIDTH_IN, height_in), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    while len(grid) > len(contents):
        grid.pop().remove()
    if heading:
        figure.suptitle(heading)
    for axes, title, panel in zip(grid, titles, contents, strict=True):
        for place, label in enumerate(labels):
            _draw_bar(axes, place, panel.bars.get(label))
        axes.set(title=title, xlabel=error_label(panel.metric))
        axes.locator_params(axis="x", nbins=8 if columns == 1 else 4, steps=[1, 2, 5, 10])
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    grid[0].set_yticks(range(len(labels)), labels)
    grid[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure, grid


def _draw_bar(axes: Axes, place: int, entry: Entry | None) -> None:
    if entry:
        axes.barh(place, 100 * (entry.error or 0), height=0.66, color=_BAR_COLOUR)
        if ends := interval_percent(entry):
            axes.plot(ends, [place, place], color="0.15", linewidth=0.9)
    # The values form a column at the right. Next to an interval's end, one would seem to label it.
    text = _bar_text(entry) if entry else "no result"
    axes.annotate(
        text, (1, place), xycoords=("axes fraction", "data"), ha="right", va="center", fontsize=8
    )


def _bar_text(entry: Entry) -> str:
    return percent(entry.error) + accuracy_mark(entry.row)


def _ends(entry: Entry) -> list[float]:
    return [100 * (entry.error or 0), *interval_percent(entry)]
