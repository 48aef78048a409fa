"""Records of earlier releases, brought up to date as they are read. Their files stay unchanged."""

from collections.abc import Mapping
from typing import Any

from speecheval.masking import mask_credentials
from speecheval.results.caveats import ran_elsewhere
from speecheval.results.data_columns import data_columns
from speecheval.results.schema import SCHEMA_VERSION
from speecheval.results.secrets import mask_corpus_urls, mask_record

# Before schema 3, a transducer's chunks ended at quiet spots, and it was given any speech that it
# had skipped a second time. No setting does that now.
CHUNK_AND_RETRY = "chunk-and-retry"
# Where the loaders that a stored config names have moved since schema 2.
MOVED_TARGETS = {
    "speecheval.models.custom.CustomModel": "speecheval.loaders.pytorch.loader.CustomModel",
    "speecheval.models.hf.HfModel": "speecheval.loaders.hf.loader.HfModel",
    "speecheval.models.nemo.NemoModel": "speecheval.loaders.nemo.loader.NemoModel",
    "speecheval.models.onnx.OnnxModel": "speecheval.loaders.onnx.loader.OnnxModel",
    "speecheval.models.whisper.WhisperModel": "speecheval.loaders.hf.whisper.WhisperModel",
}
_WHISPER = "speecheval.models.whisper.WhisperModel"


def migrate(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fill in the columns that a record lacks. Its `schema_version` still says who wrote it."""
    version = record["row"]["schema_version"]
    if version < 2:
        record = _from_schema_1(record)
    if version < 3:
        record = _from_schema_2(record)
    return record


def former_defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of the release that wrote a record, where today's are different."""
    if record["row"].get("schema_version", SCHEMA_VERSION) < 3:
        return {"padding.overflow": "chunk"}
    return {}


def migrate_utterances(utterances: list[dict[str, Any]], version: int) -> list[dict[str, Any]]:
    """Mask the credentials that were stored in further columns and commands before schema 3."""
    if version < 3:
        for utterance in utterances:
            if "meta" in utterance:
                utterance["meta"] = mask_corpus_urls(utterance["meta"])
            if (audio := utterance.get("audio_filepath")) and audio.endswith("|"):
                utterance["audio_filepath"] = mask_credentials(audio)
    return utterances


def _from_schema_2(record: Mapping[str, Any]) -> Mapping[str, Any]:
    row = record["row"]
    added: dict[str, Any] = {}
    if row["status"] == "ok":
        added = {
            "ran_elsewhere": ran_elsewhere(row),
            "overflow": _former_overflow(row),
            "segment_s": 0.0,
            "dropped_pause_s": 0.0,
        }
    config = record["config"]
    if (model := config.get("model") or {}).get("_target_") == _WHISPER:
        model = {"decoder": "transformers"} | model  # The default back then.
    if target := MOVED_TARGETS.get(model.get("_target_", "")):
        config = config | {"model": model | {"_target_": target}}
    return mask_record({**record, "row": added | row, "config": config})


def _former_overflow(row: Mapping[str, Any]) -> str | None:
    """Say how long audio was split before schema 3, which the kind of model alone decided."""
    if not row["chunked"]:
        return None
    if row["decoder"] in ("transformers-greedy-fp32", "greedy-attention"):
        return "long-form"
    return CHUNK_AND_RETRY if row["decoder"] in ("greedy-rnnt", "greedy-tdt") else "chunk"


def _from_schema_1(record: Mapping[str, Any]) -> Mapping[str, Any]:
    row, config = record["row"], {"timestamps": False} | record["config"]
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
