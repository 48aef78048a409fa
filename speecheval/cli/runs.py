"""The `runs` command, which lists the stored and the interrupted runs, or deletes runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from speecheval.cli.summary import error_cells, speed_cell, text_table
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.errors import RequestError
from speecheval.io.files import to_json
from speecheval.masking import MASK
from speecheval.results.caveats import AnyRow, mark_notes

_SHOWN = ("run_id", "status", "label", "model", "runtime", "precision", "test_set")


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
    rows = [run.row for run in store.select(request.select)] if request.select else store.listing()
    if request.format == "json":
        print(to_json(rows), end="")
    else:
        print(_as_text(rows) if rows else f"There are no runs under {store.dir}.")
    return 0


def _as_text(rows: Sequence[AnyRow]) -> str:
    heading, error_cell = error_cells(rows)
    shown = [name for name in _SHOWN if any(row[name] for row in rows)]
    cells = [[*(row[name] for name in shown), error_cell(row), speed_cell(row)] for row in rows]
    table = text_table([[*shown, heading, "RTFx"], *cells], right_from=len(shown))
    notes = [*_resume_notes(rows), *mark_notes(rows)]
    return "\n".join([table, "", *notes]) if notes else table


def _resume_notes(rows: Sequence[AnyRow]) -> list[str]:
    """Return the command that continues each interrupted run."""
    notes = []
    for row in rows:
        if row.get("journalled_batches") and row["status"] != "running":
            command = " ".join(filter(None, ["speecheval", row["overrides"], "resume=true"]))
            done = f"{row['run_id']} has done {row['journalled_batches']:,} of its batches."
            notes.append(f"{done} To go on, run: {command}")
    if any(MASK in note for note in notes):
        notes.append(f"Type the real secret in place of {MASK}.")
    return notes
