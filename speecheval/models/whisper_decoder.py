"""The part of Whisper that stays in transformers, whatever runs the encoder."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.models.hub import Checkpoint

# What `export` calls a Whisper folder, and where in it the checkpoint goes.
EXPORTED_TYPE, DECODER_FOLDER = "whisper-encoder", "decoder"


@dataclass(frozen=True)
class WhisperDecoder:
    checkpoint: Checkpoint
    language: str | None
    task: str | None

    @property
    def prompt(self) -> dict[str, str | None]:
        return {"language": self.language, "task": self.task}

    def model(self) -> Any:
        return self.checkpoint.load_weights("WhisperForConditionalGeneration")

    def tokenizer(self) -> Any:
        return self.checkpoint.load("AutoTokenizer")

    def save(self, folder: Path) -> dict[str, Any]:
        """Copy the checkpoint beside an exported encoder, and return entries for config.json."""
        (folder / DECODER_FOLDER).mkdir()
        for file in self.checkpoint.files:
            shutil.copyfile(file, folder / DECODER_FOLDER / file.name)
        return {"model_type": EXPORTED_TYPE, "language": self.language, "task": self.task}
