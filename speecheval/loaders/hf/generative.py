"""Recognise and describe a checkpoint that transformers runs through `generate`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from speecheval.architectures.generative.model import GenerativeModel
from speecheval.errors import RequestError
from speecheval.io.cache import cached_value
from speecheval.io.files import compute_digest
from speecheval.loaders.hf.checkpoint import Checkpoint
from speecheval.loaders.hf.transducer import AUTO_CLASSES as TRANSDUCERS

# transformers' auto classes, each with its table of the model types that it loads.
_AUTO_CLASSES = {
    "AutoModelForSpeechSeq2Seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    "AutoModelForMultimodalLM": "MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES",
}


def _auto_class(config: Mapping[str, Any]) -> str | None:
    kind, classes = config.get("model_type"), config.get("architectures")
    if kind == "whisper" or kind in TRANSDUCERS:
        return None
    if not classes or any("CTC" in name for name in classes):
        return None
    from transformers.models.auto import modeling_auto

    remote_classes = config.get("auto_map") or {}
    for name, table in _AUTO_CLASSES.items():
        if name in remote_classes or kind in getattr(modeling_auto, table):
            return name
    return None


def describe_generative(
    path: str, checkpoint: Checkpoint, *, language: str | None, prompt: str | None
) -> GenerativeModel | None:
    """Return the checkpoint as a GenerativeModel, or None if it is CTC, a transducer or Whisper."""
    auto_class = _auto_class(checkpoint.config)
    if auto_class is None:
        return None
    read_rate = partial(_read_sample_rate, checkpoint)
    return GenerativeModel(
        path=path,
        digest=compute_digest([checkpoint.digest, language, prompt]),
        files_digest=checkpoint.digest,
        revision=checkpoint.revision,
        checkpoint=checkpoint,
        auto_class=auto_class,
        processor_rate=cached_value("modules", [checkpoint.digest, "sample rate"], read_rate),
        language=language,
        prompt=prompt,
    )


def _read_sample_rate(checkpoint: Checkpoint) -> int:
    checkpoint.require_parts()
    processor = checkpoint.load("AutoProcessor")
    for name in ("feature_extractor", "audio_processor"):
        if rate := getattr(getattr(processor, name, None), "sampling_rate", None):
            return int(rate)
    raise RequestError(f"The processor of {checkpoint.name} takes no audio.")
