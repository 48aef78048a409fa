"""The tables for `by=` and `keywords=`, which show where each run's errors are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from speecheval.compare.stored_normalizer import stored_normalizer
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.tables import column_key
from speecheval.report.cells import ReportCell, ReportRow, Table
from speecheval.report.study import Entry, Group, Study
from speecheval.report.table import DELTA
from speecheval.results.caveats import accuracy_mark, mark_notes
from speecheval.results.formatting import joined, percent
from speecheval.scoring.analysis.keywords import Keywords, KeywordScore
from speecheval.scoring.analysis.subsets import (
    NO_VALUE,
    Subset,
    further_columns,
    require_columns,
    split_by,
)
from speecheval.scoring.intervals.units import MIN_SPEAKERS
from speecheval.scoring.metrics import UNITS

# For each utterance id, its values in the corpus's own columns, such as gender or accent.
CorpusColumns = dict[str, dict[str, str]]
CsvRowsByFile = dict[str, list[dict[str, Any]]]
_MOST_MISSED = 5


def corpus_columns(group: Group) -> CorpusColumns:
    """Return each utterance's metadata, such as gender or accent, by utterance id.

    The metadata comes from the newest run, because older runs may lack recently added columns.
    """
    return {each.id: further_columns(each) for each in group.newest_run.transcripts()}


def by_value(study: Study, columns: Sequence[str]) -> tuple[Table, CsvRowsByFile]:
    """Break down each run's error rate by metadata columns of the corpus, such as gender."""
    values = {group.title: corpus_columns(group) for group in study.groups}
    known = {title: set().union(*by_id.values()) for title, by_id in values.items()}
    require_columns(columns, set().union(*known.values()))
    blocks, titles, notes, csv_rows = [], [], [], []
    for group in study.groups:
        present = [column for column in columns if column_key(column) in known[group.title]]
        if missing := [column for column in columns if column not in present]:
            notes.append(f"{group.title} has no {joined(missing, 'or')}.")
        if not present:
            continue
        rows: dict[str, dict[str | None, list[ReportRow]]] = defaultdict(dict)
        for entry, subset in _subsets(group, present, values[group.title]):
            csv_rows.append(_csv_row(group, entry, {"metric": group.metric} | asdict(subset)))
            rows[subset.column].setdefault(subset.value, []).append(_subset_row(entry, subset))
        for column, rows_by_value in rows.items():
            blocks.append([row for same_value in rows_by_value.values() for row in same_value])
            titles.append(f"{group.title}, by {column}")
    if not blocks:
        raise RequestError("by= needs references, and the test sets with that column have none.")
    metrics = dict.fromkeys(group.metric for group in study.groups)
    metric = "/".join(metrics).upper()
    units = "/".join(f"{UNITS[each]}s" for each in metrics)
    legend = (
        f"{DELTA}{metric} is the paired difference from the baseline, in percentage points. The "
        "95% intervals are not corrected for multiple comparisons."
    )
    if any(row["drawn_by"] in ("utterance", "block") for row in csv_rows):
        legend += (
            f" If a value has fewer than {MIN_SPEAKERS} speakers, its intervals hold only for "
            "those speakers."
        )
    table = Table(
        headings=["value", "name", "utterances", units, f"{metric} %", f"{DELTA}{metric}"],
        numeric=[False, False, True, True, True, True],
        blocks=blocks,
        notes=[legend, *notes],
        footnotes=mark_notes(entry.row for entry in study.entries),
        titles=titles,
        key_columns=2,
    )
    return table, {"breakdown.csv": csv_rows}


def by_keyword(study: Study, keywords: Sequence[str]) -> tuple[Table, CsvRowsByFile]:
    """Compute each run's recall and precision for a list of words and phrases."""
    groups = [group for group in study.groups if group.baseline.error is not None]
    if not groups:
        raise RequestError("keywords= needs references, and these runs have none.")
    blocks, totals, missed = [], [], []
    for group in groups:
        finder = Keywords(keywords, stored_normalizer(group.baseline.run))
        scores = {entry: finder.score(group.read(entry).labelled) for entry in group.entries}
        blocks.append([_keyword_row(entry, score) for entry, score in scores.items()])
        for entry, score in scores.items():
            figures = {"keyword_recall": score.recall, "keyword_precision": score.precision}
            figures |= asdict(score)
            del figures["missed"]
            totals.append(_csv_row(group, entry, figures))
            missed += [_csv_row(group, entry, asdict(each)) for each in score.missed]
    if not any(row["occurrences"] for row in totals):
        log.warning("No keyword occurs in the references.")
    legend = (
        "Recall is the share of the keywords in the references that were recognized. Precision is "
        "the share of the keywords in the hypotheses that are correct."
    )
    table = Table(
        headings=["name", "occurrences", "recall %", "precision %", "most often missed"],
        numeric=[False, True, True, True, False],
        blocks=blocks,
        notes=[legend],
        footnotes=mark_notes(entry.row for entry in study.entries),
        titles=[group.title for group in groups],
    )
    return table, {"keywords.csv": totals, "keywords_missed.csv": missed}


def _subsets(
    group: Group, columns: Sequence[str], values: CorpusColumns
) -> Iterator[tuple[Entry, Subset]]:
    for entry in group.entries:
        outputs = group.read(entry).labelled
        baseline = group.read(group.baseline).outputs if entry.comparison else None
        for column in columns:
            for subset in split_by(column, outputs, group.metric, values, baseline):
                yield entry, subset


def _subset_row(entry: Entry, subset: Subset) -> ReportRow:
    error = percent(subset.error, subset.error_low, subset.error_high)
    difference = percent(subset.error_diff, subset.error_diff_low, subset.error_diff_high, sign="+")
    cells = [
        ReportCell(subset.value or NO_VALUE),
        ReportCell(entry.label),
        ReportCell(f"{subset.utterances:,}", subset.utterances),
        ReportCell(f"{subset.length:,}", subset.length),
        ReportCell(error + accuracy_mark(entry.row), subset.error),
        ReportCell(difference, subset.error_diff),
    ]
    return ReportRow(cells)


def _keyword_row(entry: Entry, score: KeywordScore) -> ReportRow:
    missed = [f"{each.keyword} ({each.missed}/{each.occurrences})" for each in score.missed]
    cells = [
        ReportCell(entry.label),
        ReportCell(f"{score.occurrences:,}", score.occurrences),
        ReportCell(percent(score.recall) + accuracy_mark(entry.row), score.recall),
        ReportCell(percent(score.precision), score.precision),
        ReportCell(", ".join(missed[:_MOST_MISSED])),
    ]
    return ReportRow(cells)


def _csv_row(group: Group, entry: Entry, figures: Mapping[str, Any]) -> dict[str, Any]:
    run = {"test_set": group.title, "name": entry.label, "run_id": entry.run.id}
    caveats = {name: entry.run.column(name) for name in ("ran_elsewhere", "failed_requests")}
    return {**run, **figures, **caveats}
