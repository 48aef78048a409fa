"""The report's `by=` and `keywords=`: where each run's errors are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.tables import column_key
from speecheval.report.cells import Cell, Row, Table
from speecheval.report.study import Entry, Group, Study
from speecheval.report.wording import joined, percent
from speecheval.results.caveats import accuracy_mark, mark_notes, placement_mark, placement_notes
from speecheval.scoring.keywords import Keywords, KeywordScore
from speecheval.scoring.metrics import UNITS
from speecheval.scoring.normalizers import Normalizer, built_in
from speecheval.scoring.subsets import NO_VALUE, further_columns, require_columns, split_by

Records = list[dict[str, Any]]
_MOST_MISSED = 5


@dataclass(frozen=True)
class Analysis:
    """`records` are for the CSV files, by name."""

    table: Table
    records: Mapping[str, Records]


def corpus_columns(group: Group) -> dict[str, dict[str, str]]:
    """Return each id's further columns. The newest run has them as the corpus has them now."""
    run = max((entry.run for entry in group.entries), key=lambda run: run.row["started_at"])
    return {each.id: further_columns(each) for each in run.transcripts()}


def by_value(study: Study, columns: Sequence[str]) -> Analysis:
    cells = {group.title: corpus_columns(group) for group in study.groups}
    known = {title: {k for own in found.values() for k in own} for title, found in cells.items()}
    require_columns(columns, set().union(*known.values()))
    blocks, titles, notes, records = [], [], [], []
    for group in study.groups:
        own = [column for column in columns if column_key(column) in known[group.title]]
        if lacking := [column for column in columns if column not in own]:
            notes += [f"{group.title} has no {joined(lacking, 'or')}."]
        rows = defaultdict(list)
        for entry in group.entries if own else ():
            system = group.read(entry)
            against = group.read(group.baseline).outputs if entry.comparison else None
            for column in own:
                for s in split_by(
                    column, system.labelled, group.metric, cells[group.title], against
                ):
                    records.append(_record(group, entry, {"metric": group.metric} | asdict(s)))
                    error = percent(s.error, s.error_low, s.error_high) + accuracy_mark(
                        entry.run.row
                    )
                    difference = percent(s.error_diff, s.error_diff_low, s.error_diff_high, "+")
                    rows[column].append((s.value, Row([
                        Cell(s.value or NO_VALUE), Cell(entry.label),
                        Cell(f"{s.utterances:,}", s.utterances), Cell(f"{s.length:,}", s.length),
                        Cell(error, s.error), Cell(difference, s.error_diff),
                    ])))  # fmt: skip
        for column, found in rows.items():
            order = {value: place for place, value in enumerate(dict(found))}
            blocks.append([row for _, row in sorted(found, key=lambda pair: order[pair[0]])])
            titles.append(f"{group.title}, by {column}")
    if not blocks:
        raise RequestError("by= needs references, and the test sets with that column have none.")
    metrics = dict.fromkeys(group.metric for group in study.groups)
    metric, units = "/".join(metrics).upper(), "/".join(f"{UNITS[each]}s" for each in metrics)
    table = Table(
        ["value", "name", "utterances", units, f"{metric} %", f"\u0394{metric}"],
        [False, False, True, True, True, True], blocks,
        [f"\u0394{metric} is the paired difference from the baseline, in points. Each 95% interval "
         "stands alone, with no correction for their number.", *notes],
        mark_notes(entry.run.row for entry in study.entries), titles, 2,
    )  # fmt: skip
    return Analysis(table, {"breakdown": records})


def by_keyword(study: Study, keywords: Sequence[str]) -> Analysis:
    groups = [group for group in study.groups if group.baseline.error is not None]
    if not groups:
        raise RequestError("keywords= needs references, and these runs have none.")
    blocks, totals, missed = [], [], []
    for group in groups:
        finder = Keywords(keywords, _normalizer(group))
        scores = {entry: finder.score(group.read(entry).labelled) for entry in group.entries}
        blocks.append([_keyword_row(entry, score) for entry, score in scores.items()])
        for entry, score in scores.items():
            rates = {"keyword_recall": score.recall, "keyword_precision": score.precision}
            counts = {k: v for k, v in vars(score).items() if k != "missed"}
            totals.append(_record(group, entry, rates | counts))
            missed += [_record(group, entry, vars(each)) for each in score.missed]
    if not any(each["occurrences"] for each in totals):
        log.warning("No keyword occurs in the references.")
    table = Table(
        ["name", "occurrences", "recall %", "precision %", "most often missed"],
        [False, True, True, True, False], blocks,
        ["Recall is of the keywords' occurrences in the references, and precision of those in the "
         "hypotheses."], placement_notes(entry.row for entry in study.entries),
        titles=[group.title for group in groups],
    )  # fmt: skip
    return Analysis(table, {"keywords": totals, "keywords_missed": missed})


def _normalizer(group: Group) -> Normalizer:
    if (normalizer := built_in(label := group.normalizer)) is None:
        raise RequestError(
            f"{group.title} was scored with your own rules, {label}, which report does not run. "
            "Use score run=RUN_ID keywords=FILE with that normalizer=."
        )
    return normalizer


def _keyword_row(entry: Entry, score: KeywordScore) -> Row:
    missed = (f"{e.keyword} ({e.missed}/{e.occurrences})" for e in score.missed[:_MOST_MISSED])
    rates = [Cell(percent(rate, None, None), rate) for rate in (score.recall, score.precision)]
    count = Cell(f"{score.occurrences:,}", score.occurrences)
    return Row(
        [Cell(entry.label + placement_mark(entry.row)), count, *rates, Cell(", ".join(missed))]
    )


def _record(group: Group, entry: Entry, figures: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row of a CSV file: the figures, and which run they are of."""
    run = {"test_set": group.title, "name": entry.label, "run_id": entry.run.id}
    return {**run, **figures, "ran_elsewhere": entry.row["ran_elsewhere"]}
