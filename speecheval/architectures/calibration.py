"""Give a model's encoder the inputs that static int8 is calibrated on."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np
import torch

from speecheval.architectures.base import ENCODER, Model
from speecheval.architectures.input_layout import InputLayout
from speecheval.errors import RequestError
from speecheval.export.calibration import Calibration
from speecheval.export.network import OnnxNetwork, TorchNetwork
from speecheval.features.front_end import FrontEnd
from speecheval.io.files import compute_digest


def with_calibration(model: Model, digest: str, waveforms: Sequence[np.ndarray]) -> Model:
    """Each waveform goes in alone, so that no padding is taken for speech."""
    encoder, front_end = model.encoder, model.spec.front_end
    if not isinstance(encoder, TorchNetwork | OnnxNetwork):
        raise RequestError(f"calibration= cannot be applied to a {type(encoder).__name__}.")
    if isinstance(encoder, OnnxNetwork) and encoder.source.quantization:
        raise RequestError(f"{model.path} is already quantised. Leave out calibration=.")
    layout = InputLayout.of(encoder.inputs, front_end, model.spec.layout)
    (bounds,) = layout.bounds(())

    def inputs() -> Iterator[dict[str, np.ndarray]]:
        compute = FrontEnd(front_end)
        for waveform in waveforms:
            samples = waveform[: front_end.rule.longest(bounds.max_frames)]
            if model.decoder:  # Whisper pads the waveform.
                samples = np.pad(
                    samples, (0, front_end.rule.shortest(bounds.max_frames) - len(samples))
                )
            features, lengths = compute(torch.tensor(samples)[None], torch.tensor([len(samples)]))
            frames = max(features.shape[-1], bounds.min_frames)
            tensors = layout.tensors(features, lengths, bounds.min_batch, frames)
            yield {name: tensor.numpy() for name, tensor in tensors.items()}

    calibration = Calibration(digest, compute_digest([digest, asdict(front_end)]), inputs)
    networks = {**model.networks, ENCODER: replace(encoder, calibration=calibration)}
    return replace(model, networks=networks)
