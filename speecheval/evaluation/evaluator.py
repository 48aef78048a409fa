"""One job from its config to its stored run."""

import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speecheval.batching.plan import Plan, refuse_overflow
from speecheval.config.components import Components, load_corpus
from speecheval.config.compose import allow_imports_from
from speecheval.config.job import Job, Settings, describe_error
from speecheval.config.objects import build, checked
from speecheval.console import log
from speecheval.corpus.audio import RESAMPLER
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError, SpeechevalError
from speecheval.io.cache import content_digest
from speecheval.io.files import compute_digest
from speecheval.measure.memory import forget_peak, peak_rss_mb
from speecheval.measure.timings import Pass, batch_records, median_pass, speed_columns
from speecheval.results.run_files import run_files
from speecheval.results.schema import INCIDENTAL
from speecheval.results.store import Run
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.score import score
from speecheval.scoring.wer import Transcript

if TYPE_CHECKING:
    from speecheval.models.base import Model
    from speecheval.runtimes.base import Target


@dataclass(frozen=True)
class _Measured:
    plan: Plan
    passes: Sequence[Pass]
    columns: Mapping[str, Any]
    metadata: Mapping[str, Any]
    files: Mapping[str, str]


def run_job(job: Job) -> Run:
    """Evaluate and store. A failure is stored too, and raised; a wrong request is only raised."""
    allow_imports_from(job.config_dirs)
    job.store.check()
    try:
        return _evaluate(job)
    except RequestError:
        raise
    except (Exception, SystemExit) as error:
        message = describe_error(error)
        run = job.save_failure("failed", message, traceback.format_exc())
        raise SpeechevalError(
            f"{message}\nThe traceback is in {run.folder / 'error.txt'}"
        ) from error


def _evaluate(job: Job) -> Run:
    forget_peak()
    settings = checked(Settings, job.config)
    normalizer = build(job.config["normalizer"], "normalizer")
    parts = Components.of(job.config, job.overrides)
    job = replace(job, config=parts.config)
    target = parts.target()
    with load_corpus(job.config["data"]) as (corpus, split):
        if parts.padding.overflow == "error":
            durations_s = {name: clip.duration_s for name, clip in corpus.clips.items()}
            refuse_overflow(durations_s, parts.padding.limit_s)
        setup_started = time.perf_counter()
        model = parts.model()
        job_hash = _job_hash(job, target, model, corpus, normalizer)
        for earlier in reversed(job.store.runs()) if settings.resume else ():
            enough = not settings.profile or (earlier.folder / "profile.txt").exists()
            if earlier.ok and earlier.record.get("job_hash") == job_hash and enough:
                log.info("Already done as %s", earlier.id)
                job.store.results_csv.add([earlier.row])
                return earlier
        measured = _measure(parts, settings, model, target, corpus, setup_started)
    labels = {"data_split": split, "normalizer": normalizer.label, "data_hash": corpus.digest}
    return _store(job, corpus, model, measured, normalizer, labels, job_hash)


def _job_hash(
    job: Job, target: "Target", model: "Model", corpus: Corpus, normalizer: Normalizer
) -> str:
    """Name a job by what it measures, with its model and data known by content, not by path."""
    from speecheval.export.network import TorchNetwork

    config = {key: value for key, value in job.config.items() if key not in INCIDENTAL}
    engine = config["runtime"].get("engine")
    # Left unset, the precision is fp32 unless the user's own graph or engine decides it.
    unset = "fp32" if isinstance(model.encoder, TorchNetwork) and not engine else None
    config |= {
        "model": [model.digest, config["model"]["name"]],
        "data": [corpus.digest, len(corpus.skipped)],
        "normalizer": normalizer.label,
        "runtime": config["runtime"] | {"engine": engine and content_digest([Path(engine)])},
        "precision": target.precision or unset,
        "device": target.device.label,
        "threads": target.threads,
    }
    return compute_digest(config)


def _measure(
    parts: Components,
    settings: Settings,
    model: "Model",
    target: "Target",
    corpus: Corpus,
    since: float,
) -> _Measured:
    from speecheval.evaluation.pipeline import run_pass, warm_up
    from speecheval.evaluation.probe import probe_padding

    rate = model.spec.front_end.sample_rate
    load = corpus.loader(rate)
    with parts.recognizer(model, target) as recognizer:
        lengths = {name: clip.samples(rate) for name, clip in corpus.clips.items()}
        plan = recognizer.plan(lengths, parts.padding, settings.batch_size)
        _warn_of(plan, settings.batch_size)
        warm = warm_up(plan.batches, settings.warmup, load, recognizer)
        # With no warm-up the timed pass has to be the cold one, so the probe waits for it.
        probe = probe_padding(recognizer, plan, load) if settings.warmup else None
        setup_s = time.perf_counter() - since
        passes = [run_pass(plan.batches, load, recognizer) for _ in range(settings.repeats)]
        peaks = {"peak_rss_mb": peak_rss_mb(), "peak_gpu_mb": target.device.watch_memory()}
        probe = probe if settings.warmup else probe_padding(recognizer, plan, load)
        label, decoder = asdict(recognizer.setup.runtime.label), recognizer.decoder
        files = {}
        if settings.profile:
            from speecheval.evaluation.profile import profile_pass

            files = profile_pass(recognizer, plan.batches, load).files()
    first = [*warm.timings, *passes[0].timings][:1]
    metadata = {
        "engine_hash": label.pop("engine_hash"),
        "padding_probe": probe and probe.as_record(),
    }
    columns = label | peaks | {
        "decoder": decoder,
        "device": target.device.label,
        "device_name": target.device.name,
        "threads": target.threads,
        "padding_safe": probe and probe.safe,
        "setup_s": setup_s,
        "first_batch_ms": first[0].seconds["infer"] * 1000 if first else None,
    }  # fmt: skip
    return _Measured(plan, passes, columns, metadata, files)


def _warn_of(plan: Plan, batch_size: int) -> None:
    if plan.cut:
        log.warning("Cutting %d utterances, whose references are scored whole.", len(plan.cut))
    if (rows := max((batch.size for batch in plan.batches), default=0)) > batch_size:
        log.warning("The network takes %d rows, and the spare ones are filler. batch_size=%d "
                    "would use them.", rows, rows)  # fmt: skip


def _store(
    job: Job,
    corpus: Corpus,
    model: "Model",
    measured: _Measured,
    normalizer: Normalizer,
    labels: Mapping[str, Any],
    job_hash: str,
) -> Run:
    plan, passes, front_end = measured.plan, measured.passes, model.spec.front_end
    hyps = passes[median_pass(passes)].transcripts
    if unsteady := sum(any(p.transcripts[k] != text for p in passes) for k, text in hyps.items()):
        log.warning("%d transcripts differ between passes; the median pass's are kept.", unsteady)
    transcripts = [
        Transcript(
            name, clip.utterance.text, hyps.get(name, ""), clip.utterance.speaker, clip.duration_s
        )
        for name, clip in corpus.clips.items()
    ]
    accuracy = score(transcripts, normalizer)
    cut = plan.cut or {}
    audio_s = sum(cut.get(name, clip.duration_s) for name, clip in corpus.clips.items())
    changes = job.config["features"]
    changed = [
        f"{key}={value}" for key, value in changes.items() if value is not None and key != "name"
    ]
    columns = {
        **labels,
        **measured.columns,
        "model_path": model.path,
        "model_hash": model.digest,
        "features": " ".join([front_end.name, *changed]),
        "padding": plan.padding,
        "padding_seconds": plan.padding_seconds,
        "utterances": len(transcripts),
        "skipped": len(corpus.skipped),
        "chunked": len(plan.chunked),
        "cut": len(cut),
        "audio_s": audio_s,
        **(accuracy.columns() if accuracy else {}),
        **speed_columns(passes, audio_s),
    }
    interval = accuracy and accuracy.interval
    record = job.record(
        "ok",
        columns,
        job_hash=job_hash,
        model_revision=model.revision,
        front_end=asdict(front_end),
        resampler=RESAMPLER,
        interval=interval and {"drawn_by": interval.unit, "units": interval.units},
        passes_s=[each.timed_s for each in passes],
        chunked=sorted(plan.chunked),
        cut=cut,
        **measured.metadata,
    )
    batches = batch_records(passes, front_end.sample_rate)
    return job.store.save(
        record, {**run_files(corpus, transcripts, accuracy, batches), **measured.files}
    )
