"""A config's evaluator, and what ties its work to a job: identity, journal and record."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from speecheval.architectures.base import AnyModel, Model, ModelSource
from speecheval.architectures.function.model import FunctionModel, Transcribe, live_function
from speecheval.batching.shards import WHOLE, Shard
from speecheval.config.components import Components
from speecheval.config.compose import allow_imports_from
from speecheval.config.job import Job, RunOptions
from speecheval.config.objects import build, checked
from speecheval.console import counted, log
from speecheval.corpus.calibration import CalibrationAudio
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.evaluation.evaluator import Evaluator
from speecheval.evaluation.journal import FileJournal, Journal
from speecheval.evaluation.settings import Settings
from speecheval.evaluation.summary import Summary
from speecheval.export.network import TorchNetwork
from speecheval.export.precision import CONVERSION_VERSIONS
from speecheval.features.config import FeatureChoice
from speecheval.io.cache import remembered_sha256
from speecheval.loaders.pytorch.ctc_model import CtcModel
from speecheval.loaders.pytorch.live import describe_live, fingerprint
from speecheval.results.data_columns import data_columns
from speecheval.results.failures import superseded_runs
from speecheval.results.identity import job_identity
from speecheval.results.journals import Journals
from speecheval.results.run import Run
from speecheval.runtimes.abilities import KnowsVersion, calibration_hash
from speecheval.runtimes.base import Target
from speecheval.scoring.score import Scoring

_LISTED = (
    "started_at", "label", "model", "model_path", "runtime", "precision", "test_set", "overrides",
)  # fmt: skip


@dataclass(frozen=True)
class _LiveSource:
    model: CtcModel

    def load(self, features: FeatureChoice) -> Model:
        return describe_live(self.model, features)


def _without_language(model: Mapping[str, Any]) -> Mapping[str, Any]:
    """In our own families a language is only a prompt. In a user's it may choose the weights."""
    is_ours = str(model.get("_target_")).startswith("speecheval.")
    return {**model, "language": None} if is_ours else model


class Session:
    """It checks a job's keys at once, and opens the device and the model when they are needed.

    `live` is a model in memory, which takes the place of the config's.
    """

    def __init__(self, job: Job, live: CtcModel | Transcribe | None = None) -> None:
        allow_imports_from(job.config_dirs)
        self.live, self._asked, started = live, job.config, time.perf_counter()
        normalizer = build(job.config["normalizer"], "normalizer")
        source: ModelSource | FunctionModel | None = None
        if live is not None:
            source = _LiveSource(live) if isinstance(live, CtcModel) else live_function(live)
        self.components = Components.of(job.config, job.overrides, source)
        self.options = checked(RunOptions, self.components.config)
        self.scoring = Scoring(normalizer, self.options.metric)
        # A function that makes the model has loaded it by now, and that is part of the set-up.
        self.loading_s = 0.0 if self.components.backend else time.perf_counter() - started
        # The graphs and engines of weights in training are never met again.
        self._private_cache = TemporaryDirectory(prefix="speecheval-") if live else None
        self._fingerprint: str | None = None

    @property
    def cache_folder(self) -> Path | None:
        return Path(self._private_cache.name) if self._private_cache else None

    @cached_property
    def target(self) -> Target:
        return self.components.target()

    @cached_property
    def model(self) -> AnyModel:
        return self.components.model()

    @cached_property
    def evaluator(self) -> Evaluator:
        settings = Settings(**{f.name: getattr(self.options, f.name) for f in fields(Settings)})
        parts = self.components
        return Evaluator(self.model, parts.backend, self.target, parts.padding, settings)

    def refresh(self) -> None:
        """Forget the copy of a live module that has changed since it was loaded."""
        if isinstance(self.live, CtcModel) and (now := fingerprint(self.live)) != self._fingerprint:
            self.close()
            self._private_cache = TemporaryDirectory(prefix="speecheval-")
            self._fingerprint = now

    def adopt(self, job: Job) -> bool:
        """Take a suite's next job, unless it needs another model than the one that is loaded."""
        if _without_language(self._asked["model"]) != _without_language(job.config["model"]):
            return False
        is_same = self._asked["model"] == job.config["model"]
        parts = Components.of(job.config, source=self.components.source if is_same else None)
        options = checked(RunOptions, parts.config)
        self.scoring = Scoring(build(job.config["normalizer"], "normalizer"), options.metric)
        self.components, self.options = replace(parts, backend=self.components.backend), options
        if not is_same:
            self.model = parts.model()
            if "evaluator" in vars(self):
                self.evaluator.change_prompt(self.model)
        self._asked = job.config
        return True

    def settle(self, job: Job) -> Job:
        """Return the job with its config as it will be recorded."""
        label = checked(RunOptions, job.config).label
        config = self.components.config | {"data": job.config["data"], "label": label}
        return replace(job, config=config)

    def find_done(self, job: Job, corpus: Corpus) -> Run | None:
        """Return the latest `ok` run of this very job, where `resume=true` asks for it."""
        if not (self.options.resume and job.keep):
            return None
        if self.model.digest is None:
            raise RequestError(
                "resume=true cannot tell whether a function in memory is the one that ran before. "
                "Name it with model=function model._target_=MODULE.NAME."
            )
        identity = self._identity(job, corpus)
        runs = job.store.runs()
        superseded = superseded_runs(runs)
        for run in (run for run in reversed(runs) if run.id not in superseded):
            enough = not self.options.profile or (job.store.folder(run.id) / "profile.txt").exists()
            if run.ok and enough and job_identity(run.record) == identity and run.is_whole():
                return run
        return None

    def journal(
        self, job: Job, corpus: Corpus, journals: Journals | None, shard: Shard = WHOLE
    ) -> Journal:
        if journals is None:
            return Journal()
        row = job.record("interrupted", {"model_path": self.model.path})["row"]
        return FileJournal(
            journals.path(job.run_id, shard.index),
            [self._identity(job, corpus), shard.index, shard.count],
            {"row": {name: row[name] for name in _LISTED}},
            resume=self.options.resume,
        )

    def calibration_columns(self, corpus: Corpus) -> dict[str, Any]:
        """Warn of calibration audio that the corpus has too, and return what the row says of it."""
        if not (audio := self._calibration):
            return {"calibration_hash": self._calibration_hash}
        if shared := audio.shared_with(corpus):
            log.warning(
                "int8 is calibrated on %s of this test set, such as %s, which may flatter it. "
                "Calibrate on other audio.", counted(len(shared), "utterance"), shared[0],
            )  # fmt: skip
        return {"calibration_hash": audio.digest, "calibration_overlap": len(shared)}

    @property
    def _calibration(self) -> CalibrationAudio | None:
        wanted = self.components.placement.calibration is not None
        return self.components.calibration(self.model.sample_rate) if wanted else None

    @property
    def _calibration_hash(self) -> str | None:
        if not isinstance(self.model, Model):
            return None
        return calibration_hash(self.model.encoder, self.components.backend)

    @property
    def _int8_version(self) -> int | None:
        """Return the version of our int8 recipes, if this run quantises a network itself."""
        if self.components.placement.precision != "int8" or not isinstance(self.model, Model):
            return None
        if self.components.config["runtime"].get("engine"):
            return None
        quantizes = any(
            isinstance(network, TorchNetwork) or network.graph().precision != "int8"
            for network in self.model.networks.values()
        )
        return CONVERSION_VERSIONS["int8"] if quantizes else None

    def save(self, job: Job, summary: Summary, split: str | None, known: Mapping[str, Any]) -> Run:
        columns = {**data_columns(job.config["data"], split), "features": None, **known}
        if isinstance(self.model, Model):
            changes = self.components.features.changes
            changed = [f"{key}={job.config['features'][key]}" for key in changes]
            columns["features"] = " ".join([self.model.spec.front_end.name, *changed])
        columns |= dict(summary.row)
        record = job.record("ok", columns, int8_version=self._int8_version, **summary.metadata)
        return job.save(record | {"job_hash": job_identity(record)}, summary.files)

    def close(self) -> None:
        if evaluator := vars(self).pop("evaluator", None):
            evaluator.close()
        for name in ("model", "target"):
            vars(self).pop(name, None)
        if self._private_cache:
            self._private_cache.cleanup()

    def _identity(self, job: Job, corpus: Corpus) -> str:
        """Work out ahead of the run the identity that its record will have."""
        columns: Mapping[str, Any] = {
            "model_hash": self.model.digest,
            "data_hash": corpus.digest,
            "skipped": len(corpus.skipped),
            "normalizer": self.scoring.normalizer.label,
            "batch_size": self.options.batch_size,
            "with_notation": sum(t.uses_notation for t in corpus.join(corpus.transcripts({}))),
        }
        engine = job.config["runtime"].get("engine")
        if not isinstance(model := self.model, FunctionModel):
            own, device = "fp32", self.target.device
            if isinstance(model, Model) and not isinstance(model.encoder, TorchNetwork):
                own = model.encoder.graph().precision
            columns = {
                **columns,
                "runtime_version": self._runtime_version(),
                "precision": self.target.precision or own,
                "device": device.label,
                "device_name": device.name,
                "threads": self.target.threads,
                "calibration_hash": self._calibration_hash,
            }
        engine_hash = engine and remembered_sha256(Path(engine).expanduser())
        record = job.record("ok", columns, engine_hash=engine_hash, int8_version=self._int8_version)
        return job_identity(record)

    def _runtime_version(self) -> str:
        if isinstance(backend := self.components.backend, KnowsVersion):
            return backend.version()
        with self.evaluator.active() as loaded:
            return loaded.recognizer.label.runtime_version
