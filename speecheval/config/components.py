"""Build the model, the runtime and the other objects that a job's config describes."""

import time
import typing
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from speecheval.architectures.model import ModelSource, RunOptions, SpeechModel
from speecheval.batching.padding import Padding
from speecheval.config.code_hashes import CodeHash, hash_user_code
from speecheval.config.compose import allow_imports_from
from speecheval.config.encoder_reuse import require_reusable
from speecheval.config.member import Member
from speecheval.config.objects import checked, checked_values
from speecheval.config.perturbation import read_perturbation
from speecheval.config.scenario import build_scenario
from speecheval.config.settling import check_function_overrides, settle, settle_function
from speecheval.config.spec import BaseSpec, JobSpec
from speecheval.console import log
from speecheval.corpus.calibration import CalibrationAudio, load_calibration
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.perturb.perturber import Perturber
from speecheval.corpus.utterance import Reader
from speecheval.errors import RequestError, suggestion
from speecheval.evaluation.scenarios.base import Scenario
from speecheval.evaluation.settings import EvaluationSettings
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.io.cache import listing_hashed_files
from speecheval.io.files import compute_digest
from speecheval.io.watched_files import WatchedFiles
from speecheval.loaders.sources import configured_source, implied_keys, is_service, uses_runtime
from speecheval.measure.machine import cpu_kind, library_versions, usable_cores

if TYPE_CHECKING:
    from speecheval.architectures.network_model import NetworkModel
    from speecheval.evaluation.evaluator import ModelEvaluator
    from speecheval.runtimes.base import Backend, Target

Spec = TypeVar("Spec", bound=BaseSpec, covariant=True)


@dataclass(frozen=True)
class _ModelKeys:
    """The keys that every model takes, whatever its `_target_`."""

    implementation: Literal["tuned", "stock"] = "tuned"


class Components(Generic[Spec]):
    """Builds and holds a job's model, runtime, feature settings and padding settings.

    The config is checked at once, but the device is opened and the model is loaded on first use.
    `self.job` is the job to record in the results, with its unused keys set to null.
    `self.backend` is the runtime, or None if the model is a Python function or a service.
    """

    def __init__(self, job: Spec, source: ModelSource | None = None, *, warn: bool = True) -> None:
        """Check a job's config. If `warn` is true, warn of each override that has no effect.

        If `source` is given, the model comes from it and not from the job's `model` keys.
        """
        allow_imports_from(job.config_dirs)
        self._requested_model = job.model
        self.padding = Padding()
        unused_keys: dict[str, str] = {}
        if isinstance(job, JobSpec):
            _, unused_keys = read_perturbation(job.perturb, job.overrides)
            self.padding = checked(Padding, job.padding.to_config(), "padding.")
            if job.reuse_encoder:
                require_reusable(job)
            self._scenario = build_scenario(job)
        self.features = feature_choice(job.features)
        started = time.perf_counter()
        self.source = source or build_source(job.model)
        self.backend: Backend | None = None
        # A model that is a Python function is loaded by now. That time counts as set-up.
        self.loading_s = 0.0
        if uses_runtime(self.source):
            checked(_ModelKeys, job.model.to_config(), "model.")
            self.backend = job.runtime.build()
            model = Member("model", implied_keys(self.source) | job.model.to_config())
            self.job, notes = settle(replace(job, model=model))
        else:
            self.loading_s = time.perf_counter() - started
            self.job = settle_function(job, is_service=is_service(self.source))
            notes = check_function_overrides(job, is_service=is_service(self.source))
        if warn:
            for note in [*notes, *unused_keys.values()]:
                log.warning("%s", note)
        self._target: Target | None = None
        self._model: SpeechModel | None = None
        self._files = WatchedFiles()
        self._evaluator: ModelEvaluator | None = None
        self._calibrations: dict[int, CalibrationAudio] = {}
        self._code_hashes: dict[str, CodeHash] = {}

    def target(self) -> "Target":
        """Open the device, and return it with the precision and the thread count to use.

        Raise UnsupportedError if this machine cannot run the job.
        """
        import torch

        from speecheval.runtimes.base import Target
        from speecheval.runtimes.devices import Device

        job = self.job
        if self._target is None and self.backend is not None:
            device = self.backend.select_device(job.device, job.precision)
            self._target = Target(device, job.precision, job.threads or usable_cores())
        return self._target or Target(Device(), None, torch.get_num_threads())

    def model(self) -> SpeechModel:
        if self._model is None:
            with listing_hashed_files() as hashed:
                model = self.source.load(self.features)
            # Python source is read once, on import, and may be edited after that.
            self._files = WatchedFiles([file for file in hashed if file.path.suffix != ".py"])
            model = model.with_watched(self._files)
            if model.networks:
                if audio := self.calibration(model.sample_rate):
                    model = model.with_calibration(audio.digest, audio.waveforms)
                if self.job.model.get("implementation") == "stock":
                    model = model.as_stock()
            if isinstance(self.job, JobSpec):
                count_failures = self.job.on_failure == "count"
                model = model.with_options(RunOptions(count_failures, self.job.timestamps))
            self._model = model
        return self._model

    def network_model(self, command: str) -> "NetworkModel":
        """Return the model, for a command such as `export` that works on its neural networks.

        If the model does not expose its networks, raise an error that names `command`.
        """
        from speecheval.architectures.network_model import require_networks

        return require_networks(self.model(), command)

    def calibration(self, sample_rate: int) -> CalibrationAudio | None:
        if self.job.calibration is not None and sample_rate not in self._calibrations:
            self._calibrations[sample_rate] = load_calibration(self.job.calibration, sample_rate)
        return self._calibrations.get(sample_rate)

    def code_hashes(self: "Components[JobSpec]") -> dict[str, str]:
        """Return hashes of the user's own code, such as a custom runtime, keyed by config group.

        Each hash is computed once, so editing the code during a run does not change it.
        """
        self._code_hashes |= hash_user_code(self.job, skip=self._code_hashes)
        return {group: each.whole for group, each in self._code_hashes.items()}

    def source_hashes(self: "Components[JobSpec]") -> dict[str, str]:
        """Return hashes of only the source of the user's code that transcribes, by config group."""
        self.code_hashes()
        sources = {group: each.source for group, each in self._code_hashes.items()}
        return {group: each for group, each in sources.items() if each and group != "normalizer"}

    def scenario(self: "Components[JobSpec]") -> Scenario:
        """Return the job's scenario, with the model's defaults for the keys that are not set."""
        model = self.model()
        return self._scenario.for_model(model, model.resolve_decoding(self.job.decoding.build()))

    def evaluator(self: "Components[JobSpec]") -> "ModelEvaluator":
        from speecheval.evaluation.evaluator import ModelEvaluator

        if self._evaluator is None:
            job = self.job
            settings = EvaluationSettings(
                batch_size=job.batch_size,
                warmup=0 if job.reuse_encoder else job.warmup,
                repeats=job.repeats,
                overlap=job.overlap,
                profile=job.profile,
                timestamps=job.timestamps,
                padding=self.padding,
                decoding=job.decoding.build(),
                scenario=self._scenario,
                encoder_key=self._encoder_key() if job.reuse_encoder else None,
            )
            model = self.model()
            self._evaluator = ModelEvaluator(
                model, self.backend, self.target(), settings, self._files
            )
        return self._evaluator

    def on_other_data(self: "Components[JobSpec]", job: JobSpec) -> "Components[JobSpec]":
        """Return the components for `job`, which runs the same model on another test set.

        The new components reuse the loaded model, unless `job` needs other weights or decoding.
        """
        is_other_model = _without_language(job.model) != _without_language(self._requested_model)
        if is_other_model or job.decoding != self.job.decoding:
            self.close()
            return Components(job, warn=False)
        is_same_model = job.model == self._requested_model
        other = Components(job, self.source if is_same_model else None, warn=False)
        other.backend, other._target, other._evaluator = self.backend, self._target, self._evaluator
        other._calibrations = self._calibrations
        # The objects that are passed on still run the old code, even if its module was reloaded.
        passed_on = ["runtime", "decoding", "scenario"] if self._evaluator else ["runtime"]
        if is_same_model:
            passed_on.append("model")
        other._code_hashes = {k: v for k, v in self._code_hashes.items() if k in passed_on}
        if other._evaluator and job.scenario != self.job.scenario:
            other._evaluator.change_scenario(other._scenario)
        if is_same_model:
            other._model, other._files, other.loading_s = self._model, self._files, self.loading_s
        elif other._evaluator:
            other._evaluator.change_prompt(other.model(), other._files)
        return other

    def close(self) -> None:
        """Free the model. It is loaded again on its next use."""
        if self._evaluator:
            self._evaluator.close()
        self._target = self._model = self._evaluator = None

    def _encoder_key(self: "Components[JobSpec]") -> str:
        """Return a hash of all that affects the encoder's outputs, apart from its inputs."""
        from speecheval.export.network import EXPORT_VERSION
        from speecheval.export.precision import CONVERSION_VERSIONS

        model, target = self.model(), self.target()
        return compute_digest(
            {
                "model": [model.digest, self.job.model.get("implementation")],
                "family": self.code_hashes().get("model"),
                "calibration": model.calibration_hash(self.backend),
                "runtime": [self.job.runtime.to_config(), self.code_hashes().get("runtime")],
                "hardware": [target.device.name, cpu_kind(), target.threads],
                "versions": [library_versions(), EXPORT_VERSION, CONVERSION_VERSIONS],
            }
        )


def build_source(model: Member) -> ModelSource:
    """Build what `model=` names: a model family, or a function from waveforms to texts."""
    return configured_source(
        model.to_config(), model.import_target(), model.keys_taken(), model.build
    )


def feature_choice(features: Member) -> FeatureChoice:
    name = str(features.name)
    if name not in ("auto", *PRESETS):
        raise RequestError(f"features={name} is unknown. {suggestion(name, PRESETS)}")
    hints = typing.get_type_hints(FrontEndConfig)
    changes = {k: v for k, v in features.to_config().items() if v is not None and k != "name"}
    for key in changes:
        if key not in hints:
            raise RequestError(f"There is no key features.{key}. {suggestion(key, hints)}")
    # Only the types are checked here. The combination depends on the model's own settings.
    changed_hints = {key: hints[key] for key in changes}
    return FeatureChoice(name, checked_values(changed_hints, changes, "features."))


@contextmanager
def load_corpus(
    job: JobSpec, reader: Reader | None = None, spool: Path | None = None
) -> Iterator[tuple[Corpus, str | None]]:
    """Open a job's corpus with its perturbation, and yield it with the name of its split.

    The corpus is read by `reader` if one is given, and otherwise as the `data` keys describe.
    """
    options, perturbation = (
        checked(CorpusOptions, job.data.to_config(), "data."),
        job.perturbation(),
    )
    reader = reader or job.data.with_keys(limit=options.row_limit).build()
    with ExitStack() as stack:
        perturber = None
        if perturbation.label:  # A bad noise file is refused before the whole corpus is read.
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="speecheval-", dir=spool)))
            perturber = Perturber.open(perturbation, folder)
        corpus = stack.enter_context(open_corpus(reader, options, spool))
        if perturber:
            corpus = corpus.with_perturbation(perturber, folder)
        yield corpus, getattr(reader, "split", None)


def _without_language(model: Member) -> Member:
    """Clear `model.language`, so that configs that differ only in language can share a model.

    In a built-in model the language changes only the prompt. In a user's own model the language may
    select the weights, so such a config is returned unchanged.
    """
    is_built_in = str(model.target).startswith("speecheval.")
    return model.with_keys(language=None) if is_built_in else model
