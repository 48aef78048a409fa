"""Any function from waveforms to texts, such as another library's recognizer or a service.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import RunOptions, SpeechModel
from speecheval.architectures.recognizer import PendingBatch, Recognize, Recognizer
from speecheval.architectures.requests import (
    SAMPLE_RATE,
    failed_request,
    name_chunks,
    plan_requests,
)
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan, SpeechFinder
from speecheval.errors import RequestError, first_line
from speecheval.features.config import FeatureChoice
from speecheval.masking import mask_message
from speecheval.measure.clock import StageClock

if TYPE_CHECKING:
    from speecheval.runtimes.base import Backend, Target
    from speecheval.runtimes.devices import Device

Transcribe = Callable[[list[np.ndarray]], Iterable[str]]


@dataclass(frozen=True)
class FunctionModel(SpeechModel):
    """A model that is just a function. Calling `create` builds the function, and may take long."""

    path: str
    digest: str | None
    create: Callable[[], Transcribe]
    count_failures: bool = False
    files_digest: str | None = None

    uses_runtime = False
    why_no_network = "is a function"
    sample_rate = SAMPLE_RATE

    def load(self, features: FeatureChoice) -> Self:
        """Return `self`, because a function has no checkpoint to read."""
        return self

    def with_options(self, options: RunOptions) -> Self:
        return replace(self, count_failures=options.count_failures)

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        return FunctionRecognizer(self)


class FunctionRecognizer(Recognizer):
    """Calls the function on each batch, and times the whole call as `infer`."""

    def __init__(self, model: FunctionModel) -> None:
        from speecheval.runtimes.base import RuntimeLabel

        self.label = RuntimeLabel("", None)
        self._model = model
        self._transcribe = model.create()

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        return plan_requests(lengths, padding, batch_size, find_speech)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Recognize:
        return partial(self._recognize, batch.chunks, waveforms)

    def _recognize(
        self, chunks: Sequence[Chunk], waveforms: Sequence[np.ndarray], clock: StageClock
    ) -> PendingBatch:
        hypotheses = self._call(chunks, waveforms, clock)
        return PendingBatch(lambda: hypotheses)

    def _call(
        self, chunks: Sequence[Chunk], waveforms: Sequence[np.ndarray], clock: StageClock
    ) -> list[Hypothesis]:
        """Call the function on a batch.

        With `on_failure=count`, a batch that fails is tried again one utterance at a time, so that
        only the utterances at fault are scored as empty.
        """
        may_retry = self._model.count_failures and len(chunks) > 1
        # The function might change the list or the arrays, which a retry needs as they were.
        given = [each.copy() for each in waveforms] if may_retry else list(waveforms)
        with clock.stage("infer"):
            outcome = self._attempt(given)
        if not isinstance(outcome, Exception):
            return [Hypothesis(" ".join(text.split())) for text in self._checked(outcome, chunks)]
        reason = f"{type(outcome).__name__}: {first_line(outcome)}"
        if not self._model.count_failures:
            raise failed_request(self._model.path, chunks, reason) from outcome
        if not may_retry:
            return [Hypothesis("", failure=reason)]
        return [
            replace(self._call([chunk], [waveform], clock)[0], retries=1)
            for chunk, waveform in zip(chunks, waveforms, strict=True)
        ]

    def _attempt(self, waveforms: list[np.ndarray]) -> object:
        """Return what the function returns, or the exception that it raises."""
        try:
            texts = self._transcribe(waveforms)
            # A generator does its work only when it is read.
            is_stream = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping | set)
            return list(texts) if is_stream else texts
        except RequestError:
            raise  # The function says that the job is wrong, and so every call would fail.
        except Exception as error:
            return error

    def _checked(self, texts: object, chunks: Sequence[Chunk]) -> list[str]:
        is_full = isinstance(texts, list) and len(texts) == len(chunks)
        if is_full and all(isinstance(text, str) for text in cast(list[object], texts)):
            return cast(list[str], texts)
        raise RequestError(
            f"{self._model.path} must return a list with one text for each waveform. "
            f"Given {len(chunks)}, it returned {mask_message(str(texts))[:200]!r} "
            f"({type(texts).__name__}). The audio was {name_chunks(chunks)}."
        )
