"""One stored run: its run.json, and the files beside it."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast, get_args

import msgspec

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.nist import Word
from speecheval.measure.clock import TIMED_STAGES
from speecheval.results.data_columns import data_columns
from speecheval.results.events import Event, by_utterance
from speecheval.results.folders import DamagedRunError, read_record
from speecheval.results.identity import Identity, identify
from speecheval.results.migrations import (
    has_unmarked_notation,
    migrate,
    migrate_batches,
    migrate_utterances,
    stored_decoding,
)
from speecheval.results.requests import RequestHashes, read_request
from speecheval.results.scenarios import is_load_test
from speecheval.results.schema import (
    COLUMNS,
    SCHEMA_VERSION,
    STAGE_COLUMNS,
    DecodingRecord,
    Row,
    RunRecord,
)
from speecheval.scoring.alignment import Transcript

_REQUIRED_ALWAYS = ("run_id", "started_at", "status")
_REQUIRED_IF_OK = tuple(
    name for name, kind in Row.__annotations__.items() if type(None) not in get_args(kind)
)
# These columns are copied from the config, where YAML reads a name such as 2024 as a number.
_COPIED_FROM_CONFIG = ("label", "model", "model_path", "data", *data_columns({}))


@dataclass(frozen=True)
class Run:
    """A run. `record` is the content of its run.json.

    A run that was not stored has no `folder`, and keeps the content of its files in `files`.
    """

    folder: Path | None
    record: RunRecord
    files: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, folder: Path) -> "Run":
        """Read a run folder of any release. A damaged run.json raises a DamagedRunError."""
        record = read_record(folder / "run.json", newest_schema=SCHEMA_VERSION, parse=_parse)
        return cls(folder, record)

    @cached_property
    def row(self) -> Row:
        return cast(Row, dict.fromkeys(COLUMNS) | self.record["row"])

    @cached_property
    def identity(self) -> Identity:
        return identify(self.record)

    @cached_property
    def request(self) -> RequestHashes:
        return read_request(self.record)

    def column(self, name: str) -> Any:
        """Return the run's value in the results.csv column `name`.

        Use this when the name is in a variable. Otherwise prefer `row["wer"]`, which mypy checks.
        """
        return cast(Mapping[str, Any], self.row)[name]

    @property
    def id(self) -> str:
        return self.record["row"]["run_id"]

    @property
    def ok(self) -> bool:
        return self.record["row"]["status"] == "ok"

    @property
    def has_network(self) -> bool:
        """Whether speecheval ran the neural network itself.

        If not, the model was a function from audio to text, and its stages could not be timed.
        """
        return self.row["device"] is not None

    @property
    def decoding(self) -> DecodingRecord | None:
        """A description of the run's decoding. None if the model was an audio-to-text function."""
        return stored_decoding(self.record)

    def is_whole(self) -> bool:
        """Return whether the run's files can be read. If they cannot, log a warning."""
        try:
            if self.ok:
                self.transcripts()
                self.batches()
                self.events()
                self.trials()
        except (DamagedRunError, KeyError, TypeError) as error:
            cause = error if isinstance(error, DamagedRunError) else f"Its files lack {error}."
            log.warning("%s is left out. %s", self.id, cause)
            return False
        return True

    def require_ok(self) -> None:
        if not self.ok:
            raise RequestError(f"The run {self.id} has no transcripts: it is {self.row['status']}.")

    def utterances(self) -> list[dict[str, Any]]:
        """Return the lines of utterances.jsonl."""
        self.require_ok()
        path = Path(self.folder or "", "utterances.jsonl")
        lines = self._json_lines(path.name)
        expected = self.row["utterances"]
        if len(lines) != expected:
            raise DamagedRunError(f"{path} has {len(lines)} of {expected} utterances.")
        return migrate_utterances(lines, self.row["schema_version"])

    def transcripts(self, utterances: Sequence[Mapping[str, Any]] = ()) -> list[Transcript]:
        """Return each utterance's reference and hypothesis.

        To avoid reading utterances.jsonl again, pass its parsed lines as `utterances`.
        """
        sclite_by_default = has_unmarked_notation(self.record)
        return [
            Transcript(
                id=each["id"],
                text=each["text"],
                pred_text=each["pred_text"],
                speaker=each["speaker"],
                duration_s=each["duration"],
                meta=each.get("meta") or {},
                sclite=each.get("sclite", sclite_by_default),
                words=[Word(**word) for word in each["words"]] if "words" in each else None,
                faults=each.get("faults"),
                detected_language=each.get("detected_language"),
            )
            for each in utterances or self.utterances()
        ]

    def segments(self) -> list[dict[str, Any]]:
        """Return the lines of segments.jsonl, or [] if the run did not use `data.group_by`."""
        return self._json_lines("segments.jsonl") if self.row["data_group_by"] else []

    def events(self) -> dict[str, list[Event]]:
        """Return each utterance's lines of events.jsonl by id, or {} if the run did not stream."""
        lines = self._json_lines("events.jsonl") if self.row["clock"] else []
        try:
            return by_utterance(msgspec.convert(lines, list[Event]))
        except msgspec.ValidationError as error:
            raise DamagedRunError(f"events.jsonl of {self.id} is damaged: {error}") from error

    def latencies(self) -> list[dict[str, Any]]:
        """Return the lines of latencies.jsonl, or [] if the run did not stream."""
        return self._json_lines("latencies.jsonl") if self.row["clock"] else []

    def word_times(self) -> dict[str, list[Word]]:
        """Return the word times against which a streaming run's latencies were measured, by id."""
        lines = self._json_lines("word_times.jsonl") if self.row["word_times"] else []
        return {line["id"]: [Word(**word) for word in line["words"]] for line in lines}

    def trials(self) -> list[dict[str, Any]]:
        """Return the rows of trials.csv, or [] if the run was not a load test."""
        if not is_load_test(self.row):
            return []
        path = Path(self.folder or "", "trials.csv")
        try:
            header, *lines = csv.reader(line.decode() for line in self._lines(path) if line)
            return [
                {
                    name: text if name == "purpose" else msgspec.json.decode(text or "null")
                    for name, text in zip(header, line, strict=True)
                }
                for line in lines
            ]
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise DamagedRunError(f"{path} is missing or damaged: {error}") from error

    def batches(self) -> list[dict[str, float]]:
        """Return the rows of batches.csv, or [] if no audio was long enough for the model."""
        return self._batches

    def batch_latencies_s(self) -> list[float]:
        """Return each batch's latency: the time of the stages that count in the RTF."""
        columns = [f"{stage}_s" for stage in TIMED_STAGES]
        return [sum(batch[column] for column in columns) for batch in self.batches()]

    @cached_property
    def _batches(self) -> list[dict[str, float]]:
        path = Path(self.folder or "", "batches.csv")
        infer_s = self.column("infer_s")
        if infer_s is None:
            return []
        try:
            header, *lines = csv.reader(line.decode() for line in self._lines(path) if line)
            batches = [dict(zip(header, map(float, line), strict=True)) for line in lines]
        except (OSError, ValueError, TypeError) as error:
            raise DamagedRunError(f"{path} is missing or damaged: {error}") from error
        total_s = sum(batch["infer_s"] for batch in batches)
        rounding_s = 1e-9 * len(batches)
        if not math.isclose(total_s, infer_s, rel_tol=1e-6, abs_tol=rounding_s):
            raise DamagedRunError(f"{path} lacks some of the run's batches.")
        return migrate_batches(batches, self.row["schema_version"])

    def _json_lines(self, name: str) -> list[dict[str, Any]]:
        path = Path(self.folder or "", name)
        try:
            return [msgspec.json.decode(line) for line in self._lines(path)]
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise DamagedRunError(f"{path} is missing or damaged: {error}") from error

    def _lines(self, path: Path) -> list[bytes]:
        content = path.read_bytes() if self.folder else self.files[path.name].encode()
        return content.splitlines()


def _parse(stored: Mapping[str, Any]) -> RunRecord:
    """Convert a run.json of any release to the current schema, and check its values' types."""
    record = migrate(stored)
    row = {name: value for name, value in record["row"].items() if value is not None}
    is_ok = row.get("status") == "ok"
    for name in _REQUIRED_IF_OK if is_ok else _REQUIRED_ALWAYS:
        if name not in row:
            raise KeyError(name)
    if is_ok:
        checked = row.keys() - _COPIED_FROM_CONFIG
    else:  # A failed run's other columns hold the user's values, which may be invalid.
        checked = row.keys() & {*_REQUIRED_ALWAYS, "error", "overrides"}
    try:
        msgspec.convert({**record, "row": {name: row[name] for name in checked}}, RunRecord)
    except msgspec.ValidationError as error:
        raise ValueError(error) from error
    for name in checked.intersection(STAGE_COLUMNS):
        if not isinstance(row[name], int | float):
            raise ValueError(f"{name} should be a number, but is {row[name]!r}")
    return record
