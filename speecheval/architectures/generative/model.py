"""Any other speech-to-text model of transformers, which its own processor and `generate` run."""

from dataclasses import dataclass
from typing import Any

from speecheval.errors import RequestError
from speecheval.io.cache import cached_value
from speecheval.io.files import compute_digest
from speecheval.loaders.hub import Checkpoint

_AUTO_CLASSES = {
    "AutoModelForSpeechSeq2Seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    "AutoModelForMultimodalLM": "MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES",
}


@dataclass(frozen=True)
class GenerativeModel:
    path: str
    checkpoint: Checkpoint
    auto_class: str
    sample_rate: int
    language: str | None = None
    prompt: str | None = None

    padding_exact = False

    @property
    def digest(self) -> str:
        return compute_digest([self.checkpoint.digest, self.language, self.prompt])

    @property
    def revision(self) -> str | None:
        return self.checkpoint.revision


def generative_class(config: dict[str, Any]) -> str | None:
    """Name the class that loads this checkpoint, if it is one that generates text."""
    if any("CTC" in name for name in config.get("architectures") or ["CTC"]):
        return None
    from transformers.models.auto import modeling_auto

    kind, own_code = config.get("model_type"), config.get("auto_map") or {}
    fitting = (
        name
        for name, mapping in _AUTO_CLASSES.items()
        if name in own_code or kind in getattr(modeling_auto, mapping)
    )
    return None if kind == "whisper" else next(fitting, None)


def sample_rate(checkpoint: Checkpoint) -> int:
    def read() -> int:
        checkpoint.require_parts()
        processor = checkpoint.load("AutoProcessor")
        parts = (
            getattr(processor, name, None) for name in ("feature_extractor", "audio_processor")
        )
        if not (rate := next(filter(None, (getattr(p, "sampling_rate", 0) for p in parts)), 0)):
            raise RequestError(f"The processor of {checkpoint.name} takes no audio.")
        return int(rate)

    return int(cached_value("modules", [checkpoint.digest, "sample rate"], read))
