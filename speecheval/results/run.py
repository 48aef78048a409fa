"""One run: its record, and the files beside it."""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.nist import Word
from speecheval.results.migrations import migrate, migrate_utterances
from speecheval.results.schema import COLUMNS, SCHEMA_VERSION
from speecheval.scoring.alignment import Transcript

_NEEDED = ("config", "machine", "run_id", "started_at", "status")


class DamagedRunError(RequestError):
    """A run's folder lacks some of what it should hold."""


@dataclass(frozen=True)
class Run:
    """`record` is its run.json. A run that was not stored has no folder, and holds its `files`."""

    folder: Path | None
    record: Mapping[str, Any]
    files: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, folder: Path) -> "Run":
        try:
            record = json.loads((folder / "run.json").read_bytes())
            if record["row"]["schema_version"] > SCHEMA_VERSION:
                raise RequestError(
                    f"{folder} was written by a later speecheval. Upgrade to read it."
                )
            if lacking := {*_NEEDED} - {*record, *record["row"]}:
                raise KeyError(min(lacking))
            return cls(folder, migrate(record))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedRunError(
                f"{folder / 'run.json'} is missing or damaged ({error})."
            ) from error

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict.fromkeys(COLUMNS) | dict(self.record["row"])

    @property
    def id(self) -> str:
        return str(self.record["row"]["run_id"])

    @property
    def ok(self) -> bool:
        return bool(self.record["row"]["status"] == "ok")

    def is_whole(self) -> bool:
        """Read the run's files, and warn if any is damaged."""
        try:
            if self.ok:
                self.transcripts(), self.batches()
        except (DamagedRunError, KeyError, TypeError) as error:
            cause = error if isinstance(error, DamagedRunError) else f"Its files lack {error}."
            log.warning("%s is left out. %s", self.id, cause)
            return False
        return True

    def require_ok(self) -> None:
        if not self.ok:
            raise RequestError(f"The run {self.id} has no transcripts: it is {self.row['status']}.")

    def utterances(self) -> list[dict[str, Any]]:
        self.require_ok()
        path = Path(self.folder or "", "utterances.jsonl")
        try:
            lines = list(map(msgspec.json.decode, self._lines(path)))
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise DamagedRunError(f"{path} is missing or damaged: {error}") from error
        if len(lines) != self.row["utterances"]:
            raise DamagedRunError(
                f"{path} has {len(lines)} of {self.row['utterances']} utterances."
            )
        return migrate_utterances(lines, self.row["schema_version"])

    def transcripts(self, rows: Sequence[Mapping[str, Any]] = ()) -> list[Transcript]:
        """`rows` are its utterances, if they have been read."""
        # Schema 1 did not mark the references that are in sclite's notation.
        is_stm = str((self.record["config"].get("data") or {}).get("_target_")).endswith(".Stm")
        return [
            Transcript(
                each["id"], each["text"], each["pred_text"], each["speaker"], each["duration"],
                each.get("meta") or {}, each.get("sclite", is_stm),
                [Word(**word) for word in each["words"]] if "words" in each else None,
                each.get("faults"), each.get("detected_language"),
            )
            for each in rows or self.utterances()
        ]  # fmt: skip

    def batches(self) -> list[dict[str, float]]:
        """Return the batches of the reported pass; none if all the audio was too short."""
        return self._batches

    @cached_property
    def _batches(self) -> list[dict[str, float]]:
        path, infer_s = Path(self.folder or "", "batches.csv"), self.row["infer_s"]
        if infer_s is None:
            return []
        try:
            keys, *table = csv.reader(line.decode() for line in self._lines(path) if line)
            rows = [dict(zip(keys, map(float, row), strict=True)) for row in table]
        except (OSError, ValueError, TypeError) as error:
            raise DamagedRunError(f"{path} is missing or damaged: {error}") from error
        if not math.isclose(sum(row["infer_s"] for row in rows), infer_s, rel_tol=1e-6):
            raise DamagedRunError(f"{path} lacks some of the run's batches.")
        return rows

    def _lines(self, path: Path) -> list[bytes]:
        return (path.read_bytes() if self.folder else self.files[path.name].encode()).splitlines()
