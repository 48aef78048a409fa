"""Tell whether a system's weights, code or other files changed between two of its runs."""

from speecheval.results.requests import LANGUAGE_KEYS
from speecheval.results.run import Run
from speecheval.results.selectors import setting


def changed_part(earlier: Run, later: Run) -> str | None:
    """Name a part of the system that differs between two runs.

    The runs must have the same settings, except perhaps for their language. Apart from
    `model_hash`, a hash counts only if both runs have it.
    """
    old, new = _hashes(earlier), _hashes(later)
    if any(setting(earlier, key) != setting(later, key) for key in LANGUAGE_KEYS):
        old.pop("model code", None)  # This hash covers the language, as `model_hash` does.
    elif earlier.row["model_hash"] != later.row["model_hash"]:
        return "model"
    return next((part for part in old if new.get(part, old[part]) != old[part]), None)


def system_code_hashes(run: Run) -> dict[str, str]:
    """Return the hashes of the user's code that transcribes, by config group.

    Code in a running script or notebook cannot be hashed, and is left out.
    """
    config = run.record["config"]
    return {
        group: digest
        for group, digest in run.record.get("code_hashes", {}).items()
        if group != "normalizer" and not str(config[group].get("_target_")).startswith("__main__")
    }


def own_engine_hash(run: Run) -> str | None:
    """Return the hash of the file that `runtime.engine` named, or None if that key was not set."""
    is_given = (run.record["config"].get("runtime") or {}).get("engine")
    return run.record.get("engine_hash") if is_given else None


def _hashes(run: Run) -> dict[str, str]:
    hashes = {
        "model": run.record.get("model_files_hash"),
        "language model": run.row["lm_hash"],
        "list of hot words": run.record.get("shared_hotwords_hash"),
        "calibration audio": run.row["calibration_hash"],
        "engine": own_engine_hash(run),
        **{f"{group} code": digest for group, digest in system_code_hashes(run).items()},
    }
    return {part: digest for part, digest in hashes.items() if digest}
