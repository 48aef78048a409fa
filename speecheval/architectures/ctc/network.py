"""The tensors of a CTC network that we export, named as other tools expect them."""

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

# Batch size and seconds: one to trace, then a lone short utterance and a ragged batch to check.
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
    """Describe a module from (signal, length) to `[batch, frames, tokens]`.

    A mel model follows NeMo's convention, and a waveform model optimum's with lengths added.
    `rows`, the batch size, and `frames` are given where the module takes that size alone.
    """
    batch = rows or "batch"
    if front_end.width:
        signal = TensorSpec("audio_signal", "float32", (batch, front_end.width, frames or "frames"))
    else:
        signal = TensorSpec("input_values", "float32", (batch, frames or "samples"))
    name = "logprobs" if front_end.width else "logits"
    output = TensorSpec(name, "float32", (batch, "output_frames", tokens))
    inputs = (signal, TensorSpec("length", "int64", (batch,)))[: 1 + takes_lengths]

    def examples() -> list[tuple[Tensor, ...]]:
        shapes = [(rows or n, frames or frames_in(front_end, seconds)) for n, seconds in _EXAMPLES]
        return [noise(front_end, *shape)[: len(inputs)] for shape in shapes]

    return TorchNetwork(digest, inputs, (output,), load, examples, partial(speech, front_end))


def frames_in(front_end: FrontEndConfig, seconds: float) -> int:
    return front_end.rule(round(seconds * front_end.sample_rate))


def speech(front_end: FrontEndConfig, batch_size: int, frames: int) -> Tensor:
    """Return the features of two sentences, repeated, with each row starting elsewhere.

    Noise would not do to check a network: wav2vec2 gives blanks whatever the noise, and Parakeet
    magnifies rounding on it.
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
    """Return seeded features and their lengths: the first row full, the others ever shorter."""
    lengths = torch.tensor([frames - row * frames // (2 * batch_size) for row in range(batch_size)])
    shape = (batch_size, front_end.width or 1, frames)
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = values * valid_frames(lengths, frames)[:, None]
    return (values if front_end.width else values[:, 0]), lengths
