"""Everything that goes into the report's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speecheval.io.files import write_atomically
from speecheval.report.methods import methods
from speecheval.report.page import page
from speecheval.report.rendering import latex, markdown, markdown_text
from speecheval.report.study import Study
from speecheval.report.table import build_table, plain_table, tidy_csv
from speecheval.results.run import Run

_PLOTS = ("wer_vs_speed", "stages", "throughput", "latency")
_NAMES = (
    "table.md", "table.tex", "table.csv", "methods.md", "bench.md", "bench.tex",
    *(f"{plot}.{kind}" for plot in _PLOTS for kind in ("png", "pdf")),
)  # fmt: skip


def write_report(
    folder: Path, study: Study | None, bench: Sequence[Mapping[str, Any]], not_run: Sequence[Run]
) -> dict[str, str | bytes]:
    """Write the files and return them. What an earlier report has and this one lacks is removed."""
    files: dict[str, str | bytes] = {}
    tables, plots, paragraph = {}, [], ""
    if study:
        from speecheval.report.plots import draw_plots

        table, plots, paragraph = build_table(study), draw_plots(study), methods(study)
        tables["runs"] = table
        files |= {"table.md": markdown(table), "table.tex": latex(table)}
        files |= {"table.csv": tidy_csv(study), "methods.md": markdown_text(paragraph) + "\n"}
        for plot in plots:
            files |= {f"{plot.name}.pdf": plot.pdf, f"{plot.name}.png": plot.png}
    if bench:
        tables["bench"] = plain_table(bench)
        files |= {"bench.md": markdown(tables["bench"]), "bench.tex": latex(tables["bench"])}
    if not_run:
        columns = ("status", "overrides", "error")
        tables["not_run"] = plain_table([{k: run.row[k] for k in columns} for run in not_run])
    files["index.html"] = page(study, tables, plots, paragraph)
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in set(_NAMES) - set(files):
        (folder / name).unlink(missing_ok=True)
    return files
