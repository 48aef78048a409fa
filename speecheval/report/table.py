"""The report's table of runs, and the columns that it can have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from speecheval.compare.comparison import Comparison
from speecheval.errors import RequestError, suggestion
from speecheval.report.cells import OTHER_MACHINE, Cell, Row, Table, as_number, with_placement_mark
from speecheval.report.study import Entry, Group, Study
from speecheval.report.wording import (
    bounded,
    disagreement,
    error_difference,
    percent,
    points,
    speedup,
)
from speecheval.results.caveats import BUSY, accuracy_mark, mark_notes, speed_mark
from speecheval.results.failures import describe_failed
from speecheval.results.identity import flatten
from speecheval.results.names import model_names
from speecheval.results.schema import COLUMNS, STAGE_COLUMNS
from speecheval.results.selectors import setting
from speecheval.results.settings import format_value
from speecheval.scoring.faults import describe_faults

# With more settings than this to tell runs apart, their names take the place of those columns.
_MOST_SETTINGS = 4
_FORMATTING = {"cased_wer": "cased WER %", "punctuation_error_rate": "punctuation ER %"}
_TIMINGS = (
    "rtf",
    "infer_rtf",
    "wall_rtfx",
    "wall_s",
    "first_batch_ms",
    "segment_s",
    *STAGE_COLUMNS,
)


@dataclass(frozen=True)
class Column:
    heading: str
    is_figure: bool
    cell: Callable[[Entry, Group], Cell]


def build_table(study: Study, chosen: Sequence[str] = (), *, for_print: bool = False) -> Table:
    """`chosen` are the names of columns. In print the default has fewer."""
    names = list(chosen or _default_columns(study, for_print))
    columns = pick_columns(study, names)
    found = [each for group in study.groups for _, each in group.comparisons]
    metric = _metric_name(study)
    notes = [
        *study.findings(),
        *(
            f"Run {entry.number}: {faults}"
            for entry in study.entries
            if (faults := describe_faults(entry.run.row))
        ),
        *(f"No result: {describe_failed(run)}" for run in study.failures),
        f"{metric} and \u0394{metric}, the difference from the baseline in points, have 95% "
        f"intervals. The margin is {points(study.margin)}."
        + " p50 and p95 are the latency of a batch."
        * bool({"p50", "p95"} & {*names}),
    ]
    footnotes = []
    if any(each.speedup_over == "turns" for each in found):
        notes += ["Speed-ups were timed in turns, and have 95% intervals. RTFx is each run's own."]
    elif found and "speedup" in names:
        footnotes += [
            "Speed-ups are from separate runs, between which the machine's own speed may have "
            "changed."
        ]
    if not all(each.same_machine for each in found):
        footnotes += [f"{OTHER_MACHINE} Timed on another machine than its baseline."]
    busy_turns = [{"contention": 1.0}] * any(each.contended for each in found)
    if len(study.groups) == 1 and (column := study.entries[0].row["data_group_by"]):
        footnotes += [f"Segments were joined by {column}, and each group was scored whole."]
    footnotes += mark_notes([*(entry.run.row for entry in study.entries), *busy_turns])
    blocks = [
        [
            Row(
                with_placement_mark([column.cell(entry, group) for column in columns], [entry.row]),
                bold=entry is group.fastest and entry.comparison is not None,
            )
            for entry in group.entries
        ]
        for group in study.groups
    ]
    is_titled = study.groups[1:] and "test_set" not in names
    return Table(
        [column.heading for column in columns], [column.is_figure for column in columns], blocks,
        notes, footnotes, [group.title for group in study.groups if is_titled],
        1 + (names[:2] == ["run", "name"]),
    )  # fmt: skip


def _default_columns(study: Study, for_print: bool) -> list[str]:
    keys = list(dict.fromkeys("model" if key == "model_path" else key for key in study.system_keys))
    if for_print or len(keys) > _MOST_SETTINGS:
        keys = ["name"]
    if study.groups[1:] and not for_print:
        keys = ["test_set", *keys]
    keys += ["normalizer"] * ("normalizer" in study.keys and not for_print)
    rows = [entry.row for entry in study.entries]
    formatting = [key for key in _FORMATTING if any(row[key] is not None for row in rows)]
    found = [each for group in study.groups for _, each in group.comparisons]
    disagrees = ["disagreement"] * any(each.unlabelled for each in found)
    if for_print:
        compared = ["speedup", "diff", *disagrees, "verdict"] * bool(found)
        return ["run", *keys, "error", *formatting * (not found), "rtfx", *compared]
    missed = ["missed_speech_s"] if any(row["missed_speech_s"] for row in rows) else []
    figures = [*missed, "rtfx", "p50", "p95", "speedup", "diff", *disagrees, "verdict"]
    return ["run", *keys, "error", *formatting, *figures]


def pick_columns(study: Study, names: Sequence[str], others: Sequence[str] = ()) -> list[Column]:
    """A name is one of the table's own, a column of results.csv or a key of the config.

    `others` are further names to suggest for one that is unknown.
    """
    own = _own_columns(study)
    if unknown := [name for name in names if name not in (*own, *COLUMNS, *study.keys)]:
        keys = {key for entry in study.entries for key in flatten(entry.run.record["config"])}
        for name in unknown:
            if name not in keys:
                known = {*own, *COLUMNS, *keys, *others}
                near = suggestion(name, known)
                hint = near if near.startswith("Did") else suggestion(name, [*own, *others])
                raise RequestError(f"columns={name} names no column. {hint}")
    return [own.get(name) or _setting_column(study, name) for name in names]


def _metric_name(study: Study) -> str:
    return "/".join(dict.fromkeys(group.metric.upper() for group in study.groups))


def _own_columns(study: Study) -> dict[str, Column]:
    metric, models = _metric_name(study), model_names([entry.run for entry in study.entries])

    def error(entry: Entry, group: Group) -> Cell:
        text = f"{group.metric.upper()} " * ("/" in metric) + percent(*entry.rate)
        return Cell(text + accuracy_mark(entry.run.row), entry.error)

    def rate(heading: str, figures: Callable[[Entry], Sequence[float | None]]) -> Column:
        def cell(entry: Entry, _: Group) -> Cell:
            value, low, high = figures(entry)
            return Cell(percent(value, low, high) + accuracy_mark(entry.run.row), value)

        return Column(heading, True, cell)

    def stored_rate(heading: str, key: str) -> Column:
        return rate(heading, lambda e: [e.row.get(key + end) for end in ("", "_low", "_high")])

    def speed(heading: str, figure: Callable[[Entry], float | None]) -> Column:
        def cell(entry: Entry, _: Group) -> Cell:
            text = bounded(figure(entry), None, None, ",.1f")
            return Cell(text + speed_mark(entry.run.row), figure(entry))

        return Column(heading, True, cell)

    def missed_speech(entry: Entry, _: Group) -> Cell:
        missed_s = entry.row["missed_speech_s"]
        return Cell(bounded(missed_s, None, None, ",.1f"), missed_s)

    def compared(heading: str, cell: Callable[[Comparison], Cell], own: Cell) -> Column:
        return Column(
            heading, not own.text, lambda e, _: cell(e.comparison) if e.comparison else own
        )

    def marked_speedup(found: Comparison) -> Cell:
        marks = f" {OTHER_MACHINE}" * (not found.same_machine) + f" {BUSY}" * found.contended
        return Cell(speedup(found) + marks, found.speedup)

    verdict = compared(
        "verdict", lambda c: Cell(c.verdict + ", better" * c.better), Cell("baseline")
    )
    return {
        "run": Column("run", True, lambda entry, _: Cell(str(entry.number), entry.number)),
        "name": Column("name", False, lambda entry, _: Cell(entry.label)),
        "model": Column("model", False, lambda entry, _: Cell(models[entry.run.id])),
        "test_set": Column("test set", False, lambda _, group: Cell(group.title)),
        "error": Column(f"{metric} %", True, error),
        "wer": rate("WER %", lambda entry: entry.wer),
        **{key: stored_rate(f"{key.upper()} %", key) for key in ("cer", "mer")},
        **{key: stored_rate(heading, key) for key, heading in _FORMATTING.items()},
        "normalizer": Column("normalizer", False, lambda _, group: Cell(group.normalizer)),
        "missed_speech_s": Column("missed speech s", True, missed_speech),
        "rtfx": speed("RTFx", lambda entry: entry.run.row["rtfx"]),
        "p50": speed("p50 ms", lambda entry: entry.latencies_ms[0]),
        "p95": speed("p95 ms", lambda entry: entry.latencies_ms[1]),
        "speedup": compared("speed-up", marked_speedup, Cell("", 1)),
        "diff": compared(
            f"\u0394{metric}", lambda c: Cell(error_difference(c), c.error_diff), Cell("", 0)
        ),
        "disagreement": compared(
            "disagreement %", lambda c: Cell(disagreement(c), c.disagreement), Cell("", 0)
        ),
        "verdict": verdict,
    }


def _setting_column(study: Study, key: str) -> Column:
    def cell(entry: Entry, _: Group) -> Cell:
        mark = speed_mark(entry.row) if key in _TIMINGS else ""
        value = entry.row[key] if key in COLUMNS else setting(entry.run, key)
        return Cell(format_value(value) + mark, as_number(value))

    values = [setting(entry.run, key) for entry in study.entries]
    return Column(key, all(v is None or as_number(v) is not None for v in values), cell)
