"""What Whisper's decoder is told, and who runs it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.decoding.whisper_rules import WhisperRules
from speecheval.errors import RequestError
from speecheval.models.hub import Checkpoint

# What `export` calls a Whisper folder with the encoder's graph alone, and one with every graph.
ENCODER_TYPE, WHOLE_TYPE = "whisper-encoder", "whisper-graphs"
# Where in it the checkpoint goes, or its settings.
DECODER_FOLDER = "decoder"


@dataclass(frozen=True)
class WhisperDecoder:
    """It has `rules` where it runs under the runtime, and none where transformers runs it."""

    checkpoint: Checkpoint
    language: str | None
    task: str | None
    rules: WhisperRules | None = None

    @property
    def prompt(self) -> dict[str, str | None]:
        return {"language": self.language, "task": self.task}

    def tokenizer(self) -> Any:
        return self.checkpoint.load("AutoTokenizer")

    def save(self, folder: Path) -> dict[str, Any]:
        """Copy what the exported graphs lack beside them, and return entries for config.json."""
        (folder / DECODER_FOLDER).mkdir()
        for file in self.checkpoint.files:
            if not (self.rules and file.suffix in (".safetensors", ".bin")):
                shutil.copyfile(file, folder / DECODER_FOLDER / file.name)
        return {"model_type": WHOLE_TYPE if self.rules else ENCODER_TYPE, **self.prompt}


def read_rules(checkpoint: Checkpoint, language: str | None, task: str | None) -> WhisperRules:
    file = checkpoint.folder / "generation_config.json"
    try:
        generation = json.loads(file.read_bytes()) if file.is_file() else checkpoint.config
        return WhisperRules.of(checkpoint.config, generation, language, task)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RequestError(f"{file} is damaged, or lacks a setting: {error}.") from error
