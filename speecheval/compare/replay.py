"""Loads the model and the corpus of a job, or of a stored run, so that they can be run again."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from speecheval.config.spec import JobSpec
from speecheval.errors import RequestError
from speecheval.results.contents import own_engine_hash
from speecheval.results.migrations import FORMER_OVERFLOWS
from speecheval.results.run import Run

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus
    from speecheval.evaluation.evaluator import ModelEvaluator


@contextmanager
def open_job(job: JobSpec) -> Iterator[tuple["ModelEvaluator", "Corpus"]]:
    from speecheval.config.components import Components, load_corpus

    components = Components(job)
    with load_corpus(job) as (corpus, _), components.evaluator() as evaluator:
        evaluator.use_corpus(corpus)
        yield evaluator, corpus


@contextmanager
def reopen(run: Run, *, overlap: bool = False) -> Iterator[tuple["ModelEvaluator", "Corpus"]]:
    """Load a stored run's model and corpus again, and yield the evaluator and the corpus.

    Inside the `with` block, the working directory is the one from which the run was launched.
    Raise if the corpus, the model, its quantisation or any other input has changed since the run.
    """
    from speecheval.config.components import Components, load_corpus

    _require_repeatable(run)
    launch_folder = Path(run.record.get("launch_folder") or ".")
    with chdir(launch_folder if launch_folder.is_dir() else "."):
        components = Components(_job_as_it_ran(run, overlap=overlap), warn=False)
        with load_corpus(components.job) as (corpus, _), components.evaluator() as evaluator:
            _require_unchanged(run, "data", corpus.digest)
            if corpus.perturbed:
                _require_unchanged(run, "perturbation", corpus.perturbed.digest)
            _require_unchanged(run, "model", evaluator.model.digest)
            evaluator.use_corpus(corpus)
            search = evaluator.search_columns
            _require_unchanged(run, "hotwords", search["hotwords_hash"], "list of hot words")
            _require_unchanged(run, "lm", search["lm_hash"], "language model")
            if audio := components.calibration(evaluator.model.sample_rate):
                _require_unchanged(run, "calibration", audio.digest)
            for group, digest in run.record.get("source_hashes", {}).items():
                if components.source_hashes().get(group) != digest:
                    raise _changed(run, f"{group} code")
            if run.row["quantization"] or own_engine_hash(run):
                _require_same_network(run, evaluator)
            yield evaluator, corpus


@contextmanager
def reopen_for_timing(run: Run) -> Iterator[tuple["ModelEvaluator", "Corpus"]]:
    """Like `reopen`, but raise if the runtime's version has changed, since its speed may have."""
    with reopen(run, overlap=bool(run.row["overlap"])) as (evaluator, corpus):
        if change := version_change(run, evaluator):
            raise RequestError(f"{change} Make a new run.")
        yield evaluator, corpus


def version_change(run: Run, evaluator: "ModelEvaluator") -> str | None:
    """Return a sentence that says how the runtime's version has changed since a run, if it has."""
    with evaluator.opened() as recognizer:
        old, new = run.row["runtime_version"], recognizer.label.runtime_version
    if old in (None, new):
        return None
    return f"{run.id} used version {old} of its runtime, but {new} is installed."


def _job_as_it_ran(run: Run, *, overlap: bool) -> JobSpec:
    """Return a job that repeats a stored run.

    Settings that are chosen automatically, such as the device and the thread count, are pinned to
    the values that the run used.
    """
    job, row = JobSpec.from_run(run), run.row
    first_device = str(row["device"]).partition(",")[0]
    return replace(
        job,
        device=first_device if first_device.startswith("cuda") else "cpu",
        threads=row["threads"],
        padding=job.padding.with_keys(round_lengths=bool(row["padding_rounded"])),
        warmup=max(1, job.warmup),
        overlap=overlap,
        timestamps=False,
        profile=False,
        reuse_encoder=False,
        on_failure="fail",  # A failed request takes no time, and would make the model look fast.
    )


def _require_repeatable(run: Run) -> None:
    for group in ("model", "data"):
        if "_target_" not in run.record["config"][group]:
            raise RequestError(f"{run.id} cannot be run again, as its {group} was held in memory.")
    if method := FORMER_OVERFLOWS.get(run.row["overflow"] or ""):
        raise RequestError(
            f"{run.id} cannot be run again. It transcribed long audio {method}, which this release "
            "no longer does. Make a new run."
        )


def _require_unchanged(run: Run, what: str, digest: str | None, name: str = "") -> None:
    if digest != run.column(f"{what}_hash"):
        raise _changed(run, name or what)


def _changed(run: Run, part: str) -> RequestError:
    return RequestError(f"The {part} of {run.id} has changed since it ran. Make a new run.")


def _require_same_network(run: Run, evaluator: "ModelEvaluator") -> None:
    with evaluator.opened() as recognizer:
        label = recognizer.label
    if own_engine_hash(run) not in (None, label.engine_hash):
        raise _changed(run, "engine")
    if run.row["quantization"] not in (None, label.quantization):
        raise RequestError(
            f"{run.id} cannot be run again, as its int8 recipe was {run.row['quantization']} and "
            f"its settings now give {label.quantization}. Make a new run."
        )
