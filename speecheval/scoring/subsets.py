"""`by=`: the error rate for each value of one of the corpus's columns."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.errors import RequestError, suggestion
from speecheval.io.tables import column_key
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.bootstrap import Interval
from speecheval.scoring.metrics import Metric
from speecheval.scoring.outputs import Output, error_difference, error_interval, error_rate

NO_VALUE = "(none)"


@dataclass(frozen=True)
class Subset:
    """The utterances that have one value, which is None for those that have none.

    `length` is their references', in the metric's units. `error_diff` is from a baseline.
    """

    column: str
    value: str | None
    utterances: int
    length: int
    error: float | None
    error_low: float | None
    error_high: float | None
    error_diff: float | None = None
    error_diff_low: float | None = None
    error_diff_high: float | None = None


def further_columns(transcript: Transcript) -> dict[str, str]:
    """Return the speaker and the further columns as text, without the empty ones."""
    cells = {"speaker": transcript.speaker, **transcript.meta}
    texts = {column_key(key): _as_text(value) for key, value in cells.items()}
    return {key: text for key, text in texts.items() if text}


def _as_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and value != value):
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.strip().encode(errors="backslashreplace").decode()


def require_columns(columns: Sequence[str], known: set[str]) -> None:
    for column in columns:
        if column_key(column) not in known:
            hint = suggestion(column, known) if known else "They have no further columns."
            raise RequestError(f"by={column} names no column of the utterances. {hint}")


def split_by(
    column: str,
    outputs: Sequence[Output],
    metric: Metric,
    cells: Mapping[str, Mapping[str, str]],
    baseline: Mapping[str, Output] | None = None,
) -> list[Subset]:
    """`cells` has each id's further columns."""
    members = defaultdict(list)
    for output in outputs:
        members[cells[output.transcript.id].get(column_key(column))].append(output)
    subsets = []
    for value in sorted(members, key=_natural_order):
        own = members[value]
        figures = _bounded(error_rate(own, metric), error_interval(own, metric))
        if baseline:
            pairs = [(baseline[each.transcript.id], each) for each in own]
            figures += _bounded(*error_difference(pairs, metric)[:2])
        length = sum(each.tally(metric)[1] for each in own)
        subsets.append(Subset(column, value, len(own), length, *figures))
    return subsets


def break_down(
    columns: Sequence[str],
    outputs: Sequence[Output],
    metric: Metric,
    baseline: Mapping[str, Output] | None = None,
) -> list[Subset]:
    """Split by each of `columns`, which may come with either system."""
    cells = {each.transcript.id: further_columns(each.transcript) for each in outputs}
    if baseline:
        cells = {k: further_columns(baseline[k].transcript) | own for k, own in cells.items()}
    require_columns(columns, {key for own in cells.values() for key in own})
    return [each for name in columns for each in split_by(name, outputs, metric, cells, baseline)]


def _bounded(value: float | None, interval: Interval | None) -> tuple[float | None, ...]:
    return (value, interval.low, interval.high) if interval else (value, None, None)


def _natural_order(value: str | None) -> tuple[bool, list[str]]:
    """Put 9 before 10, and no value last."""
    parts = re.split(r"(\d+)", value or "")
    return value is None, [p.zfill(20) if p.isdecimal() else p.casefold() for p in parts]
