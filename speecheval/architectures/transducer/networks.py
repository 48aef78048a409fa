"""The tensors of a transducer that we export, named as NeMo, and so onnx-asr, names them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from speecheval.architectures.base import ENCODER, ModelSpec
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.transducer.steps import JOINT, PREDICTOR
from speecheval.export.network import Implementation, TorchNetwork
from speecheval.io.files import compute_digest
from speecheval.tensors import TensorSpec

# One to trace, and two to check.
_EXAMPLE_BATCH_SIZES = (2, 1, 3)


@dataclass(frozen=True)
class Sizes:
    """The joint's width, and the predictor's layers with the widths of their two states."""

    joint: int
    layers: int
    hidden: int
    cell: int


def transducer_networks(
    digest: str,
    spec: ModelSpec,
    sizes: Sizes,
    load: Callable[[str], nn.Module],
    implementation: Implementation,
) -> dict[str, TorchNetwork]:
    """`load` gives a network's module by its name. The encoder's includes its projection."""
    assert spec.search
    tokens = len(spec.vocabulary.tokens)

    def floats(name: str, *shape: int | str) -> TensorSpec:
        return TensorSpec(name, "float32", shape)

    def states(side: str) -> list[TensorSpec]:
        widths = enumerate((sizes.hidden, sizes.cell), 1)
        return [floats(f"{side}_states_{n}", sizes.layers, "batch", width) for n, width in widths]

    def step(name: str, inputs: list[TensorSpec], outputs: list[TensorSpec]) -> TorchNetwork:
        def examples() -> list[tuple[Tensor, ...]]:
            random = torch.Generator().manual_seed(0)
            return [
                tuple(_noise(each, size, tokens, random) for each in inputs)
                for size in _EXAMPLE_BATCH_SIZES
            ]

        return TorchNetwork(digest, (*inputs,), (*outputs,), partial(load, name), examples)

    frame, prediction = (
        floats(f"{n}_outputs", "batch", sizes.joint, 1) for n in ("encoder", "decoder")
    )
    encoded = (
        floats("outputs", "batch", sizes.joint, "output_frames"),
        TensorSpec("encoded_lengths", "int64", ("batch",)),
    )
    targets = TensorSpec("targets", "int32", ("batch", 1))
    logits = floats("outputs", "batch", 1, 1, tokens + len(spec.search.durations))
    encoder = ctc_network(digest, spec.front_end, tokens, partial(load, ENCODER))
    networks = {
        ENCODER: replace(encoder, outputs=encoded),
        PREDICTOR: step(PREDICTOR, [targets, *states("input")], [prediction, *states("output")]),
        JOINT: step(JOINT, [frame, prediction], [logits]),
    }
    return {
        name: replace(
            each,
            digest=compute_digest([digest, name, implementation]),
            implementation=implementation,
        )
        for name, each in networks.items()
    }


def _noise(spec: TensorSpec, batch_size: int, tokens: int, random: torch.Generator) -> Tensor:
    shape = [size if isinstance(size, int) else batch_size for size in spec.shape]
    if spec.is_float:
        return torch.rand(shape, generator=random) * 2 - 1
    return torch.randint(tokens, shape, generator=random, dtype=torch.int32)
