"""Evaluate a model from Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self, TypeAlias

from speecheval.api.results import Result, as_result
from speecheval.config.arguments import (
    Arguments,
    format_override,
    overridden_keys,
    override_key,
    parse_arguments,
    parse_settings,
    top_key,
)
from speecheval.console import log
from speecheval.corpus.utterance import Reader, Utterance
from speecheval.errors import RequestError, masking_errors
from speecheval.loaders.pytorch.ctc_model import CtcModel
from speecheval.measure.spinning import short_spins

# The other imports are inside the functions, so that `import speecheval` stays fast.
if TYPE_CHECKING:
    import datasets
    import numpy as np

    from speecheval.config.components import Components
    from speecheval.config.spec import JobSpec

    Model: TypeAlias = CtcModel | Callable[[list[np.ndarray]], Iterable[str]]
    Data: TypeAlias = Iterable[Utterance] | datasets.Dataset

# The keys of `data` that apply to any corpus, including one in memory.
_FOR_ANY_DATA = (
    "limit",
    "sample_size",
    "sample_by",
    "seed",
    "on_error",
    "allow_commands",
    "columns",
    "language",
    "track",
    "channel",
    "group_by",
    "order_by",
    "group_text",
    "group_refs",
)


class Evaluator:
    """Loads a model once, and evaluates it on any number of corpora.

    `overrides` are as on the command line. To evaluate a Python object, pass it as `model`: a
    `CtcModel`, a `StreamingModel`, or a function from a list of 16 kHz waveforms to a list of
    texts. A `CtcModel` is copied for each evaluation, so you can go on training it. Use an
    Evaluator in a `with` block, or call `close`.
    """

    def __init__(self, overrides: Sequence[str] = (), *, model: "Model | None" = None) -> None:
        with short_spins():
            from speecheval.config.components import Components
            from speecheval.config.failure import storing_failure
            from speecheval.evaluation.isolation import isolated
            from speecheval.loaders.sources import live_source

        arguments = _parse(overrides)
        if model is not None:
            _require_model(model, arguments.typed)
        self._job = _compose(arguments, model)
        with masking_errors(), storing_failure(lambda *failure: None), isolated(plain_torch=False):
            self._job.scoring()  # Refuse a wrong normaliser now.
            self._parts = Components(self._job, None if model is None else live_source(model))
            self._parts.code_hashes()  # Hash the code as it was imported, before any edit.
        self._is_in_memory, self._is_closed = model is not None, False

    def evaluate(
        self,
        data: "Data | Sequence[str] | None" = None,
        *,
        store: bool = True,
        label: str | None = None,
        test_set: str | None = None,
        perturb: Mapping[str, str | float | Path | None] | None = None,
        tags: Mapping[str, str | float | None] | None = None,
    ) -> Result:
        """Evaluate a corpus. Unless `store` is false, store the run as the command line would.

        `data` is an iterable of `Utterance`, a `datasets.Dataset`, or overrides such as
        `["data=manifest", "data.path=dev.jsonl"]`. By default it is the corpus that the
        Evaluator's overrides name. `label` names this run, and `test_set` names its data.
        `perturb` sets `perturb.*` keys for this run only, as in `{"noise": "white", "snr_db": 5}`.
        `tags` adds your own numbers or words to this run, as in `{"step": 1000}`.
        """
        from speecheval.evaluation.isolation import isolated
        from speecheval.execution.run import run_job

        if self._is_closed:
            raise RequestError("This Evaluator is closed. Make a new one.")
        job, reader = self._job, None
        uses_runtime = self._parts.backend is not None
        with masking_errors(), isolated(plain_torch=uses_runtime), ExitStack() as stack:
            if perturb:
                job = _with_perturbation(job, perturb)
            if tags:
                job = _with_tags(job, tags)
            if isinstance(data, list | tuple) and data and all(isinstance(x, str) for x in data):
                job = _with_data_overrides(job, _parse(data).typed)
            elif data is not None:
                folder = None if store else Path(stack.enter_context(TemporaryDirectory()))
                job, reader = _with_data_in_memory(job, data, folder)
            if test_set:
                job = replace(job, data=job.data.with_keys(test_set=test_set))
                job = _with_override(job, "data.test_set", test_set)
            if label:
                job = _with_override(replace(job, label=str(label)), "label", str(label))
            if self._is_in_memory:
                stack.callback(lambda: self._parts.close())  # The next evaluation copies it anew.
            job = replace(job.renewed(), keep=store)
            return as_result(run_job(job, self._open_components, reader))

    def close(self) -> None:
        """Free the model."""
        self._parts.close()
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_components(self, job: "JobSpec") -> "Components[JobSpec]":
        self._parts = self._parts.on_other_data(job)
        return self._parts


def evaluate(
    overrides: Sequence[str] = (),
    *,
    model: "Model | None" = None,
    data: "Data | None" = None,
    store: bool = True,
) -> Result:
    """Run one evaluation in this process, and store it as the command line would.

    `overrides` are as on the command line, such as `["runtime=onnx", "batch_size=8"]`. `model` and
    `data` are as for `Evaluator`. With `store=False`, no result is written.

    Raises RequestError for a wrong request, its subclass UnsupportedError for a request that this
    machine cannot run, and their base class SpeechevalError for a run that fails.
    """
    if data is not None:
        for override in filter(_names_corpus, _parse(overrides).typed):
            log.warning("The argument data takes the place of %s.", override)
    from speecheval.execution.attempts import announcing

    # Loading a function can fail or be killed, which must count as an attempt at the job.
    jobs = [_compose(_parse(overrides), None)] if store and model is None else []
    if data is not None:
        jobs = [_with_data_in_memory(job, data, None)[0] for job in jobs]
    with announcing(jobs), Evaluator(overrides, model=model) as evaluator:
        return evaluator.evaluate(data, store=store)


def _parse(overrides: Sequence[str]) -> Arguments:
    if isinstance(overrides, str):
        raise RequestError(f"evaluate takes a list of overrides, such as {overrides.split()}.")
    given = list(overrides) if isinstance(overrides, Iterable) else [overrides]
    if not all(isinstance(each, str) for each in given):
        raise RequestError(
            "Overrides are a list of key=value strings. Give objects as model= and data=."
        )
    arguments = parse_arguments(given)
    if arguments.multirun or arguments.show_config:
        raise RequestError("evaluate runs one job. -m and --cfg belong to the command line.")
    return arguments


def _require_model(model: object, overrides: Sequence[str]) -> None:
    if hasattr(model, "named_parameters") or not (isinstance(model, CtcModel) or callable(model)):
        raise RequestError(
            f"model takes a CtcModel or a function from waveforms to texts, not a "
            f"{type(model).__name__}. Wrap a module as CtcModel(module, vocabulary, blank=, "
            "features=), and name a checkpoint in the overrides."
        )
    for key in sorted(overridden_keys(overrides) - {"model.implementation"}):
        if top_key(key) == "model":
            raise RequestError(
                f"The argument model replaces the configured model, so nothing would use the "
                f"override {key}. Leave out one of the two."
            )


def _compose(arguments: Arguments, model: "Model | None") -> "JobSpec":
    from speecheval.config.member import Member
    from speecheval.config.spec import JobSpec

    if "data" not in overridden_keys(arguments.typed):
        typed = _allowing_columns(arguments.typed)
        arguments = replace(arguments, typed=typed, used=["data.columns"])
    job = JobSpec.compose(arguments)
    if job.suite:
        raise RequestError(
            "suite= belongs to the command line. In Python, call Evaluator.evaluate once for "
            "each test set."
        )
    if model is None:
        return job
    name = "custom" if isinstance(model, CtcModel) else "function"
    keys = {"name": name, "implementation": job.model.get("implementation")}
    return replace(job, model=Member("model", keys))


def _allowing_columns(overrides: Sequence[str]) -> list[str]:
    """Prefix `data.columns.*` overrides with `++`, which lets Hydra add keys that the config lacks.

    The config has `data.columns` only after a choice such as `data=hf`. A user who passes a
    `datasets.Dataset` in Python gives no `data=`, but may still need to name its columns.
    """
    return [f"++{each}" if each.startswith("data.columns.") else each for each in overrides]


def _with_tags(job: "JobSpec", tags: Mapping[str, object]) -> "JobSpec":
    """Return the job with these tags. A number may be a NumPy or PyTorch scalar."""
    for name in tags:
        if not str(name).isidentifier():
            raise RequestError(f"Name a tag with letters, digits and underscores, not {name!r}.")
    plain = {
        name: value.item() if hasattr(value, "item") else value for name, value in tags.items()
    }
    return job.with_settings({f"tags.{name}": value for name, value in plain.items()})


def _with_override(job: "JobSpec", key: str, value: str) -> "JobSpec":
    """Return the job with `key=value` in its stored command. Its config is not changed."""
    others = [each for each in job.overrides if override_key(each) != key]
    return replace(job, overrides=[*others, format_override(key, value)])


def _with_perturbation(job: "JobSpec", keys: Mapping[str, object]) -> "JobSpec":
    """Return the job with these `perturb.*` keys. A value may be a Path or a NumPy number."""
    texts = {f"perturb.{key}": "null" if value is None else value for key, value in keys.items()}
    return job.with_settings(parse_settings(f"{key}={text}" for key, text in texts.items()))


def _with_data_overrides(job: "JobSpec", overrides: Sequence[str]) -> "JobSpec":
    """Return the job with these `data` overrides applied.

    Choosing another corpus drops the old corpus's name (`data.test_set`). A `data=` override also
    drops the old corpus's location, such as `data.path`.
    """
    for override in overrides:
        if top_key(override) != "data":
            raise RequestError(f"{override} is not about the data. Give it to Evaluator(...).")
    reset = set()
    if "data" in overridden_keys(overrides):
        reset |= overridden_keys(filter(_names_corpus, job.overrides))
    if any(map(_names_corpus, overrides)):
        reset.add("data.test_set")
    if "data" not in overridden_keys([*job.overrides, *overrides]):
        overrides = _allowing_columns(overrides)
    return job.with_settings(parse_settings(overrides), reset)


def _with_data_in_memory(
    job: "JobSpec", data: "Data", folder: Path | None
) -> tuple["JobSpec", Reader]:
    """Return a job and a corpus reader for utterances or a Dataset passed in Python.

    A Dataset's embedded audio is written to `folder`, or to the user's cache if `folder` is None.
    """
    from speecheval.config.member import Member
    from speecheval.config.objects import checked
    from speecheval.corpus.options import CorpusOptions
    from speecheval.corpus.readers.memory import InMemory

    keys = {key: value for key, value in job.data.to_config().items() if key in _FOR_ANY_DATA}
    if any(map(_names_corpus, job.overrides)):
        kept = (each for each in job.overrides if override_key(each) != "data.test_set")
        job = replace(job, overrides=[each for each in kept if not _names_corpus(each)])
    else:
        keys["test_set"] = job.data.get("test_set")
    limits = {key: keys[key] for key in ("limit", "group_by")}
    row_limit = checked(CorpusOptions, limits, "data.").row_limit
    reader = InMemory(data, keys.get("columns") or {}, row_limit, folder, keys["group_by"])
    return replace(job, data=Member("data", keys | {"name": "memory"})), reader


def _names_corpus(override: str) -> bool:
    """Tell whether an override chooses a corpus, as `data=` and `data.path=` do."""
    group, _, key = override_key(override).partition(".")
    return group == "data" and key.partition(".")[0] not in (*_FOR_ANY_DATA, "test_set")
