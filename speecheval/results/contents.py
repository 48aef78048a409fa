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
        old.pop("model code", None)  # Each language may import other modules.
    elif earlier.row["model_hash"] != later.row["model_hash"]:
        return "model"
    return next((part for part in old if part in new and new[part] != old[part]), None)


def own_engine_hash(run: Run) -> str | None:
    """Return the hash of the file that `runtime.engine` named, or None if that key was not set."""
    is_given = (run.record["config"].get("runtime") or {}).get("engine")
    return run.record.get("engine_hash") if is_given else None


def _hashes(run: Run) -> dict[str, str]:
    sources = run.record.get("source_hashes", {})
    hashes = {
        "model": run.record.get("model_files_hash"),
        "language model": run.row["lm_hash"],
        "list of hot words": run.record.get("shared_hotwords_hash"),
        "calibration audio": run.row["calibration_hash"],
        "engine": own_engine_hash(run),
        **{f"{group} code": digest for group, digest in sources.items()},
    }
    return {part: digest for part, digest in hashes.items() if digest}
