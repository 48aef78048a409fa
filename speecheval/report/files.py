"""Everything that goes into the report's folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.io.csv_text import csv_text
from speecheval.report.analysis import by_keyword, by_value
from speecheval.report.by_set import AVERAGE, BySet, left_out_notes, set_names
from speecheval.report.cells import Table, plain_table, with_titles_as_column
from speecheval.report.explorer import explorer_data
from speecheval.report.folder import replace_report
from speecheval.report.latex import latex
from speecheval.report.markdown import markdown, markdown_text
from speecheval.report.methods import methods
from speecheval.report.page import page
from speecheval.report.study import Study
from speecheval.report.table import build_table, pick_columns
from speecheval.report.tidy import tidy_csv
from speecheval.report.wording import numbered
from speecheval.results.run import Run


@dataclass(frozen=True)
class Contents:
    """What the user has asked of the report. `audio` counts each test set's clips."""

    columns: Sequence[str] = ()
    by: Sequence[str] = ()
    keywords: Sequence[str] = ()
    audio: int = 0


def write_report(
    folder: Path,
    study: Study | None,
    bench: Sequence[Mapping[str, Any]],
    not_run: Sequence[Run],
    contents: Contents = Contents(),
) -> dict[str, str | bytes]:
    """Write the files and return them. What an earlier report has and this one lacks is removed."""
    files: dict[str, str | bytes] = {}
    tables: dict[str, Table] = {}
    plots, paragraph, explorer = [], "", None
    if study:
        from speecheval.report.plots import draw_plots

        tables, files = _tabulate(study, contents)
        by_set = len(set_names(study)) > 1
        plots, paragraph = draw_plots(study), methods(study, averages=by_set)
        explorer = explorer_data(study, contents.audio)
        files["methods.md"] = markdown_text(paragraph) + "\n"
        for plot in plots:
            files |= {f"{plot.name}.pdf": plot.pdf, f"{plot.name}.png": plot.png}
    if bench:
        tables["bench"] = plain_table(bench)
    for name, table in tables.items():
        if f"{name}.tex" not in files:
            files[f"{name}.tex"] = latex(table)
        tables[name] = with_titles_as_column(table)
        files[f"{name}.md"] = markdown(tables[name])
    if not_run:
        columns = ("status", "overrides", "error")
        tables["not_run"] = plain_table([{k: run.row[k] for k in columns} for run in not_run])
    if study and (warnings := _warnings(study)):
        tables["warnings"] = plain_table(warnings)
    files["index.html"] = page(study, tables, plots, paragraph, explorer)
    replace_report(folder, files)
    return files


def _warnings(study: Study) -> list[dict[str, str]]:
    """List each warning that a run printed, with the runs that printed it."""
    numbers = defaultdict(list)
    for entry in study.entries:
        for message in entry.run.record.get("warnings", ()):
            numbers[message].append(entry.number)
    return [{"from": numbered(own), "warning": message} for message, own in numbers.items()]


def _tabulate(study: Study, contents: Contents) -> tuple[dict[str, Table], dict[str, str | bytes]]:
    """Return the tables, and the files that are not made from those alone."""
    sets, columns = set_names(study), contents.columns
    headings = [*sets, AVERAGE] if sets[1:] else []
    pick_columns(study, [name for name in columns if name not in headings], headings)
    for_sets, for_runs = (columns, ()) if {*columns} & {*headings} else ((), columns)
    tables = {"table": build_table(study, for_runs)}
    files: dict[str, str | bytes] = {
        "table.tex": latex(build_table(study, for_runs, for_print=True)),
        "table.csv": tidy_csv(study),
    }
    if sets[1:] and (by_set := BySet(study, for_sets)).systems:
        tables["by_set"], files["by_set.csv"] = by_set.table(), by_set.csv()
    elif study.groups[1:]:
        log.info("There is no table by test set. %s", " ".join(left_out_notes(study)))
    analyses = {"breakdown": (by_value, contents.by), "keywords": (by_keyword, contents.keywords)}
    for name, (analyse, asked) in analyses.items():
        if asked:
            tables[name] = (found := analyse(study, asked)).table
            files |= {f"{k}.csv": csv_text(v, list(v[0])) for k, v in found.records.items() if v}
    return tables, files
