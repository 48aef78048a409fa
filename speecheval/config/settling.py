"""Set the config keys that have no effect on a job to null, so that its record shows what ran."""

from dataclasses import replace
from typing import TypeVar

from speecheval.config.arguments import overridden_keys, top_key
from speecheval.config.member import Member
from speecheval.config.spec import BaseSpec, JobSpec
from speecheval.config.unused import top_level_defaults
from speecheval.errors import UnsupportedError
from speecheval.io.files import packaged

Spec = TypeVar("Spec", bound=BaseSpec)

# The padding keys that only one kind of padding uses.
_PADDING_OWNERS = {"seconds": "fixed", "round_lengths": "longest"}
# A function or a service ignores these keys. Those that affect transcripts are refused.
_REFUSED_FOR_FUNCTIONS = {"precision", "calibration", "features", "padding", "runtime.engine"}
_IGNORED_FOR_FUNCTIONS = {"runtime", "device", "threads", "profile", "model.implementation"}
# A function gets long audio whole, and uses these padding keys only if `overflow` is set.
_LONG_AUDIO_KEYS = ("overflow", "max_seconds", "chunk_seconds", "overlap_seconds")


def settle(job: Spec) -> tuple[Spec, list[str]]:
    """Set to null the keys that have no effect on a job, such as `calibration` without int8.

    Return the changed job, and a warning for each of those keys that the user had set.
    """
    warnings = []
    if job.calibration is not None and (job.precision != "int8" or job.runtime.get("engine")):
        warnings.append("calibration is used only to make a graph for precision=int8.")
        job = replace(job, calibration=None)
    typed = overridden_keys(each for each in job.overrides if not each.startswith("+"))

    def emptied(member: Member, unused: list[str]) -> Member:
        for key in unused:
            if f"{member.group}.{key}" in typed:
                warnings.append(f"{member.group}={member.name} does not use {member.group}.{key}.")
        return member.with_keys(**dict.fromkeys(unused))

    taken = {"name", "_target_", *job.runtime.keys_taken()}
    unused = [key for key in job.runtime.to_config() if key not in taken]
    job = replace(job, runtime=emptied(job.runtime, unused))
    if isinstance(job, JobSpec):
        unused = [key for key, owner in _PADDING_OWNERS.items() if job.padding.name != owner]
        job = replace(job, padding=emptied(job.padding, unused))
    return job, warnings


def settle_function(job: Spec, *, is_service: bool) -> Spec:
    """Clear the runtime, device and feature settings of a job that has a function or a service."""
    name, runtime = job.model.name, "api" if is_service else "function"
    # If the user changed only `_target_`, the name is still that of a built-in model.
    if not name or (packaged("conf") / "model" / f"{name}.yaml").is_file():
        name = runtime
    job = replace(
        job,
        model=job.model.with_keys(name=name),
        runtime=Member("runtime", {"name": runtime}),
        features=Member("features", {"name": "auto"}),
        precision=None,
        calibration=None,
        threads=None,
        unused=("device",),
    )
    if isinstance(job, JobSpec):
        padding = {key: job.padding.get(key) for key in _padding_keys(job, is_service=is_service)}
        job = replace(job, padding=Member("padding", {"name": "longest", **padding}), profile=False)
        if is_service and not _asks_for_warm_up(job):
            job = replace(job, warmup=0)  # Warm-up would send audio twice, which may be paid for.
    return job


def check_function_overrides(job: BaseSpec, *, is_service: bool) -> list[str]:
    """Check for overrides that would be ignored because the model is a function or a service.

    Raise UnsupportedError for an ignored key that could affect transcripts, such as `precision`.
    Return a warning for each ignored key that is harmless, such as `threads`.
    """
    if is_service and job.is_sharded:
        raise UnsupportedError(
            "A service does not use shards. Set batch_size to the number of requests in flight."
        )
    given = overridden_keys(each for each in job.overrides if not each.endswith("=null"))
    used = {f"padding.{key}" for key in ("overflow", *_padding_keys(job, is_service=is_service))}
    kind = "service" if is_service else "function"
    warnings = []
    for key in sorted(given - used):
        if key.removeprefix("padding.") in _LONG_AUDIO_KEYS:
            raise UnsupportedError(
                f"A {kind} gets long audio whole, and so does not use {key}. "
                "Add padding.overflow=vad, or leave it out."
            )
        message = f"The model is a {kind}, which does not use {key}."
        if {key, top_key(key)} & _REFUSED_FOR_FUNCTIONS:
            # As this is an UnsupportedError, a sweep over models goes on with the other jobs.
            raise UnsupportedError(f"{message} Leave it out.")
        if {key, top_key(key)} & _IGNORED_FOR_FUNCTIONS:
            warnings.append(message)
    return warnings


def _asks_for_warm_up(job: JobSpec) -> bool:
    is_default = job.warmup == top_level_defaults("evaluate")["warmup"]
    return "warmup" in overridden_keys(job.overrides) or not is_default


def _padding_keys(job: BaseSpec, *, is_service: bool) -> tuple[str, ...]:
    """Return the `padding` keys that a function or a service uses."""
    batching = () if is_service else ("batch_seconds",)
    if isinstance(job, JobSpec) and job.padding.get("overflow") not in (None, "auto"):
        return (*batching, *_LONG_AUDIO_KEYS)
    return batching
