"""Tell whether a system's weights, code or other files changed between two of its runs."""

from speecheval.results.run import Run


def changed_part(earlier: Run, later: Run) -> str | None:
    """Name a part of the system that differs between two runs with the same settings.

    Apart from the model, a part counts only if both runs have its hash.
    """
    if earlier.row["model_hash"] != later.row["model_hash"]:
        return "model"
    old, new = _hashes(earlier), _hashes(later)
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
        "language model": run.row["lm_hash"],
        "list of hot words": run.record.get("shared_hotwords_hash"),
        "calibration audio": run.row["calibration_hash"],
        "engine": own_engine_hash(run),
        **{f"{group} code": digest for group, digest in system_code_hashes(run).items()},
    }
    return {part: digest for part, digest in hashes.items() if digest}
