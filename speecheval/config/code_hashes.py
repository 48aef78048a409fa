"""Hash the user's own code that a job uses, such as a runtime, a decoder or a normaliser."""

from collections.abc import Collection
from dataclasses import dataclass

from speecheval.config.member import Member
from speecheval.config.spec import JobSpec
from speecheval.console import log
from speecheval.io.cache import content_digest
from speecheval.io.files import compute_digest
from speecheval.io.named_files import named_files
from speecheval.io.user_code import TracedBuild, code_digest


@dataclass(frozen=True)
class CodeHash:
    """`source` covers some code's source files, and is None if they cannot be hashed.

    `whole` also covers the code's arguments, and the files that they name.
    """

    source: str | None
    whole: str


def hash_user_code(job: JobSpec, skip: Collection[str] = ()) -> dict[str, CodeHash]:
    """Return hashes of the user's own code, such as a custom runtime, keyed by config group.

    Corpus readers and models that are functions are left out, because `data_hash` and `model_hash`
    already identify them.
    """
    members = [job.runtime, job.decoding, job.scenario, job.normalizer]
    if job.runtime.name != "function":
        members.append(job.model)  # The digest that a model family gives may miss its own code.
    hashes = {}
    for member in members:
        targets = _own_targets(member)
        if not targets or member.group in skip:
            continue
        if any(target.startswith("__main__") for target in targets):
            if job.resume:
                log.warning(
                    "resume=true cannot tell whether %s has been edited, because the running "
                    "script or notebook defines it. Move it to a module of its own.",
                    targets[-1],
                )
            # A run's id is unique, so no other run matches it.
            hashes[member.group] = CodeHash(None, job.run_id)
        else:
            hashes[member.group] = _digest(member, targets)
    return hashes


def _own_targets(member: Member) -> list[str]:
    names = [member.target, member.get("function") if member.group == "normalizer" else None]
    return [str(name) for name in names if name and not str(name).startswith("speecheval.")]


def _digest(member: Member, targets: list[str]) -> CodeHash:
    member.import_target()  # If the import fails, this error names the config group.
    # Building a normaliser again would repeat its warnings, and building a model may take long.
    build = member.import_target if member.group in ("normalizer", "model") else member.build
    # The settings become a key of the cache, so they are hashed: they may hold secrets.
    settings = compute_digest(member.to_config())
    code = code_digest([{"_target_": name} for name in targets], TracedBuild(build), settings)
    arguments = {key: member.get(key) for key in member.keys_taken() if key != "name"}
    return CodeHash(code, compute_digest([code, arguments, content_digest(named_files(arguments))]))
