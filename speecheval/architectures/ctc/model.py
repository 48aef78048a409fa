"""A CTC model and its recognizer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from speecheval.architectures.ctc.search import join_hypotheses
from speecheval.architectures.decoding import Beam, BuiltInDecoding, CtcDecoding, Decoding
from speecheval.architectures.frames import FrameModel, FrameRecognizer
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import frames_first
from speecheval.architectures.network_recognizer import LoadedNetworks, Tensors
from speecheval.architectures.spec import ENCODER, ModelSpec
from speecheval.architectures.stream import StreamSettings
from speecheval.batching.plan import Batch
from speecheval.errors import UnsupportedError
from speecheval.export.network import Network


class Model(FrameModel):
    """A CTC model. `networks` is either one network or `{"encoder": network}`."""

    def __init__(
        self,
        path: str,
        digest: str,
        spec: ModelSpec,
        networks: Network | Mapping[str, Network],
        revision: str | None = None,
        *,
        padding_exact: bool = False,
        files_digest: str | None = None,
    ) -> None:
        if not isinstance(networks, Mapping):
            networks = {ENCODER: networks}
        super().__init__(
            path, digest, spec, networks, revision, padding_exact, files_digest=files_digest
        )

    def accepts(self, decoding: Decoding) -> bool:
        return isinstance(decoding, CtcDecoding)

    def resolve_decoding(self, decoding: Decoding) -> Decoding:
        if isinstance(decoding, BuiltInDecoding):
            return with_ctc_defaults(decoding)
        return super().resolve_decoding(decoding)

    def resolve_stream(self, settings: StreamSettings, decoding: Decoding) -> StreamSettings:
        if isinstance(decoding, Beam):
            raise UnsupportedError(
                "A CTC model's beam search needs all of an utterance's frames at once, so it "
                "cannot stream. Use decoding=greedy, with or without hot words."
            )
        return super().resolve_stream(settings, decoding)

    def recognizer(self, loaded: LoadedNetworks, decoding: Decoding) -> "CtcRecognizer":
        assert isinstance(decoding, CtcDecoding)
        return CtcRecognizer(loaded, decoding.ctc_search(self.spec.vocabulary, loaded.device))

    def join_at_frames(self, parts: Sequence[Hypothesis], starts: Sequence[int]) -> Hypothesis:
        return join_hypotheses(parts, starts, self.spec.vocabulary)


def with_ctc_defaults(decoding: BuiltInDecoding) -> BuiltInDecoding:
    """Fill in the numbers that the user left out. docs/decoding.md says how they were chosen."""
    defaults: dict[str, Any] = {"hotword_weight": 1.5} if decoding.boosts else {}
    if isinstance(decoding, Beam):
        defaults["beam_size"] = 32
        if decoding.lm:
            defaults |= {"lm_weight": 0.3, "word_bonus": 0.5}
    unset = {key: value for key, value in defaults.items() if getattr(decoding, key) is None}
    return replace(decoding, **unset)


class CtcRecognizer(FrameRecognizer):
    def frames(self, batch: Batch, encoded: Tensors) -> Tensor:
        logits = frames_first(encoded, self._output, self.input_layout.signal)
        return self.require_shape(batch, logits, len(self.spec.vocabulary.tokens), "vocabulary")

    def log_probabilities_along(
        self, frames: Tensor, paths: Sequence[Hypothesis]
    ) -> list[np.ndarray]:
        return list(frames.float().log_softmax(-1).cpu().numpy())
