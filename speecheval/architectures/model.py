"""`SpeechModel`: all that the rest of the package knows about any model.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

from speecheval.architectures.decoding import Decoding, Greedy
from speecheval.architectures.text_seams import join_by_text
from speecheval.batching.segments import Span
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError

if TYPE_CHECKING:
    import numpy as np

    from speecheval.architectures.frame_format import FrameFormat
    from speecheval.architectures.hypothesis import Hypothesis
    from speecheval.architectures.recognizer import Recognizer
    from speecheval.architectures.stream import StreamSettings
    from speecheval.batching.padding import Padding
    from speecheval.batching.plan import Chunk
    from speecheval.export.network import Network
    from speecheval.features.config import FeatureChoice, FrontEndConfig
    from speecheval.io.nist import Word
    from speecheval.io.watched_files import WatchedFiles
    from speecheval.runtimes.base import Backend, Target


@dataclass(frozen=True)
class RunOptions:
    """The keys `on_failure=count` and `timestamps=true`, which change what a model is asked for."""

    count_failures: bool = False
    word_times: bool = False


class SpeechModel(ABC):
    """A description of a model whose weights are not loaded yet. `open` loads them.

    `digest` is a hash of the weights and of every setting that changes the output, or None if the
    model cannot be hashed. `networks` are the parts that a runtime can run, export and profile.
    `files_digest` is like `digest`, but leaves out the language, if the model takes one.
    `padding_exact` is true if padding changes the encoder's output by no more than rounding.

    The defaults here describe a model that gives only text and has no separate networks.
    """

    path: str
    digest: str | None
    revision: str | None = None
    files_digest: str | None = None
    networks: Mapping[str, Network] = MappingProxyType({})
    padding_exact: bool = False

    # False for a model that chooses its own device, precision and threads.
    uses_runtime: ClassVar[bool] = True
    gives_word_times: ClassVar[bool] = False
    # Ends the sentence "export needs a network, and this model ...".
    why_no_network: ClassVar[str] = "has none"

    @property
    @abstractmethod
    def sample_rate(self) -> int: ...

    @abstractmethod
    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        """Load the weights and return a recognizer, which the caller must close.

        `decoding` must come from `resolve_decoding`. `padding` and `batch_size` tell a runtime
        which shapes to prepare for. `backend` is None if the model uses no runtime.
        """

    def with_options(self, options: RunOptions) -> Self:
        """Return the model as it runs with these options."""
        if options.count_failures:
            log.warning("on_failure=count is for functions and services, so it has no effect here.")
        return self

    def accepts(self, decoding: Decoding) -> bool:
        """Return whether this model can be decoded as `decoding=` asks."""
        return decoding == Greedy()

    def resolve_decoding(self, decoding: Decoding) -> Decoding:
        """Return `decoding` with this model's defaults for the keys that the user did not set.

        Raise UnsupportedError if the model cannot be decoded in that way.
        """
        if self.accepts(decoding):
            return decoding
        if isinstance(decoding, Greedy) and decoding.boosts:
            raise UnsupportedError(
                f"{self.path} cannot boost hot words. "
                "Leave out decoding.hotwords and decoding.hotwords_column."
            )
        raise UnsupportedError(
            f"The decoder {type(decoding).__name__} has no search for {self.path}. "
            "Leave out decoding=, or choose a model that this decoder supports."
        )

    def resolve_stream(self, settings: StreamSettings, decoding: Decoding) -> StreamSettings:
        """Return `settings` with this model's defaults for the keys that the user did not set.

        Raise if the model cannot stream with these settings and this decoder. The recognizer of a
        model that can stream is an `OpensStreams`.
        """
        raise UnsupportedError(
            f"{self.path} cannot stream. scenario=streaming needs a CTC model, a transducer, "
            "Whisper, or a streaming engine wrapped in StreamingModel."
        )

    def describe_stream(self, settings: StreamSettings) -> str:
        """Return a sentence for the methods text on how this model turns chunks into results."""
        return "The model gave its transcript so far after each chunk."

    def join(self, parts: Sequence[tuple[Chunk, Hypothesis]]) -> Hypothesis:
        """Join the hypotheses of overlapping chunks, given in order, into one."""
        return join_by_text(parts)

    def words(self, hypothesis: Hypothesis, duration_s: float) -> list[Word]:
        """Return a hypothesis's words with their times, if the model `gives_word_times`."""
        raise UnsupportedError(f"{self.path} gives no word times.")

    def wordless_spans(self, hypothesis: Hypothesis, duration_s: float) -> list[Span]:
        """Return the time spans of the audio in which the model is known to have found no words."""
        has_words = any(character.isalnum() for character in hypothesis.text)
        return [] if has_words else [Span(0.0, duration_s)]

    @property
    def frame_format(self) -> FrameFormat | None:
        """The vocabulary and frame duration of the model's per-frame scores, if it gives any."""
        return None

    @property
    def front_end(self) -> FrontEndConfig | None:
        """The settings of the input features, or None if the model computes its own features."""
        return None

    @property
    def stored_precision(self) -> str | None:
        """The precision in which the model runs if `precision=` is not set."""
        return "fp32"

    @property
    def has_float_network(self) -> bool:
        """Whether any of the model's networks is in floating point, and not already in int8."""
        return False

    def calibration_hash(self, backend: Backend | None) -> str | None:
        """Return the hash of the encoder's int8 calibration audio, or None without calibration."""
        return None

    def with_calibration(self, digest: str, waveforms: Sequence[np.ndarray]) -> Self:
        """Return a copy of the model that will use `waveforms` for static int8 calibration."""
        raise RequestError(f"calibration= needs a network, and {self.path} {self.why_no_network}.")

    def with_watched(self, files: WatchedFiles) -> Self:
        """Return a copy of the model whose networks refuse to load once `files` have changed."""
        return self

    def as_stock(self) -> Self:
        """Return the model without speecheval's optimisations, for `model.implementation=stock`."""
        return self


class ModelSource(Protocol):
    """The object that `model=` builds. Its fields are the `model.*` keys."""

    def load(self, features: FeatureChoice) -> SpeechModel:
        """Return a description of the model, quickly and without loading its weights."""
