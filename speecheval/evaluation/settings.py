"""The top-level keys that say how a corpus is run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    batch_size: int = 1
    warmup: int = 3
    repeats: int = 1
    overlap: bool = False
    profile: bool = False
    timestamps: bool = False
