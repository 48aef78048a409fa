"""When two runs are the same job: the same settings, weights, data, hardware and runtime.

It is worked out from a record as it is read, and a key at its default counts as absent. So a run
keeps its identity under a release that adds keys. When a default changes, earlier runs hold a
value that is no longer the default, and so they are other jobs than today's.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from speecheval.io.files import compute_digest, packaged
from speecheval.results.migrations import CHUNK_AND_RETRY, former_defaults
from speecheval.results.schema import INCIDENTAL

_COLUMNS = (
    "model", "model_hash", "data_hash", "skipped", "normalizer", "runtime", "runtime_version",
    "device_name", "precision", "batch_size", "threads",
)  # fmt: skip
# The columns know these by what ran or by content, where the config has a wish or a path.
_IN_COLUMNS = (
    "model", "data", "normalizer", "runtime.name", "runtime.engine", "precision", "device",
    "threads", "batch_size", "calibration",
)  # fmt: skip
_MODEL_DEFAULTS = {"model.implementation": "tuned", "model.decoder": "transformers"}


def job_identity(record: Mapping[str, Any], *, named: bool = True) -> str:
    """With `named`, the name and the language that the data was given are part of the job."""
    row, config = record["row"], flatten(record["config"])
    ignored, defaults = {*INCIDENTAL, *_IN_COLUMNS}, default_settings()
    identity = {
        key: value
        for key, value in config.items()
        if value not in (None, defaults.get(key)) and not {key, key.partition(".")[0]} & ignored
    }
    identity |= {name: row.get(name) for name in _COLUMNS}
    identity["cpu"], device = record["machine"]["cpu"], row.get("device") or ""
    identity["device"] = device.partition(":")[0] if "shards" in identity else device
    if config.get("runtime.engine"):
        identity |= {"engine": record.get("engine_hash"), "precision": None}
    if device.startswith("cuda") and "padding.round_lengths" not in config:
        identity["cold_shapes"] = True  # Schema 1 neither rounded lengths nor warmed every shape.
    if config.get("model.implementation") == "stock":
        identity["implementation"] = "stock"
    if config.get("model.decoder") == "runtime":
        identity["decoder"] = "runtime"
    if row.get("overflow") == CHUNK_AND_RETRY:
        identity["overflow"] = CHUNK_AND_RETRY
    given = {key: config.get(key) for key in ("data.test_set", "data.language") if named}
    given["with_notation"] = row.get("with_notation")  # Schema 1 scored the notation as words.
    given["calibration_hash"] = row.get("calibration_hash")
    given["int8_version"] = record.get("int8_version")
    identity |= {key: value for key, value in given.items() if value}
    if row.get("runtime") == "function":
        identity["gpus"] = record["machine"].get("gpus")
    if not row.get("model_hash"):
        identity["run_id"] = row["run_id"]
    return compute_digest(identity)


def request_identity(record: Mapping[str, Any]) -> str:
    """Name what was asked for, which a run that failed shares with one that did not."""
    config, defaults = (
        record["config"],
        default_settings() | _MODEL_DEFAULTS | former_defaults(record),
    )
    return compute_digest(
        {
            key: value
            for key, value in flatten(config).items()
            if value not in (None, defaults.get(key)) and key.partition(".")[0] not in INCIDENTAL
        }
    )


@cache
def default_settings() -> dict[str, Any]:
    def read(name: str) -> Any:
        return yaml.safe_load((packaged("conf") / f"{name}.yaml").read_bytes())

    names = ("runtime", "padding", "features", "normalizer")
    groups = {group: read(f"{group}/_keys") for group in names}
    return flatten(read("evaluate") | groups)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every value under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
