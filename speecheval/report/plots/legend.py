"""A plot's legend and caption. Both explain what is drawn, and nothing else."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from speecheval.results import caveats, scenarios
from speecheval.results.schema import Row

INTERVAL = "95% interval"
_MARKS = {
    caveats.BUSY: "timed on a busy machine",
    caveats.UNSAFE: "padding changed the output",
    caveats.CALIBRATED_ON_IT: "calibrated on this test set",
    caveats.RAN_ELSEWHERE: "partly in another runtime or precision",
    caveats.FAILED_REQUESTS: "some requests failed",
    caveats.WITHOUT_LOAD: "partly without load",
    caveats.MISSED_SPEECH: "some speech got no words",
    scenarios.OWN_TIMES: "against the model's own word times",
    scenarios.QUEUE_GREW: "could not keep up",
    scenarios.CLIENT_LIMITED: "limited by the client",
}
_LINE_CHARACTERS = 92
_HANDLE_CHARACTERS = 8
_ROW_IN = 0.19

# What a legend shows, by its label.
Keys = dict[str, Artist]


def draw_interval(axes: Axes, x: float, ends: Sequence[float], **style: Any) -> Keys:
    """Draw a vertical interval, if it has ends, and return its key for the legend."""
    if not ends:
        return {}
    axes.plot([x, x], ends, linewidth=1, alpha=0.6, **style)
    return {INTERVAL: Line2D([], [], color="0.3", marker="|", markersize=11, linestyle="none")}


def mark_keys(texts: Iterable[str]) -> Keys:
    """Return the legend's keys for the footnote marks that occur in these texts of a plot."""
    drawn = "".join(texts)
    return {meaning: text_key(mark) for mark, meaning in _MARKS.items() if mark in drawn}


def text_key(text: str) -> Artist:
    """Return a legend key that looks like a short text."""
    outline = TextPath((0, 0), text)
    box = outline.get_extents()
    centred = outline.transformed(Affine2D().translate(*-box.get_points().mean(axis=0)))
    return Line2D(
        [],
        [],
        color="black",
        marker=centred,
        ms=7 * max(1, box.width / box.height),
        mew=0,
        linestyle="none",
    )


def add_legend(figure: Figure, series: Mapping[str, Artist], others: Mapping[str, Artist]) -> None:
    """Add a legend below the figure, and make the figure taller by as much."""
    labels, handles = [*series, *others], [*series.values(), *others.values()]
    if not labels:
        return
    columns = next(
        (count for count in range(len(labels), 1, -1) if _width(labels, count) <= _LINE_CHARACTERS),
        1,
    )
    figure.set_figheight(figure.get_figheight() + _ROW_IN * ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)


def with_caption(
    figure: Figure,
    *sentences: str,
    rows: Sequence[Row],
    total: int,
    marks: Iterable[str] = (),
) -> Figure:
    """Attach a caption to a figure, where `figure.get_label()` will find it.

    `rows` belong to the runs that are shown, out of `total` runs. The caption gets the footnotes
    for the marks that occur in the texts `marks`.
    """
    notes = list(sentences)
    if len(rows) < total:
        notes.append(f"It shows {len(rows):,} of {total:,} runs.")
    drawn = "".join(marks)
    notes += [note for note in caveats.mark_notes(rows, busy=True) if note[0] in drawn]
    notes += scenarios.latency_notes([drawn])
    figure.set_label(" ".join(filter(None, notes)))
    return figure


def _width(labels: Sequence[str], columns: int) -> int:
    """Return a legend's width in characters. matplotlib fills one column after the other."""
    parts = np.array_split([len(label) for label in labels], columns)
    return sum(int(part.max()) + _HANDLE_CHARACTERS for part in parts)
