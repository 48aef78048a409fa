"""Evaluating from Python."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from speecheval.api.results import Result, as_result
from speecheval.config.arguments import Arguments, override_key, parse_arguments
from speecheval.console import log
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError, masking_errors
from speecheval.loaders.pytorch.ctc_model import CtcModel
from speecheval.measure.spinning import short_spins

if TYPE_CHECKING:
    import datasets
    import numpy as np

    from speecheval.config.job import Job

    Model: TypeAlias = CtcModel | Callable[[list[np.ndarray]], Iterable[str]]
    Data: TypeAlias = Iterable[Utterance] | datasets.Dataset

# The keys of `data` that mean the same for data in memory.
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
_NAME = "data.test_set"


class Evaluator:
    """A model that stays loaded under its runtime, for any number of corpora.

    `overrides` are the command line's words. `model` takes the place of `model=`: a `CtcModel`, or
    a function from a list of 16 kHz waveforms to a list of texts. A `CtcModel` whose module has
    changed since the last evaluation is loaded again. Use it in a `with` block, or call `close`.
    """

    def __init__(self, overrides: Sequence[str] = (), *, model: "Model | None" = None) -> None:
        with short_spins():
            from speecheval.config.job import storing_failure
            from speecheval.evaluation.isolation import isolated
            from speecheval.evaluation.session import Session

        self._arguments, self._model = _parse(overrides), model
        if model is not None:
            _require_model(model, self._arguments)
        self._job = self._build_job(self._arguments)
        with masking_errors(), storing_failure(lambda *failure: None), isolated(plain_torch=False):
            self._session: Session | None = Session(self._job, model)

    def evaluate(
        self,
        data: "Data | Sequence[str] | None" = None,
        *,
        store: bool = True,
        label: str | None = None,
        test_set: str | None = None,
    ) -> Result:
        """Evaluate a corpus, and store the run as the command line would, unless `store` is off.

        `data` is an iterable of `Utterance`, a `datasets.Dataset`, or words such as
        `["data=manifest", "data.path=dev.jsonl"]`. By default it is what the overrides name.
        `label` names this run, and `test_set` its data.
        """
        from speecheval.corpus.readers.memory import InMemory
        from speecheval.evaluation.isolation import isolated
        from speecheval.execution.run import run_job
        from speecheval.results.store import new_id, timestamp

        if (session := self._session) is None:
            raise RequestError("This Evaluator is closed. Make a new one.")
        job, reader = self._job, None
        with (
            masking_errors(),
            isolated(plain_torch=session.components.backend is not None),
            ExitStack() as stack,
        ):
            if isinstance(data, list | tuple) and data and all(isinstance(w, str) for w in data):
                job = self._job_on(data)
            elif data is not None:
                node = {k: v for k, v in job.config["data"].items() if k in _FOR_ANY_DATA}
                if not _names_corpus(self._arguments):
                    node["test_set"] = job.config["data"].get("test_set")
                job = replace(job, config=job.config | {"data": node | {"name": "memory"}})
                folder = None if store else Path(stack.enter_context(TemporaryDirectory()))
                # Under `group_by` the limit counts groups, so every row has to be read.
                row_limit = None if node["group_by"] else node["limit"]
                reader = InMemory(
                    data, node.get("columns") or {}, row_limit, folder, node["group_by"]
                )
            named = {"data": job.config["data"] | {"test_set": test_set}} if test_set else {}
            config = job.config | named | ({"label": label} if label else {})
            job = replace(job, config=config, keep=store, run_id=new_id(), started_at=timestamp())
            return as_result(run_job(job, lambda _: session, reader))

    def close(self) -> None:
        """Free the model."""
        if self._session:
            self._session.close()
        self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _build_job(self, arguments: Arguments) -> "Job":
        from speecheval.config.job import build_job

        # With data in memory, no `data=` has brought these keys.
        typed = [
            f"++{w}" if w.startswith("data.columns.") and "data" not in _keys(arguments) else w
            for w in arguments.typed
        ]
        used = ["data.columns"] * ("data" not in _keys(arguments))
        job = build_job("evaluate", replace(arguments, typed=typed, used=used))
        if job.config["suite"]:
            raise RequestError(
                "suite= belongs to the command line. In Python, call Evaluator.evaluate once for "
                "each test set."
            )
        if self._model is not None:
            name = "custom" if isinstance(self._model, CtcModel) else "function"
            kept = {"name": name, "implementation": job.config["model"].get("implementation")}
            job = replace(job, config=job.config | {"model": kept})
        return job

    def _job_on(self, words: Sequence[str]) -> "Job":
        given = _parse(words)
        if others := [word for word in given.typed if not _is_about("data", word)]:
            raise RequestError(f"{others[0]} is not about the data. Give it to Evaluator(...).")
        own = self._arguments.typed
        kept = [
            w
            for w in own
            if (not _is_about("data", w) or "data" not in _keys(given) or _is_general(w))
            and not (override_key(w) == _NAME and _names_corpus(given))
        ]
        return self._build_job(replace(self._arguments, typed=[*kept, *given.typed]))


def evaluate(
    overrides: Sequence[str] = (),
    *,
    model: "Model | None" = None,
    data: "Data | None" = None,
    store: bool = True,
) -> Result:
    """Run one evaluation in this process, and store it as the command line would.

    `overrides` are the command line's words, such as `["runtime=onnx", "batch_size=8"]`. `model`
    and `data` are as for `Evaluator`. With `store=False`, no result is written.
    Raises RequestError for a wrong request, its subclass UnsupportedError for one that cannot
    run here, and their base SpeechevalError for a run that fails.
    """
    for word in _parse(overrides).typed if data is not None else []:
        if _names_corpus(Arguments([word])):
            log.warning("The argument data takes the place of %s.", word)
    with Evaluator(overrides, model=model) as evaluator:
        return evaluator.evaluate(data, store=store)


def _parse(overrides: Sequence[str]) -> Arguments:
    if isinstance(overrides, str):
        raise RequestError(f"evaluate takes a list of overrides, such as {overrides.split()}.")
    words = list(overrides) if isinstance(overrides, Iterable) else [overrides]
    if not all(isinstance(word, str) for word in words):
        raise RequestError(
            "Overrides are a list of key=value texts. Give objects as model= and data=."
        )
    arguments = parse_arguments(words)
    if arguments.multirun or arguments.show_config:
        raise RequestError("evaluate runs one job. -m and --cfg belong to the command line.")
    return arguments


def _require_model(model: Any, arguments: Arguments) -> None:
    if hasattr(model, "named_parameters") or not (isinstance(model, CtcModel) or callable(model)):
        raise RequestError(
            f"model takes a CtcModel or a function from waveforms to texts, not a "
            f"{type(model).__name__}. Wrap a module as CtcModel(module, vocabulary, blank=, "
            "features=), and name a checkpoint in the overrides."
        )
    for key in sorted(_keys(arguments) - {"model.implementation"}):
        if _is_about("model", key):
            raise RequestError(
                f"The argument model replaces the configured model, so nothing would use the "
                f"override {key}. Leave out one of the two."
            )


def _keys(arguments: Arguments) -> set[str]:
    return set(map(override_key, arguments.typed))


def _is_about(group: str, word: str) -> bool:
    return override_key(word).partition(".")[0] == group


def _names_corpus(arguments: Arguments) -> bool:
    about = (word for word in arguments.typed if _is_about("data", word))
    return any(not _is_general(word) and override_key(word) != _NAME for word in about)


def _is_general(word: str) -> bool:
    return [*override_key(word).split("."), ""][1] in _FOR_ANY_DATA
