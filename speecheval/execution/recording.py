"""Store an evaluation's results, and compute the hashes by which a repeated job is recognised."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speecheval.config.components import Components
from speecheval.config.spec import JobSpec
from speecheval.console import counted, log
from speecheval.corpus.corpus import Corpus
from speecheval.evaluation.summary import Summary
from speecheval.export.precision import CONVERSION_VERSIONS
from speecheval.io.cache import remembered_sha256
from speecheval.results.data_columns import data_columns
from speecheval.results.identity import Identity, identify
from speecheval.results.run import Run
from speecheval.runtimes.abilities import KnowsVersion
from speecheval.scoring.score import Scoring


def expected_identity(parts: Components[JobSpec], corpus: Corpus, scoring: Scoring) -> Identity:
    """Compute a job's identifying hashes before it runs, so that `resume=true` can look it up."""
    job, model = parts.job, parts.model()
    transcripts = corpus.join(corpus.transcripts({}))
    columns: dict[str, Any] = {
        "model_hash": model.digest,
        "data_hash": corpus.digest,
        "skipped": len(corpus.skipped),
        "normalizer": scoring.normalizer.label,
        "with_notation": sum(each.uses_notation for each in transcripts),
        **parts.evaluator().search_columns,
        **parts.scenario().setting_columns(corpus),
    }
    if corpus.perturbed:
        columns |= corpus.perturbed.perturber.columns()
    if model.uses_runtime:
        target = parts.target()
        columns |= {
            "runtime_version": _runtime_version(parts),
            "precision": target.precision or model.stored_precision,
            "device": target.device.label,
            "device_name": target.device.name,
            "threads": target.threads,
            "calibration_hash": model.calibration_hash(parts.backend),
        }
    engine = job.runtime.get("engine")
    engine_hash = remembered_sha256(Path(engine).expanduser()) if engine else None
    return identify(job.record("ok", columns, engine_hash=engine_hash, **_code_versions(parts)))


def calibration_columns(parts: Components[JobSpec], corpus: Corpus) -> dict[str, Any]:
    """Return the result columns for int8 calibration. Warn if calibration used test-set audio."""
    model = parts.model()
    audio = parts.calibration(model.sample_rate)
    if audio is None:
        return {"calibration_hash": model.calibration_hash(parts.backend)}
    shared = audio.shared_with(corpus)
    if shared:
        log.warning(
            "int8 is calibrated on %s of this test set, such as %s, which may flatter it. "
            "Calibrate on other audio.",
            counted(len(shared), "utterance"),
            shared[0],
        )
    return {"calibration_hash": audio.digest, "calibration_overlap": len(shared)}


def save_run(
    parts: Components[JobSpec],
    summary: Summary,
    *,
    split: str | None,
    columns: Mapping[str, Any],
    warnings: Sequence[str],
) -> Run:
    """Store a finished evaluation as a run.

    `split` names the corpus's split, and `columns` holds further columns for results.csv.
    """
    job = parts.job
    row = {
        **data_columns(job.data.to_config(), split),
        "features": _features_label(parts),
        **columns,
        **summary.row,
    }
    metadata = {**summary.metadata, "warnings": list(dict.fromkeys(warnings))}
    record = job.record("ok", row, **_code_versions(parts), **metadata)
    return job.save(record | {"job_hash": identify(record).job}, summary.files)


def _features_label(parts: Components[JobSpec]) -> str | None:
    front_end = parts.model().front_end
    if front_end is None:
        return None
    changes = [f"{key}={parts.job.features.get(key)}" for key in parts.features.changes]
    return " ".join([front_end.name, *changes])


def _code_versions(parts: Components[JobSpec]) -> dict[str, Any]:
    """Return entries for run.json: the int8 quantiser's version, and hashes of user code."""
    versions: dict[str, Any] = {"int8_version": _int8_version(parts)}
    if hashes := parts.code_hashes():
        versions |= {"code_hashes": hashes, "source_hashes": parts.source_hashes()}
    return versions


def _int8_version(parts: Components[JobSpec]) -> int | None:
    """Return the version of speecheval's int8 quantiser, or None if the job does not use it."""
    job = parts.job
    if job.precision != "int8" or job.runtime.get("engine"):
        return None
    return CONVERSION_VERSIONS["int8"] if parts.model().has_float_network else None


def _runtime_version(parts: Components[JobSpec]) -> str:
    if isinstance(parts.backend, KnowsVersion):
        return parts.backend.version()
    with parts.evaluator().opened() as recognizer:
        return recognizer.label.runtime_version
