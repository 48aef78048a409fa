"""The figures of streaming runs and load tests, as `compare` and `report` show them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from speecheval.results.caveats import AnyRow, speed_mark
from speecheval.results.formatting import percent, three_digits

OWN_TIMES = "\u2248"
QUEUE_GREW = "\u2191"
CLIENT_LIMITED = "\u25bd"
_NOTES = {
    OWN_TIMES: "Relative to the model's own offline word times, and not to reference times.",
    QUEUE_GREW: "The model could not keep up, so a longer test would give a higher latency.",
    CLIENT_LIMITED: "speecheval's own client was the bottleneck, so the service may be faster.",
}
SERVICE_NOTE = "A service's times include the network, and its hardware is unknown."
_OUTCOMES = {True: "met", False: "not met", None: "undecided"}


def is_streaming(row: AnyRow) -> bool:
    return row.get("clock") is not None


def is_load_test(row: AnyRow) -> bool:
    return row.get("latency_percentile") is not None


def is_offline(row: AnyRow) -> bool:
    return row.get("scenario") in (None, "offline") and not (is_streaming(row) or is_load_test(row))


def is_service(row: AnyRow) -> bool:
    return row.get("runtime") == "api"


def has_overlapping_requests(row: AnyRow) -> bool:
    """Tell whether a service had several requests in flight, so that their times do not add up."""
    return is_service(row) and row["batch_size"] > 1


def service_note(rows: Iterable[AnyRow]) -> str:
    """Return the note that goes with these runs' speeds, or "" if none of them is a service."""
    return SERVICE_NOTE if any(map(is_service, rows)) else ""


def latency_mark(row: AnyRow) -> str:
    """Return the footnote marks to print after a streaming run's or a load test's latency."""
    applies = {
        OWN_TIMES: row.get("word_times") == "own",
        QUEUE_GREW: row.get("keeps_up") is False or row.get("overloaded"),
        CLIENT_LIMITED: row.get("client_limited"),
    }
    busy = "" if row.get("clock") == "ideal" else speed_mark(row)
    return "".join(f" {mark}" for mark in applies if applies[mark]) + busy


def latency_notes(marked_texts: Iterable[str]) -> list[str]:
    """Return the footnotes for this module's marks in the texts."""
    shown = "".join(marked_texts)
    return [f"{mark} {note}" for mark, note in _NOTES.items() if mark in shown]


def describe_limit(row: AnyRow) -> str:
    """Describe a load test's latency limit, as in `p99 within 500 ms`."""
    return f"p{row['latency_percentile']:g} within {row['latency_limit_ms']:,g} ms"


@dataclass(frozen=True)
class ScenarioFigure:
    """How a column of results.csv is shown. `format` is called only if the column has a value."""

    column: str
    heading: str
    format: Callable[[AnyRow], str]
    is_numeric: bool = True

    def text(self, row: AnyRow) -> str:
        return "" if row.get(self.column) is None else self.format(row)


def _latency(column: str, heading: str) -> ScenarioFigure:
    def format_ms(row: AnyRow) -> str:
        decimals = 0 if abs(row[column]) >= 100 else 1
        return f"{row[column]:z,.{decimals}f}{latency_mark(row)}"

    return ScenarioFigure(column, f"{heading} ms", format_ms)


def _share(column: str, heading: str) -> ScenarioFigure:
    return ScenarioFigure(column, f"{heading} %", lambda row: percent(row[column]))


def _format_rate(row: AnyRow) -> str:
    """Format the request rate, and say whether it is the highest that meets the limit."""
    search = row.get("rate_search")
    kind = {None: "", "converged": "max "}.get(search, "max at least ")
    if search == "client_limited":
        row = {**row, "client_limited": True}
    # A rate that the user chose needs no mark, unless no latency is there to carry it.
    is_measured = search or row.get("concurrency")
    mark = latency_mark(row) if is_measured or row.get("latency_p50_ms") is None else ""
    return f"{kind}{three_digits(row['request_rate'])}{mark}"


def _format_limit(row: AnyRow) -> str:
    outcome = _OUTCOMES[row.get("meets_latency")]
    if row.get("rate_search") == "none_met":
        outcome = "met at no rate"
    return f"{describe_limit(row)}: {outcome}"


STREAMING_FIGURES = (
    _latency("emission_delay_p50_ms", "delay p50"),
    _latency("emission_delay_p95_ms", "delay p95"),
    _share("emission_coverage", "words with a delay"),
    _latency("first_token_p50_ms", "first token p50"),
    _latency("first_token_p95_ms", "first token p95"),
    _latency("final_latency_p50_ms", "final latency p50"),
    _latency("final_latency_p95_ms", "final latency p95"),
    _share("instability", "instability"),
)
LOAD_FIGURES = (
    ScenarioFigure("request_rate", "requests/s", _format_rate),
    _latency("latency_p50_ms", "request p50"),
    _latency("latency_p95_ms", "request p95"),
    _latency("latency_p99_ms", "request p99"),
    ScenarioFigure("latency_limit_ms", "limit", _format_limit, is_numeric=False),
)
FIGURES = {figure.column: figure for figure in (*STREAMING_FIGURES, *LOAD_FIGURES)}
