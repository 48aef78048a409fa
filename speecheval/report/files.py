"""Build every file of a report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.io.csv_text import csv_text
from speecheval.report.analysis import by_keyword, by_value
from speecheval.report.averages import (
    AVERAGE,
    average_columns,
    has_average,
    left_out_notes,
    set_names,
)
from speecheval.report.by_set import BySet
from speecheval.report.cells import Table, plain_table, with_titles_as_column
from speecheval.report.curves import build_curves
from speecheval.report.explorer import explorer_data
from speecheval.report.findings import findings
from speecheval.report.folder import replace_report
from speecheval.report.latex import latex
from speecheval.report.markdown import markdown, markdown_text
from speecheval.report.methods import methods
from speecheval.report.page import page_template
from speecheval.report.study import Study
from speecheval.report.suspects import find_suspects, suspects_csv
from speecheval.report.table import build_table, pick_columns
from speecheval.report.table_csv import table_csv
from speecheval.results.formatting import numbered
from speecheval.results.run import Run

Files = dict[str, str | bytes]


@dataclass(frozen=True)
class Contents:
    """The options for what a report contains.

    `audio` is the number of audio clips to embed in the web page for each test set. `x` is the
    config key or column to plot the error rate against.
    """

    columns: Sequence[str] = ()
    by: Sequence[str] = ()
    keywords: Sequence[str] = ()
    audio: int = 0
    x: str | None = None

    def given_keys(self) -> list[str]:
        """Return the keys that the user set, each written as in `x=`."""
        return [f"{name}=" for name, value in asdict(self).items() if value]


def write_report(
    folder: Path,
    study: Study | None,
    *,
    bench: Sequence[Mapping[str, Any]] = (),
    not_run: Sequence[Run] = (),
    contents: Contents = Contents(),
) -> Files:
    """Replace the report in `folder`, and return the content of its files by name.

    `study` is None if there are only benchmarks to report, and no evaluation runs.
    """
    files: Files = {}
    tables: dict[str, Table] = {}
    plots, paragraphs, explorer, suspect_lists = [], [], [], []
    if study:
        from speecheval.report.plots import draw_curves, draw_plots  # matplotlib loads slowly.

        tables, files = _tabulate(study, contents)
        if contents.x:
            curves = build_curves(study, contents.x)
            files["curve.csv"] = curves.csv()
            plots.append(draw_curves(curves, study))
        if suspect_lists := find_suspects(study):
            files["suspect_references.csv"] = suspects_csv(suspect_lists)
        explorer = explorer_data(study, suspect_lists, contents.audio)
        paragraphs = methods(study, averages=has_average(study)).split("\n\n")
        files["methods.md"] = "\n\n".join(map(markdown_text, paragraphs)) + "\n"
        plots += draw_plots(study)
        for plot in plots:
            files |= {f"{plot.name}.pdf": plot.pdf, f"{plot.name}.png": plot.png}
    if bench:
        tables["bench"] = plain_table(bench)
    for name, table in tables.items():
        if f"{name}.tex" not in files:
            files[f"{name}.tex"] = latex(table)
        tables[name] = with_titles_as_column(table)
        files[f"{name}.md"] = markdown(tables[name])
    # The remaining tables appear only on the page.
    if not_run:
        columns = ("status", "overrides", "error")
        rows = [{name: run.column(name) for name in columns} for run in not_run]
        tables["not_run"] = plain_table(rows)
    if study and (warnings := _warnings(study)):
        tables["warnings"] = plain_table(warnings)
    files["index.html"] = page_template().render(
        study=study,
        findings=findings(study) if study else [],
        tables=tables,
        plots=plots,
        methods=paragraphs,
        explorer=explorer,
        suspect_lists=suspect_lists,
    )
    replace_report(folder, files)
    return files


def _warnings(study: Study) -> list[dict[str, str]]:
    """Return a row for each distinct warning, with the runs that printed it."""
    printed_by = defaultdict(list)
    for entry in study.entries:
        for message in entry.run.record.get("warnings", ()):
            printed_by[message].append(entry.number)
    return [{"from": numbered(runs), "warning": message} for message, runs in printed_by.items()]


def _tabulate(study: Study, contents: Contents) -> tuple[dict[str, Table], Files]:
    """Return the report's tables by name, and the content of its CSV files and table.tex."""
    sets = set_names(study)
    set_headings = [*sets, AVERAGE, *average_columns(study, sets)] if len(sets) > 1 else []
    other_columns = [name for name in contents.columns if name not in set_headings]
    pick_columns(study, other_columns, set_headings)  # This refuses an unknown column.
    # `columns=` is for the table by test set if it names a test set or the average.
    is_for_sets = len(other_columns) < len(contents.columns)
    run_columns = () if is_for_sets else contents.columns
    tables = {"table": build_table(study, run_columns)}
    files: Files = {
        "table.tex": latex(build_table(study, run_columns, for_print=True)),
        "table.csv": table_csv(study),
    }
    by_set = BySet(study, contents.columns if is_for_sets else ())
    if len(sets) > 1 and by_set.systems:
        tables["by_set"] = by_set.table()
        files["by_set.csv"] = by_set.csv()
    elif len(study.groups) > 1:
        log.info("There is no table by test set. %s", " ".join(left_out_notes(study)))
    analyses = {}
    if contents.by:
        analyses["breakdown"] = by_value(study, contents.by)
    if contents.keywords:
        analyses["keywords"] = by_keyword(study, contents.keywords)
    for name, (table, csv_rows) in analyses.items():
        tables[name] = table
        files |= {
            file: csv_text(rows, optional=["failed_requests"])
            for file, rows in csv_rows.items()
            if rows
        }
    return tables, files
