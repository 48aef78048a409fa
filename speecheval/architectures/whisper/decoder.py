"""What Whisper's decoder is told, and who runs it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.architectures.whisper.rules import WhisperRules, unsupported_settings
from speecheval.errors import RequestError, UnsupportedError
from speecheval.loaders.hub import Checkpoint

# What `export` calls a Whisper folder with the encoder's graph alone, and one with every graph.
ENCODER_TYPE, WHOLE_TYPE = "whisper-encoder", "whisper-graphs"
# Where in it the checkpoint goes, or its settings.
DECODER_FOLDER = "decoder"


@dataclass(frozen=True)
class WhisperDecoder:
    """Whisper's decoder. With `rules` it runs under the runtime, and without, in transformers.

    `unsupported` names the checkpoint's settings that keep it from running under the runtime,
    although that was asked for.
    """

    checkpoint: Checkpoint
    language: str | None
    task: str | None
    rules: WhisperRules | None = None
    unsupported: str | None = None

    @property
    def prompt(self) -> dict[str, str | None]:
        return {"language": self.language, "task": self.task}

    def tokenizer(self) -> Any:
        return self.checkpoint.load("AutoTokenizer")

    def refuse_fallback(self) -> None:
        """Refuse to leave the decoder in PyTorch, unless the user chose that."""
        if self.unsupported:
            raise UnsupportedError(
                f"This checkpoint's generation config sets {self.unsupported}, which only "
                "transformers' decoder applies. Set model.decoder=transformers to keep the decoder "
                "in PyTorch and fp32, with only the encoder under this runtime."
            )

    def save(self, folder: Path) -> dict[str, Any]:
        """Copy what the exported graphs lack beside them, and return entries for config.json."""
        (folder / DECODER_FOLDER).mkdir()
        for file in self.checkpoint.files:
            if not (self.rules and file.suffix in (".safetensors", ".bin")):
                shutil.copyfile(file, folder / DECODER_FOLDER / file.name)
        return {"model_type": WHOLE_TYPE if self.rules else ENCODER_TYPE, **self.prompt}


def runtime_decoder(
    checkpoint: Checkpoint, language: str | None, task: str | None
) -> WhisperDecoder:
    """Return the decoder that runs under the runtime, or transformers' if the settings need it."""
    file = checkpoint.folder / "generation_config.json"
    try:
        generation = json.loads(file.read_bytes()) if file.is_file() else checkpoint.config
        if unsupported := unsupported_settings(generation):
            return WhisperDecoder(checkpoint, language, task, unsupported=", ".join(unsupported))
        rules = WhisperRules.of(checkpoint.config, generation, language, task)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RequestError(f"{file} is damaged, or lacks a setting: {error}.") from error
    return WhisperDecoder(checkpoint, language, task, rules=rules)
