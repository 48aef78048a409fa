"""The settings that `tune` chooses between."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """A runtime and a precision: the part of a setting that can change the model's output.

    A `precision` of None means the precision in which the model is stored.
    """

    runtime: str
    precision: str | None = None
    calibration: str | None = None
    float_precision: str | None = None

    @property
    def keys(self) -> dict[str, object]:
        """The config keys that select this variant."""
        keys = {
            "runtime": self.runtime,
            "precision": self.precision,
            "calibration": self.calibration,
            "runtime.float_precision": self.float_precision,
        }
        return {key: value for key, value in keys.items() if value is not None}

    @property
    def overrides(self) -> list[str]:
        """This variant as `key=value` command-line arguments, for printing."""
        return [f"{key}={value}" for key, value in self.keys.items()]


@dataclass(frozen=True)
class Setting:
    """A variant (a runtime and a precision) with a batch size, a thread count and a shard count.

    Those three numbers should change only the speed, and not the transcripts.
    """

    variant: Variant
    batch_size: int = 1
    threads: int | None = None
    shards: int = 1

    @property
    def keys(self) -> dict[str, object]:
        """The config keys that select this setting."""
        keys = self.variant.keys | {"batch_size": self.batch_size}
        if self.threads:
            keys["threads"] = self.threads
        if self.shards > 1:
            keys["shards"] = self.shards
        return keys

    @property
    def overrides(self) -> list[str]:
        """This setting as `key=value` command-line arguments, for printing."""
        return [f"{key}={value}" for key, value in self.keys.items()]

    def why_too_large(self, cores: int, gpus: int) -> str | None:
        """Return a message if the shards need more cores or GPUs than there are, or else None.

        `gpus` is 0 if the setting runs on the CPU.
        """
        if gpus:
            needed, available, unit = self.shards, gpus, "GPUs"
        else:
            needed, available, unit = self.shards * (self.threads or 1), cores, "cores"
        if self.shards == 1 or needed <= available:
            return None
        return f"It needs {needed} {unit}, and this machine has {available}."

    def __str__(self) -> str:
        return " ".join(self.overrides)
