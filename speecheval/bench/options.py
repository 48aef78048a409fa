"""The keys of `bench` that say what to feed, for how long, and what else to find out."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

# With neither cap set, both of these hold.
DEFAULT_ITERATIONS, DEFAULT_SECONDS = 100, 30.0

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]


@dataclass(frozen=True)
class Options:
    network: str = "encoder"
    batch_size: Count | None = None
    dims: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    inputs: str | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    warmup: Annotated[int, Meta(ge=0)] = 3
    iterations: Count | None = None
    seconds: Seconds | None = None
    audio_s: Seconds | None = None
    audio: str | None = None
    sample_rate: Count | None = None
    against: str | None = None
    tolerance: Annotated[float, Meta(ge=0, le=1e9)] = 1e-3
    profile: bool = False
    format: Literal["text", "json"] = "text"

    def allows(self, done: int, elapsed_s: float) -> bool:
        """Say whether to run another iteration. There is always one."""
        iterations, seconds = self.iterations, self.seconds
        if iterations is None and seconds is None:
            iterations, seconds = DEFAULT_ITERATIONS, DEFAULT_SECONDS
        within = (not iterations or done < iterations) and (not seconds or elapsed_s < seconds)
        return within or not done
