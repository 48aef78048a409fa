"""Run Whisper's decoder token by token with a KV cache, from speecheval's or optimum's graphs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from speecheval.architectures.steps import CallableNetwork

# speecheval exports `cross_attention` and `decoder`. optimum exports `prefill` and `decoder`.
CROSS_ATTENTION, DECODER, PREFILL = "cross_attention", "decoder", "prefill"
_PRESENT, _PAST = "present", "past_key_values"


class FixedCache:
    """Runs speecheval's decoder networks, whose KV cache is allocated at its maximum length.

    `buffers` are the runtime's own input buffers, if it has any. Keeping the cache in them saves a
    copy for every token.
    """

    def __init__(
        self, networks: Mapping[str, CallableNetwork], buffers: Mapping[str, Tensor]
    ) -> None:
        self._cross, self._decoder = networks[CROSS_ATTENTION], networks[DECODER]
        self._tokens, self._position, *caches = self._decoder.inputs
        audio_caches = {spec.name for spec in self._cross.outputs}
        self._token_caches = [spec for spec in caches if spec.name not in audio_caches]
        self._buffers, self._length = dict(buffers), 0
        self._caches: dict[str, Tensor] = {}

    def start(self, hidden: Tensor) -> None:
        rows = len(hidden)
        self._caches = dict(self._cross({self._cross.inputs[0].name: hidden}))
        for name in self._caches.keys() & self._buffers.keys():
            self._caches[name] = self._buffers[name][:rows].copy_(self._caches[name])
        like = next(iter(self._caches.values()))
        for spec in self._token_caches:
            if len(self._buffers.get(spec.name, ())) < rows:
                self._buffers[spec.name] = like.new_zeros((rows, *map(int, spec.shape[1:])))
            self._caches[spec.name] = self._buffers[spec.name][:rows]
        self._length = 0

    def logits(self, tokens: Tensor) -> Tensor:
        found = self._decoder(self._inputs(tokens))
        logits, *new = (found[spec.name] for spec in self._decoder.outputs)
        for spec, each in zip(self._token_caches, new, strict=True):
            self._caches[spec.name][:, :, self._length] = each[:, :, 0]
        self._length += 1
        return logits[:, 0]

    def keep(self, rows: Sequence[int]) -> None:
        for name, cache in self._caches.items():
            for place, row in enumerate(rows):
                if place != row:
                    cache[place] = cache[row]
            self._caches[name] = cache[: len(rows)]

    def examples(self, hidden: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        """Return sample inputs for profiling the cross-attention and decoder networks."""
        self.start(hidden)
        return {self._cross.inputs[0].name: hidden, **self._inputs(tokens)}

    def _inputs(self, tokens: Tensor) -> dict[str, Tensor]:
        position = torch.full_like(tokens, self._length)
        return {self._tokens.name: tokens, self._position.name: position, **self._caches}


class GrowingCache:
    """Runs optimum's decoder networks, whose KV cache grows with every token."""

    def __init__(self, networks: Mapping[str, CallableNetwork]) -> None:
        self._prefill, self._decoder = networks[PREFILL], networks[DECODER]
        self._state: dict[str, Tensor] = {}
        self._length = 0

    def start(self, hidden: Tensor) -> None:
        self._state, self._length = {"encoder_hidden_states": hidden}, 0

    def logits(self, tokens: Tensor) -> Tensor:
        found = (self._decoder if self._length else self._prefill)(self._inputs(tokens))
        # These are the next call's inputs, so copy them: that call may overwrite the originals.
        self._state |= {
            name.replace(_PRESENT, _PAST, 1): each.clone()
            for name, each in found.items()
            if name.startswith(_PRESENT)
        }
        self._length += 1
        return found["logits"][:, -1]

    def keep(self, rows: Sequence[int]) -> None:
        self._state = {name: each[list(rows)] for name, each in self._state.items()}

    def examples(self, hidden: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        self.start(hidden)
        self.logits(tokens)
        return self._inputs(tokens)

    def _inputs(self, tokens: Tensor) -> dict[str, Tensor]:
        position = torch.full_like(tokens[:1], self._length)
        return {"input_ids": tokens[:, None], "cache_position": position, **self._state}
