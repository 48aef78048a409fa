"""An output folder: a folder for each run, which is the source of truth, and results.csv."""

import csv
import json
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError, suggestion
from speecheval.io.files import new_folder, to_json, write_atomically
from speecheval.results.csv_file import ResultsCsv
from speecheval.results.schema import COLUMNS, SCHEMA_VERSION
from speecheval.scoring.wer import Transcript


def new_id(prefix: str = "r") -> str:
    """Return an id that sorts by time, and begins with a letter so that it stays a string."""
    return f"{prefix}{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Run:
    """A stored run. `record` is its run.json."""

    folder: Path
    record: Mapping[str, Any]

    @property
    def row(self) -> dict[str, Any]:
        return dict.fromkeys(COLUMNS) | dict(self.record["row"])

    @property
    def id(self) -> str:
        return str(self.record["row"]["run_id"])

    @property
    def ok(self) -> bool:
        return bool(self.record["row"]["status"] == "ok")

    def require_ok(self) -> None:
        if not self.ok:
            raise RequestError(f"The run {self.id} has no transcripts: it is {self.row['status']}.")

    def utterances(self) -> list[dict[str, Any]]:
        self.require_ok()
        path = self.folder / "utterances.jsonl"
        try:
            lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        except (OSError, ValueError) as error:
            raise RequestError(f"{path} is missing or damaged: {error}") from error
        if len(lines) != self.row["utterances"]:
            raise RequestError(f"{path} has {len(lines)} of {self.row['utterances']} utterances.")
        return lines

    def transcripts(self) -> list[Transcript]:
        return [
            Transcript(
                each["id"], each["text"], each["pred_text"], each["speaker"], each["duration"]
            )
            for each in self.utterances()
        ]

    def batches(self) -> list[dict[str, float]]:
        """Return the batches of the reported pass; none if all the audio was too short."""
        path, infer_s = self.folder / "batches.csv", self.row["infer_s"]
        if infer_s is None:
            return []
        try:
            with path.open(encoding="utf-8", newline="") as stream:
                rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(stream)]
        except (OSError, ValueError, TypeError) as error:
            raise RequestError(f"{path} is missing or damaged: {error}") from error
        if not math.isclose(sum(row["infer_s"] for row in rows), infer_s, rel_tol=1e-6):
            raise RequestError(f"{path} lacks some of the run's batches.")
        return rows


@dataclass(frozen=True)
class Store:
    dir: Path
    csv: Path

    @property
    def results_csv(self) -> ResultsCsv:
        return ResultsCsv(self.csv, COLUMNS)

    def check(self) -> None:
        self.results_csv.check()
        try:
            (self.dir / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RequestError(
                f"Cannot write to output.dir={self.dir}: {error.strerror}."
            ) from error

    def save(self, record: Mapping[str, Any], files: Mapping[str, str | bytes]) -> Run:
        """Write a run's folder in one step, and then its row."""
        row = dict.fromkeys(COLUMNS) | record["row"] | {"schema_version": SCHEMA_VERSION}
        run = Run(self.dir / "runs" / row["run_id"], {**record, "row": row})
        with new_folder(run.folder) as draft:
            for name, content in {**files, "run.json": to_json(run.record)}.items():
                write_atomically(draft / name, content)
        self.results_csv.add([row])
        return run

    def runs(self) -> list[Run]:
        """Return every run, oldest first."""
        runs = [_open(file.parent) for file in self.dir.glob("runs/[!.]*/run.json")]
        distinct = {run.id: run for run in runs}.values()
        return sorted(distinct, key=lambda run: (run.row["started_at"], run.id))

    def get(self, run_id: str) -> Run | None:
        folder = self.dir / "runs" / run_id
        return _open(folder) if (folder / "run.json").is_file() else None

    def find(self, name: str) -> Run:
        """Find a run by its id, its folder, or a selector such as `runtime:onnx,precision:int8`.

        Where a selector fits several runs of the same settings, it takes the latest.
        """
        found = self.find_all(name)
        if len(found) > 1:
            listing = "".join(f"\n  {run.id}  {run.row['overrides'] or ''}" for run in found)
            raise RequestError(f"{name} fits several runs. Add to it, or give an id:{listing}")
        return found[0]

    def find_all(self, name: str) -> list[Run]:
        """As `find`, where a selector may fit runs of several settings."""
        if run := self.get(name):
            return [run]
        if (Path(name) / "run.json").is_file():
            return [_open(Path(name))]
        if ":" not in name:
            raise RequestError(
                f"There is no run {name} under {self.dir / 'runs'}. Give a run_id from "
                f"{self.csv}, or a selector such as runtime:torch."
            )
        return latest_of_each(self.select(name))

    def select(self, selector: str) -> list[Run]:
        """Return the `ok` runs whose columns or config keys have the selector's values."""
        runs = [run for run in self.runs() if run.ok]
        keys = {*COLUMNS, *(key for run in runs for key in flatten(run.record["config"]))}
        for term in re.split(r",\s*(?=[\w.]+:)", selector):
            key, _, value = term.partition(":")
            if runs and key not in keys:
                raise RequestError(f"No run has the setting {key}. {suggestion(key, keys)}")
            runs = [run for run in runs if _equals(setting(run, key), value)]
        if not runs:
            raise RequestError(f"No ok run under {self.dir / 'runs'} fits {selector}.")
        return runs

    def restore_csv(self) -> int:
        """Give every run folder its row, and return how many had none."""
        return self.results_csv.add(run.row for run in self.runs())


def setting(run: Run, key: str) -> Any:
    """Return a column of the row, or a dotted key of the config."""
    if key in COLUMNS:
        return run.record["row"].get(key)
    node = run.record["config"]
    for part in key.split("."):
        node = node.get(part) if isinstance(node, dict) else None
    return node


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every value under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def latest_of_each(runs: Iterable[Run]) -> list[Run]:
    """Of runs that repeat the same job on the same hardware and runtime version, keep the last."""

    def job(run: Run) -> tuple[Any, ...]:
        row = run.row
        return run.record.get("job_hash", run.id), row["device_name"], row["runtime_version"]

    return list({job(run): run for run in runs}.values())


def _equals(found: Any, wanted: str) -> bool:
    if isinstance(found, float):
        return wanted in (str(found), f"{found:g}")
    return ("" if found is None else str(found)).lower() == wanted.lower()


def _open(folder: Path) -> Run:
    try:
        run = Run(folder, json.loads((folder / "run.json").read_bytes()))
        version = run.record["row"]["schema_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RequestError(f"{folder / 'run.json'} is damaged ({error}). Move it away.") from error
    if version > SCHEMA_VERSION:
        raise RequestError(f"{folder} was written by a later speecheval. Upgrade to read it.")
    return run
