"""Describe a PyTorch CTC module as a network, with the tensor names that other tools expect."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from speecheval.export.network import TorchNetwork
from speecheval.features.config import FrontEndConfig
from speecheval.features.front_end import FrontEnd, valid_frames
from speecheval.io.files import packaged
from speecheval.tensors import TensorSpec

# Batch size and seconds of each example input. The export traces the first, and is then checked
# on the others: one short utterance, and a batch of unequal lengths.
_EXAMPLES = ((2, 1.0), (1, 0.37), (3, 2.5))


def ctc_network(
    digest: str,
    front_end: FrontEndConfig,
    tokens: int,
    load: Callable[[], nn.Module],
    *,
    takes_lengths: bool = True,
    rows: int | None = None,
    frames: int | None = None,
) -> TorchNetwork:
    """Describe a PyTorch CTC module so that a runtime can run or export it.

    `load` returns the module, which maps (signal, length) to `[batch, frames, tokens]` scores. The
    tensors are named as in NeMo if the input is mel features, and as in optimum if it is a
    waveform. Set `rows` if the module's batch size is fixed, and `frames` if its input length is
    fixed.
    """
    batch = rows or "batch"
    if front_end.width:
        signal = TensorSpec("audio_signal", "float32", (batch, front_end.width, frames or "frames"))
        output_name = "logprobs"
    else:
        signal = TensorSpec("input_values", "float32", (batch, frames or "samples"))
        output_name = "logits"
    inputs = (signal, TensorSpec("length", "int64", (batch,))) if takes_lengths else (signal,)

    def examples() -> list[tuple[Tensor, ...]]:
        shapes = [(rows or n, frames or frames_in(front_end, seconds)) for n, seconds in _EXAMPLES]
        return [noise(front_end, *shape)[: len(inputs)] for shape in shapes]

    return TorchNetwork(
        digest=digest,
        inputs=inputs,
        outputs=(TensorSpec(output_name, "float32", (batch, "output_frames", tokens)),),
        load=load,
        examples=examples,
        speech=partial(speech, front_end),
    )


def frames_in(front_end: FrontEndConfig, seconds: float) -> int:
    return front_end.rule(round(seconds * front_end.sample_rate))


def speech(front_end: FrontEndConfig, batch_size: int, frames: int) -> Tensor:
    """Return a batch of test features, computed from two spoken sentences played on a loop.

    Each item starts at a different point in the loop. Real speech is used because noise checks a
    network poorly: wav2vec2 outputs only blanks for any noise, and Parakeet magnifies rounding
    errors on noise.
    """
    audio = np.load(packaged("data") / "speech.npy") / np.float32(2**15)
    samples = front_end.rule.longest(frames)
    rows = [
        np.resize(np.roll(audio, -len(audio) * (3 * row + 1) // 7), samples)
        for row in range(batch_size)
    ]
    lengths = torch.full((batch_size,), samples)
    return FrontEnd(front_end)(torch.from_numpy(np.stack(rows)), lengths)[0].contiguous()


def noise(front_end: FrontEndConfig, batch_size: int, frames: int) -> tuple[Tensor, Tensor]:
    """Return a batch of seeded random features and their lengths, which decrease item by item."""
    lengths = torch.tensor([frames - row * frames // (2 * batch_size) for row in range(batch_size)])
    shape = (batch_size, front_end.width or 1, frames)
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = values * valid_frames(lengths, frames)[:, None]
    return (values if front_end.width else values[:, 0]), lengths
