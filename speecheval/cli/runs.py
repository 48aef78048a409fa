"""The `runs` command, which lists the stored and the interrupted runs, or deletes runs."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from speecheval.cli.summary import error_cells, speed_cell
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.config.resume_command import resume_command
from speecheval.errors import RequestError
from speecheval.io.files import to_json
from speecheval.masking import MASK
from speecheval.results.caveats import AnyRow, mark_notes
from speecheval.results.run import Run
from speecheval.results.settings import ambiguous_keys
from speecheval.results.store import Store
from speecheval.results.text_tables import text_table

_SHOWN = (
    "run_id",
    "status",
    "replaced_by",
    "label",
    "model",
    "runtime",
    "precision",
    "decoder",
    "scenario",
    "test_set",
    "perturbation",
)


@dataclass(frozen=True)
class _RunsRequest:
    select: str | None = None
    delete: str | None = None
    format: Literal["text", "json"] = "text"


def main(arguments: Arguments) -> int:
    config = load_config("runs", arguments)
    request, store = checked(_RunsRequest, config), open_store(config)
    if request.delete is not None:
        if request.select:
            raise RequestError(
                "delete= cannot be combined with select=. List the runs with select= first, and "
                "give their ids to delete=."
            )
        ids = [name.strip(" []") for name in request.delete.split(",")]
        store.delete(ids)
        print(to_json(ids).rstrip() if request.format == "json" else f"Deleted {', '.join(ids)}")
        return 0
    rows = store.listing(request.select)
    if request.format == "json":
        print(to_json(rows), end="")
    else:
        print(_as_text(rows, store) if rows else f"There are no runs under {store.dir}.")
    return 0


def _as_text(rows: Sequence[AnyRow], store: Store) -> str:
    heading, error_cell = error_cells(rows)
    shown = [name for name in _SHOWN if any(row.get(name) for row in rows)]
    # Most runs have the usual decoder and scenario, so these are shown only to tell runs apart.
    for name in ("decoder", "scenario"):
        values = ((row.get("model_path"), row[name]) for row in rows if row.get(name))
        if name in shown and not ambiguous_keys(values):
            shown.remove(name)
    cells = [[*map(row.get, shown), error_cell(row), speed_cell(row)] for row in rows]
    table = text_table([[*shown, heading, "RTFx"], *cells], right_from=len(shown))
    notes = [*_resume_notes(rows, store), *mark_notes(rows)]
    return "\n".join([table, "", *notes]) if notes else table


def _resume_notes(rows: Sequence[AnyRow], store: Store) -> list[str]:
    """Say how to continue each interrupted run that no newer attempt has replaced."""
    marked = {attempt.id: attempt for attempt in store.marked()}
    notes = []
    for row in rows:
        is_stopped = row["status"] not in ("ok", "running") and "replaced_by" not in row
        if is_stopped and row.get("journalled_batches"):
            done = f"{row['run_id']} has done {row['journalled_batches']:,} of its batches."
            notes.append(f"{done} {_how_to_continue(marked.get(row['run_id']))}")
    if any(MASK in note for note in notes):
        notes.append(f"Type the real secret in place of {MASK}.")
    return notes


def _how_to_continue(attempt: Run | None) -> str:
    if attempt is None:
        return "To go on, repeat its command with resume=true."
    try:
        command = resume_command(attempt)
    except RequestError as error:
        return f"No command can continue it from here. {error}"
    host = attempt.record["machine"]["host"]
    if host == platform.node():
        return f"To go on, run: {command}"
    return f"It ran on {host}. To go on, run on the same kind of machine: {command}"
