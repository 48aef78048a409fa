"""The report's table of runs, and the columns that it can show."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from speecheval.compare.comparison import Comparison
from speecheval.compare.wording import disagreement, error_difference, speedup
from speecheval.errors import RequestError, suggestion
from speecheval.report.cells import (
    OTHER_MACHINE,
    ReportCell,
    ReportRow,
    Table,
    are_numbers,
    as_number,
    notes_of_shown_marks,
    with_placement_mark,
)
from speecheval.report.findings import findings
from speecheval.report.study import Entry, Group, Rate, Study, stored_rate
from speecheval.results.caveats import BUSY, accuracy_mark, mark_notes, speed_mark
from speecheval.results.failures import describe_failed
from speecheval.results.formatting import describe_skipped, percent, points
from speecheval.results.identity import flatten
from speecheval.results.names import model_names
from speecheval.results.scenarios import (
    FIGURES,
    SERVICE_NOTE,
    ScenarioFigure,
    is_offline,
    is_service,
    is_streaming,
    latency_mark,
)
from speecheval.results.schema import COLUMNS, SERVER_COLUMNS, STAGE_COLUMNS, STREAMING_COLUMNS, Row
from speecheval.results.selectors import setting
from speecheval.results.settings import format_value
from speecheval.scoring.analysis.faults import describe_faults
from speecheval.scoring.metrics import METRICS

# If runs differ in more settings than this, one column of names replaces the settings' columns.
_MOST_SETTINGS = 4
# The columns of results.csv that get the mark for a busy machine.
TIMINGS = {"rtf", "infer_rtf", "wall_rtfx", "wall_s", "first_batch_ms", "segment_s"}.union(
    STAGE_COLUMNS
)
# The columns of results.csv that get the marks of a scenario's latencies.
LATENCIES = {name for name in (*STREAMING_COLUMNS, *SERVER_COLUMNS) if name.endswith("_ms")} - {
    "latency_limit_ms"
}
SPEED_COLUMNS = TIMINGS | LATENCIES | {"rtfx", "p50", "p95", "speedup"}
_DELAYS = ("emission_delay_p50_ms", "emission_delay_p95_ms")
_REQUEST_LATENCIES = ("latency_p50_ms", "latency_p95_ms", "latency_p99_ms")
# The scenarios' columns that a table has by default, if some run has a value for them.
_PRINTED_FIGURES = (*_DELAYS, "request_rate", *_REQUEST_LATENCIES, "latency_limit_ms")
_FURTHER_FIGURES = (
    "emission_coverage",
    "first_token_p50_ms",
    "final_latency_p50_ms",
    "instability",
)
DELTA = "\u0394"


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Entry, Group], ReportCell]
    numeric: bool = True


def build_table(study: Study, chosen: Sequence[str] = (), *, for_print: bool = False) -> Table:
    """Build the table of runs with the `chosen` columns, or else with the default columns.

    `for_print` selects a smaller set of default columns, to fit a printed page.
    """
    names = list(chosen or _default_columns(study, for_print))
    columns = pick_columns(study, names)

    def row(entry: Entry, group: Group) -> ReportRow:
        cells = [column.cell(entry, group) for column in columns]
        beats_baseline = entry is group.fastest and entry is not group.baseline
        return ReportRow(with_placement_mark(cells, [entry.row]), bold=beats_baseline)

    blocks = [[row(entry, group) for entry in group.entries] for group in study.groups]
    needs_titles = len(study.groups) > 1 and "test_set" not in names
    return Table(
        headings=[column.heading for column in columns],
        numeric=[column.numeric for column in columns],
        blocks=blocks,
        notes=_notes(study, names),
        footnotes=_footnotes(study, names, chain.from_iterable(blocks)),
        titles=[group.title for group in study.groups] if needs_titles else [],
        key_columns=2 if names[:2] == ["run", "name"] else 1,
    )


def pick_columns(study: Study, names: Sequence[str], others: Sequence[str] = ()) -> list[Column]:
    """Look up table columns by name: built-in columns, columns of results.csv, or config keys.

    An unknown name raises an error that suggests a similar name. `others` adds names to suggest.
    """
    built_in = _built_in_columns(study)
    known = {*built_in, *COLUMNS, *study.keys}
    if not known.issuperset(names):
        known |= {key for entry in study.entries for key in flatten(entry.run.record["config"])}
    for name in names:
        if name not in known:
            hint = suggestion(name, {*known, *others})
            raise RequestError(f"columns={name} names no column. {hint}")
    return [built_in.get(name) or _setting_column(study, name) for name in names]


def _notes(study: Study, names: Sequence[str]) -> list[str]:
    notes = findings(study)
    for entry in study.entries:
        if faults := describe_faults(entry.run.row):
            notes.append(f"Run {entry.number}: {faults}")
    for group in study.groups:
        if group.baseline.row["skipped"]:
            notes.append(f"{group.title}: {describe_skipped(group.baseline.row)}.")
    notes += [f"No result: {describe_failed(run)}" for run in study.failures]
    if legend := _legend(study, set(names)):
        notes.append(legend)
    return notes


def _legend(study: Study, names: set[str]) -> str:
    """Explain those of the columns `names` whose headings do not explain themselves."""
    difference = f"{DELTA}{_metric_name(study)}"
    rows = [entry.row for entry in study.entries]
    sentences = {
        f"{difference} is the difference from the baseline, in percentage points.": "diff" in names,
        "Brackets hold 95% intervals.": names & {"error", *METRICS, "diff", "disagreement"},
        f"The margin is {points(study.margin)}.": "verdict" in names and study.comparisons,
        "p50 and p95 are percentiles of the latency of one batch.": names & {"p50", "p95"},
        "The delay is the emission delay of a correct word.": names & {*_DELAYS},
        "A request's latency includes its time in the queue.": names & {*_REQUEST_LATENCIES},
        "max is the highest rate that met the limit.": (
            "request_rate" in names
            and any(row["rate_search"] and row["request_rate"] for row in rows)
        ),
        "Speed-ups are from interleaved timing.": study.is_retimed and "speedup" in names,
        "RTFx is from each stored run.": study.is_retimed and "rtfx" in names,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _footnotes(study: Study, names: Sequence[str], shown: Iterable[ReportRow]) -> list[str]:
    notes = []
    has_speedups = any(comparison.speedup for comparison in study.comparisons)
    if has_speedups and not study.is_retimed and "speedup" in names:
        notes.append(
            "Speed-ups are from separate runs. The machine's speed may have changed between them."
        )
    group_by = study.entries[0].row["data_group_by"]
    if len(study.groups) == 1 and group_by:
        notes.append(f"Segments were joined by {group_by}, and each group was scored whole.")
    if len(study.groups) == 1 and (perturbation := study.groups[0].material.perturbation):
        notes.append(f"The audio was perturbed: {perturbation}.")
    notes += scenario_notes([entry.row for entry in study.entries], names)
    marks = [
        f"{OTHER_MACHINE} Timed on another machine than its baseline.",
        *mark_notes((entry.row for entry in study.entries), busy=True),
    ]
    return notes + study.scope_notes() + notes_of_shown_marks(marks, shown)


def scenario_notes(rows: Sequence[Row], names: Collection[str]) -> list[str]:
    """Return the footnotes without which a stream's or a service's figures could be misread."""
    clocks = {row["clock"] for row in rows}
    notes = {
        "A streaming run's RTFx counts the computing for all its chunks, and no waiting.": (
            "rtfx" in names and any(map(is_streaming, rows))
        ),
        "Under the ideal clock, latencies leave out the time for computing.": (
            "ideal" in clocks and not LATENCIES.isdisjoint(names)
        ),
        SERVICE_NOTE: any(map(is_service, rows)) and not SPEED_COLUMNS.isdisjoint(names),
    }
    return [note for note, applies in notes.items() if applies]


def _default_columns(study: Study, for_print: bool) -> list[str]:
    rows = [entry.row for entry in study.entries]
    formatting = []
    if any(row["cased_wer"] is not None for row in rows):
        formatting.append("cased_wer")
    if any(row["punctuation_error_rate"] is not None for row in rows):
        formatting.append("punctuation_error_rate")
    compared = ["speedup", "diff", "verdict"] if study.comparisons else []
    if any(comparison.unlabelled for comparison in study.comparisons):
        compared.insert(-1, "disagreement")
    if all(comparison.speedup is None for comparison in study.comparisons):
        compared = compared[1:]
    speed = _speed_columns(study, for_print)
    if for_print and study.comparisons:
        return ["run", "name", "error", *speed, *compared]
    if for_print:
        return ["run", "name", "error", *formatting, *speed]

    keys = list(dict.fromkeys("model" if key == "model_path" else key for key in study.system_keys))
    # A name spells out a scenario's settings in less room than their columns would take.
    if len(keys) > _MOST_SETTINGS or not all(map(is_offline, rows)):
        keys = ["name"]
    if len(study.groups) > 1:
        keys.insert(0, "test_set")
    if "normalizer" in study.keys:
        keys.append("normalizer")
    missed = ["missed_speech_s"] if any(row["missed_speech_s"] for row in rows) else []
    return ["run", *keys, "error", *formatting, *missed, *speed, *compared]


def _speed_columns(study: Study, for_print: bool) -> list[str]:
    """Return the default columns of speed and latency. Each scenario adds its own."""
    rows = [entry.row for entry in study.entries]
    wanted = _PRINTED_FIGURES if for_print else (*_PRINTED_FIGURES, *_FURTHER_FIGURES)
    figures = [
        name
        for name in FIGURES
        if name in wanted and any(row.get(name) is not None for row in rows)
    ]
    if not figures:
        return ["rtfx"] if for_print else ["rtfx", "p50", "p95"]
    # A batch's latency is left out, as it would be mistaken for one of these latencies.
    return [*figures, "rtfx"] if any(row["rtfx"] for row in rows) else figures


def _metric_name(study: Study) -> str:
    """Return `WER`, or a name such as `WER/CER` if the test sets have different metrics."""
    return "/".join(dict.fromkeys(group.metric.upper() for group in study.groups))


def _built_in_columns(study: Study) -> dict[str, Column]:
    metric = _metric_name(study)
    models = model_names([entry.run for entry in study.entries])

    def error(entry: Entry, group: Group) -> ReportCell:
        prefix = f"{group.metric.upper()} " if "/" in metric else ""
        return ReportCell(prefix + percent(*entry.rate) + accuracy_mark(entry.row), entry.error)

    return {
        "run": Column("run", lambda entry, _: ReportCell(str(entry.number), entry.number)),
        "name": _text_column("name", lambda entry, _: entry.label),
        "model": _text_column("model", lambda entry, _: models[entry.run.id]),
        "test_set": _text_column("test set", lambda _, group: group.title),
        "normalizer": _text_column("normalizer", lambda _, group: group.normalizer),
        "error": Column(f"{metric} %", error),
        "wer": _rate_column("WER %", lambda entry: entry.wer),
        "cer": _rate_column("CER %", lambda entry: stored_rate(entry.row, "cer")),
        "mer": _rate_column("MER %", lambda entry: stored_rate(entry.row, "mer")),
        "cased_wer": _rate_column("cased WER %", lambda entry: Rate(entry.row["cased_wer"])),
        "punctuation_error_rate": _rate_column(
            "punctuation ER %", lambda entry: Rate(entry.row["punctuation_error_rate"])
        ),
        "missed_speech_s": Column(
            "missed speech s", lambda entry, _: _one_decimal(entry.row["missed_speech_s"])
        ),
        "rtfx": _speed_column("RTFx", lambda entry: entry.row["rtfx"]),
        "p50": _speed_column("p50 ms", lambda entry: entry.latencies_ms[0]),
        "p95": _speed_column("p95 ms", lambda entry: entry.latencies_ms[1]),
        "speedup": _comparison_column("speed-up", _speedup, baseline_order=1),
        "diff": _comparison_column(
            f"{DELTA}{metric}", lambda each: ReportCell(error_difference(each), each.error_diff)
        ),
        "disagreement": _comparison_column(
            "disagreement %", lambda each: ReportCell(disagreement(each), each.disagreement)
        ),
        "verdict": _text_column("verdict", _verdict),
        **{name: _scenario_column(figure) for name, figure in FIGURES.items()},
    }


def _text_column(heading: str, text: Callable[[Entry, Group], str]) -> Column:
    return Column(heading, lambda entry, group: ReportCell(text(entry, group)), numeric=False)


def _rate_column(heading: str, get_rate: Callable[[Entry], Rate]) -> Column:
    def cell(entry: Entry, _: Group) -> ReportCell:
        rate = get_rate(entry)
        return ReportCell(percent(*rate) + accuracy_mark(entry.row), rate.value)

    return Column(heading, cell)


def _speed_column(heading: str, get_value: Callable[[Entry], float | None]) -> Column:
    return Column(heading, lambda entry, _: _one_decimal(get_value(entry), speed_mark(entry.row)))


def _scenario_column(figure: ScenarioFigure) -> Column:
    def cell(entry: Entry, _: Group) -> ReportCell:
        return ReportCell(figure.text(entry.row), entry.run.column(figure.column))

    return Column(figure.heading, cell, figure.is_numeric)


def _comparison_column(
    heading: str, compared: Callable[[Comparison], ReportCell], baseline_order: float = 0
) -> Column:
    def cell(entry: Entry, _: Group) -> ReportCell:
        return compared(entry.comparison) if entry.comparison else ReportCell("", baseline_order)

    return Column(heading, cell)


def _setting_column(study: Study, key: str) -> Column:
    def cell(entry: Entry, _: Group) -> ReportCell:
        value = entry.row.get(key) if key in COLUMNS else setting(entry.run, key)
        mark = speed_mark(entry.row) if key in TIMINGS else ""
        if key in LATENCIES and value is not None:
            mark = latency_mark(entry.row)
        return ReportCell(format_value(value) + mark, as_number(value))

    return Column(key, cell, are_numbers([setting(entry.run, key) for entry in study.entries]))


def _one_decimal(value: float | None, mark: str = "") -> ReportCell:
    return ReportCell("" if value is None else f"{value:,.1f}{mark}", value)


def _speedup(comparison: Comparison) -> ReportCell:
    if comparison.speedup is None:
        return ReportCell("")
    text = speedup(comparison)
    if not comparison.same_machine:
        text += f" {OTHER_MACHINE}"
    if comparison.contended:
        text += f" {BUSY}"
    return ReportCell(text, comparison.speedup)


def _verdict(entry: Entry, group: Group) -> str:
    verdict = group.verdict(entry) or ""
    return f"{verdict}, better" if entry.comparison and entry.comparison.better else verdict
