"""What functions and services have in common: each call is a request, and a request can fail."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from speecheval.batching.plan import Chunk, Plan, ShapeRules, SpeechFinder
from speecheval.batching.planner import build_plan
from speecheval.errors import SpeechevalError
from speecheval.lengths import LengthRule

if TYPE_CHECKING:
    from concurrent.futures import Future

    import numpy as np

    from speecheval.architectures.hypothesis import Hypothesis
    from speecheval.batching.padding import Padding

SAMPLE_RATE = 16000
_NO_LIMIT_S = 1e9


class FailedRequestError(SpeechevalError):
    """A function or a service failed on some audio, and the job has `on_failure=fail`."""


@runtime_checkable
class TakesRequests(Protocol):
    """A recognizer that can have any number of requests in flight, each for one chunk of audio."""

    def submit(self, chunk: Chunk, waveform: np.ndarray) -> Future[Hypothesis]:
        """Start a request, and return at once. Any thread may call this.

        The future is done after the request's last retry, and cancelling it aborts the request. If
        the request fails, the future raises FailedRequestError, or with `on_failure=count` gives a
        hypothesis whose `failure` is set. Any other error means that the run cannot go on.
        """


def failed_request(who: str, chunks: Iterable[Chunk], reason: str) -> FailedRequestError:
    """Return the error that stops a run because the model `who` failed on these chunks."""
    sentence = reason if reason.endswith((".", "!", "?")) else f"{reason}."
    return FailedRequestError(
        f"{who} failed on {name_chunks(chunks)}: {sentence}\n"
        "To score such an utterance as an empty transcript and go on, add on_failure=count."
    )


def name_chunks(chunks: Iterable[Chunk]) -> str:
    """Return the ids of the chunks' utterances, with the time span of any piece of a long one."""

    def name(chunk: Chunk) -> str:
        start_s, end_s = chunk.span(SAMPLE_RATE)
        return f"{chunk.id} ({start_s:.1f} to {end_s:.1f} s)" if chunk.is_part else chunk.id

    return ", ".join(map(name, chunks))


def plan_requests(
    lengths: Mapping[str, int], padding: Padding, batch_size: int, find_speech: SpeechFinder | None
) -> Plan:
    """Batch utterances without padding. Split none, unless `padding.overflow` asks for that."""
    if padding.overflow == "auto":
        padding = replace(padding, max_seconds=_NO_LIMIT_S)
    unpadded = replace(padding, name="longest", round_lengths=False)
    rules = ShapeRules(SAMPLE_RATE, LengthRule(), LengthRule())
    return replace(build_plan(lengths, unpadded, batch_size, rules, find_speech), padding=None)
