"""Records of earlier releases, brought up to date as they are read. Their files stay unchanged."""

from collections.abc import Mapping
from typing import Any

from speecheval.results.data_columns import data_columns


def migrate(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fill in the columns that a record lacks. Its `schema_version` still says who wrote it."""
    return _from_schema_1(record) if record["row"]["schema_version"] == 1 else record


def _from_schema_1(record: Mapping[str, Any]) -> Mapping[str, Any]:
    row, config = record["row"], record["config"]
    added = data_columns(config.get("data"), row.get("data_split"))
    if row["status"] == "ok":
        added |= {"padding_rounded": False, "overlap": False, "shards": 1, "resumed": False}
        added |= {"wall_rtfx": row["audio_s"] / row["wall_s"] if row["rtf"] else None}
        made_elsewhere = row["model"] == "onnx" or config["runtime"].get("engine")
        added |= {"implementation": None if made_elsewhere else "tuned"}
        added |= {"unlabelled": row["utterances"] if row["ref_words"] is None else 0}
        if row["runtime"] == "torch":
            config = config | {"runtime": config["runtime"] | {"cuda_graph": False}}
    return {**record, "row": added | row, "config": config}
