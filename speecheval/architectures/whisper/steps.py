"""An attention decoder's networks, and their keys and values during a search."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from speecheval.architectures.transducer.steps import Loaded, Tensors
from speecheval.tensors import Profile, ShapeRange

# Ours are the first two. optimum's are the last two.
CROSS_ATTENTION, DECODER, PREFILL = "cross_attention", "decoder", "prefill"
_PRESENT, _PAST = "present", "past_key_values"


def step_profile(network: Tensors, batch_size: int, positions: int) -> Profile:
    """A free size is the batch's on the first axis, and elsewhere a count of tokens."""

    def shape(sizes: Sequence[int | str], rows: int, tokens: int) -> tuple[int, ...]:
        return tuple(
            size if isinstance(size, int) else tokens if axis else rows
            for axis, size in enumerate(sizes)
        )

    corners = (1, 1), (batch_size, 1), (batch_size, positions)
    return {
        s.name: ShapeRange(*(shape(s.shape, *each) for each in corners)) for s in network.inputs
    }


class FixedCache:
    """Our networks. `buffers` are the decoder's own inputs, where it would copy any others."""

    def __init__(self, networks: Mapping[str, Loaded], buffers: Mapping[str, Tensor]) -> None:
        self._cross, self._decoder = networks[CROSS_ATTENTION], networks[DECODER]
        self._tokens, self._position, *caches = self._decoder.inputs
        audio = {spec.name for spec in self._cross.outputs}
        self._own = [spec for spec in caches if spec.name not in audio]
        self._buffers, self._length = dict(buffers), 0
        self._caches: dict[str, Tensor] = {}

    def start(self, hidden: Tensor) -> None:
        found, rows = self._cross({self._cross.inputs[0].name: hidden}), len(hidden)
        self._caches = {
            name: self._buffers[name][:rows].copy_(each) if name in self._buffers else each
            for name, each in found.items()
        }
        like = next(iter(self._caches.values()))
        for spec in self._own:
            if len(self._buffers.get(spec.name, ())) < rows:
                self._buffers[spec.name] = like.new_zeros((rows, *map(int, spec.shape[1:])))
            self._caches[spec.name] = self._buffers[spec.name][:rows]
        self._length = 0

    def logits(self, tokens: Tensor) -> Tensor:
        found = self._decoder(self._inputs(tokens))
        logits, *new = (found[spec.name] for spec in self._decoder.outputs)
        for spec, each in zip(self._own, new, strict=True):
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
        """Return inputs for one call of each network."""
        self.start(hidden)
        return {self._cross.inputs[0].name: hidden, **self._inputs(tokens)}

    def _inputs(self, tokens: Tensor) -> dict[str, Tensor]:
        position = torch.full_like(tokens, self._length)
        return {self._tokens.name: tokens, self._position.name: position, **self._caches}


class GrowingCache:
    """optimum's networks: one for the first token, and one that returns a longer cache."""

    def __init__(self, networks: Mapping[str, Loaded]) -> None:
        self._prefill, self._decoder = networks[PREFILL], networks[DECODER]
        self._state: dict[str, Tensor] = {}
        self._length = 0

    def start(self, hidden: Tensor) -> None:
        self._state, self._length = {"encoder_hidden_states": hidden}, 0

    def logits(self, tokens: Tensor) -> Tensor:
        found = (self._decoder if self._length else self._prefill)(self._inputs(tokens))
        # A runtime may write its next outputs over these, which are then its inputs.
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
