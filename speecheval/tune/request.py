"""What `tune` was asked: the keys that it searches, those that it passes on, and its limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Literal

from msgspec import Meta

from speecheval.compare.criteria import CriteriaKeys
from speecheval.config.arguments import Arguments, override_key
from speecheval.config.compose import load_config
from speecheval.config.job import Job, RunOptions, build_job
from speecheval.config.objects import checked
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.runtimes.registry import registered_runtimes
from speecheval.tune.search import Setting

Positive = Annotated[float, Meta(gt=0, le=1e12)]

_SEARCHED = ("runtime", "precision", "batch_size", "threads", "shards")
_OWN = ("margin", "budget_s", "max_latency_ms", "max_memory_mb", "format", "resume", "calibration")
_REFUSED = ("suite", "experiment", "timeout_s", "data.sample_size", "data.sample_by")
# The likeliest winner goes first, so that the others lose early.
_PRECISIONS = ("int8", "bf16", "fp16", "tf32", "fp32")
_BATCH_SIZES = {False: (1, 4, 16), True: (16, 64, 4, 1)}


@dataclass(frozen=True)
class Limits:
    budget_s: Positive | None = None
    max_latency_ms: Positive | None = None
    max_memory_mb: Positive | None = None
    resume: bool = False
    format: Literal["text", "json"] = "text"


@dataclass(frozen=True)
class Request:
    """`shared` are the words of every run. `chosen` has the values typed for a searched key."""

    shared: Arguments
    chosen: dict[str, list[str]]
    calibration: Sequence[str]
    margin: float
    limits: Limits

    @classmethod
    def of(cls, arguments: Arguments) -> "Request":
        typed = {override_key(word): word for word in arguments.typed}
        if refused := [key for key in typed if key in _REFUSED or key.startswith("hydra")]:
            raise RequestError(
                f"tune runs samples of one corpus on this machine. Leave out {refused[0]}."
            )
        chosen = {k: typed[k].partition("=")[2].split(",") for k in _SEARCHED if k in typed}
        rest = [word for word in arguments.typed if override_key(word) not in chosen]
        config = load_config("tune", replace(arguments, typed=rest))
        shared = replace(arguments, typed=[word for word in rest if override_key(word) not in _OWN])
        calibration = [typed["calibration"]] if config["calibration"] is not None else []
        margin, limits = checked(CriteriaKeys, config).read().margin, checked(Limits, config)
        if calibration and "int8" not in chosen.get("precision", _PRECISIONS):
            log.warning("calibration is used only to make a graph for precision=int8.")
        request = cls(shared, chosen, calibration, margin, limits)
        for key, values in chosen.items():
            for value in values:
                checked(RunOptions, request.job([f"{key}={value}"]).config)
                if value == "null":
                    raise RequestError(f"Give {key} values to try, or leave it out.")
        return request

    def job(self, words: Sequence[str]) -> Job:
        return build_job("evaluate", replace(self.shared, typed=[*self.shared.typed, *words]))

    def baseline(self) -> Setting:
        """The model as it comes, under its default runtime unless the search leaves that out."""
        name = self.job([]).config["runtime"]["name"]
        runtimes = self.chosen.get("runtime", [name])
        own = f"runtime={name if name in runtimes else runtimes[0]}"
        threads = self.chosen.get("threads")
        return Setting((own,), threads=(threads and max(map(int, threads))) or None)

    def arithmetics(self) -> list[tuple[str, ...]]:
        found, typed = [], set(map(override_key, self.shared.typed))
        for precision in self.chosen.get("precision", _PRECISIONS):
            for runtime in self.chosen.get("runtime", registered_runtimes()):
                own: list[tuple[str, ...]] = [(f"runtime={runtime}", f"precision={precision}")]
                if precision == "int8" and self.calibration:
                    own.insert(0, (*own[0], *self.calibration))
                if (runtime, precision) == (
                    "openvino",
                    "int8",
                ) and "runtime.float_precision" not in typed:
                    own = [(*each, "runtime.float_precision=bf16") for each in own] + own
                found += own
        return found

    def settings(self, arithmetic: tuple[str, ...], cores: int, gpus: int) -> list[Setting]:
        """`gpus` is 0 for what runs on the CPU. Shards get one, two or half of the cores each."""
        splits = {gpus} if gpus else {cores, cores // 2, min(2, cores)}
        sizes, threads, shards = (
            [int(value) for value in self.chosen[key]] if key in self.chosen else default
            for key, default in (
                ("batch_size", _BATCH_SIZES[bool(gpus)]),
                ("threads", [0] if gpus or cores < 8 else [0, cores // 2]),
                ("shards", sorted((splits | {1}) - {0})),
            )
        )
        asked = [
            Setting(arithmetic, n, t or None, s) for s, t, n in product(shards, threads, sizes)
        ]
        # What the user typed and does not fit is kept, to be listed as such.
        return [each for each in asked if "shards" in self.chosen or not each.lacks(cores, gpus)]
