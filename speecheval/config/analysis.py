"""The config keys for error analysis, which `score` and `report` share."""

from dataclasses import dataclass
from pathlib import Path

from speecheval.scoring.analysis.keywords import read_keywords


@dataclass(frozen=True)
class AnalysisKeys:
    by: str | None = None
    keywords: str | None = None

    def read_keywords(self) -> list[str]:
        return read_keywords(Path(self.keywords).expanduser()) if self.keywords else []


def listed(names: str | None) -> list[str]:
    """Split `a,b` or `[a, b]` into a list of names without duplicates."""
    parts = (names or "").removeprefix("[").removesuffix("]").split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))
