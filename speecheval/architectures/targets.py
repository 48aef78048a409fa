"""Where and how each of a model's networks is to run."""

from dataclasses import replace
from typing import cast

from speecheval.architectures.base import ENCODER, Model
from speecheval.architectures.profiles import build_profiles
from speecheval.architectures.transducer.steps import StepLayout
from speecheval.architectures.whisper.steps import step_profile
from speecheval.batching.padding import Padding
from speecheval.export.precision import step_precision
from speecheval.runtimes.base import Precision, Target


def plan_targets(
    model: Model, target: Target, padding: Padding, batch_size: int, *, for_gpu: bool = False
) -> dict[str, Target]:
    """The encoder comes last, so that it is not in memory while the others are read."""
    targets, on_gpu = {}, for_gpu or target.device.is_gpu
    for name, network in model.networks.items():
        if name != ENCODER and (model.spec.search or model.decoder):
            precision = step_precision(network, target.precision, on_gpu=on_gpu)
            if model.decoder and model.decoder.rules:
                profile = step_profile(network, batch_size, model.decoder.rules.positions)
            else:
                profile = StepLayout.of(model.networks).profile(network, batch_size)
            targets[name] = replace(
                target,
                precision=cast(Precision | None, precision),
                profiles=[profile],
                step=name,
                # An utterance that has ended leaves Whisper's batch.
                shapes_vary=model.decoder is not None,
            )
    return targets | {ENCODER: replace(target, profiles=build_profiles(model, padding, batch_size))}
