"""`report`: tables, plots and a page, from the run folders."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from speecheval.bench.table import bench_table
from speecheval.compare.criteria import CriteriaKeys
from speecheval.compare.retime import RetimeKeys
from speecheval.config.analysis import AnalysisKeys, listed
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.errors import RequestError
from speecheval.io.overwrite import refuse_to_overwrite
from speecheval.report.files import Contents
from speecheval.report.folder import FILE_NAMES, TABLES
from speecheval.report.selection import ReportRequest, make_report
from speecheval.results.store import Store

_CLIPS = 20
_MOST_LINES = 60


@dataclass(frozen=True)
class _ContentKeys(AnalysisKeys):
    columns: str | None = None
    audio: Annotated[int, Meta(ge=0)] | bool = 0


def main(arguments: Arguments) -> int:
    config = load_config("report", arguments)
    request, store = checked(ReportRequest, config), open_store(config)
    criteria, retimer = checked(CriteriaKeys, config).read(), checked(RetimeKeys, config).retimer()
    keys = checked(_ContentKeys, config)
    _protect_inputs(store, keys)
    clips = _CLIPS if keys.audio is True else int(keys.audio)
    contents = Contents(listed(keys.columns), keys.by_columns(), keys.read_keywords(), clips)
    # Thousands of runs make millions of objects, and each collection would walk them all again.
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        files = make_report(store, request, criteria, retimer, bench_table(store.dir), contents)
    finally:
        gc.set_threshold(*thresholds)
    tables = [
        _shortened(f"{name}.md", str(files[f"{name}.md"]))
        for name in TABLES
        if f"{name}.md" in files
    ]
    print("\n".join([*tables, f"Open {store.dir / 'report' / 'index.html'}"]))
    return 0


def _protect_inputs(store: Store, keys: AnalysisKeys) -> None:
    """Refuse a request whose report or results.csv would replace a file that the report reads."""
    report = [store.dir / "report" / name for name in FILE_NAMES]
    if store.csv.resolve() in [file.resolve() for file in report]:
        raise RequestError(
            f"output.csv={store.csv} is a file that the report writes. Set it to another file."
        )
    inputs = [Path(keys.keywords).expanduser()] if keys.keywords else []
    refuse_to_overwrite(inputs, [*report, store.csv])


def _shortened(name: str, text: str) -> str:
    grid, gap, notes = text.partition("\n\n")
    if len(lines := grid.splitlines()) <= _MOST_LINES:
        return text
    rest = f"and {len(lines) - _MOST_LINES:,} more rows in {name}"
    return "\n".join([*lines[:_MOST_LINES], rest]) + (gap or "\n") + notes
