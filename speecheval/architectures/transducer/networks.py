"""Describe a PyTorch transducer as three networks, with the tensor names that NeMo uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.spec import ENCODER, ModelSpec
from speecheval.architectures.transducer.steps import JOINT, PREDICTOR
from speecheval.export.network import Implementation, TorchNetwork
from speecheval.io.files import compute_digest
from speecheval.tensors import TensorSpec

# The export traces the first batch size, and is then checked on the others.
_EXAMPLE_BATCH_SIZES = (2, 1, 3)


@dataclass(frozen=True)
class TransducerSizes:
    """The joint's width, the predictor's number of LSTM layers, and the widths of its states."""

    joint: int
    layers: int
    hidden: int
    cell: int


def transducer_networks(
    digest: str,
    spec: ModelSpec,
    sizes: TransducerSizes,
    *,
    load: Callable[[str], nn.Module],
    implementation: Implementation = "tuned",
) -> dict[str, TorchNetwork]:
    """Describe the encoder, the predictor and the joint.

    `load` takes a network's name and returns its module. The encoder's module must end with the
    projection to the joint's width.
    """
    assert spec.search
    tokens = len(spec.vocabulary.tokens)

    def floats(name: str, *shape: int | str) -> TensorSpec:
        return TensorSpec(name, "float32", shape)

    def states(side: str) -> tuple[TensorSpec, TensorSpec]:
        return (
            floats(f"{side}_states_1", sizes.layers, "batch", sizes.hidden),
            floats(f"{side}_states_2", sizes.layers, "batch", sizes.cell),
        )

    def step(
        name: str, inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...]
    ) -> TorchNetwork:
        def examples() -> list[tuple[Tensor, ...]]:
            random = torch.Generator().manual_seed(0)
            return [
                tuple(_noise(each, size, tokens, random) for each in inputs)
                for size in _EXAMPLE_BATCH_SIZES
            ]

        return TorchNetwork(digest, inputs, outputs, load=partial(load, name), examples=examples)

    frame = floats("encoder_outputs", "batch", sizes.joint, 1)
    prediction = floats("decoder_outputs", "batch", sizes.joint, 1)
    encoded = (
        floats("outputs", "batch", sizes.joint, "output_frames"),
        TensorSpec("encoded_lengths", "int64", ("batch",)),
    )
    targets = TensorSpec("targets", "int32", ("batch", 1))
    logits = floats("outputs", "batch", 1, 1, tokens + len(spec.search.durations))
    encoder = ctc_network(digest, spec.front_end, tokens, partial(load, ENCODER))
    networks = {
        ENCODER: replace(encoder, outputs=encoded),
        PREDICTOR: step(PREDICTOR, (targets, *states("input")), (prediction, *states("output"))),
        JOINT: step(JOINT, (frame, prediction), (logits,)),
    }
    return {
        name: replace(
            network,
            digest=compute_digest([digest, name, implementation]),
            implementation=implementation,
        )
        for name, network in networks.items()
    }


def _noise(spec: TensorSpec, batch_size: int, tokens: int, random: torch.Generator) -> Tensor:
    shape = [size if isinstance(size, int) else batch_size for size in spec.shape]
    if spec.is_float:
        return torch.rand(shape, generator=random) * 2 - 1
    return torch.randint(tokens, shape, generator=random, dtype=torch.int32)
