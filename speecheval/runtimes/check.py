"""Hold what a GPU computes against PyTorch's fp32 output on the CPU."""

import numpy as np
import torch

from speecheval.console import log
from speecheval.errors import SpeechevalError
from speecheval.export.network import HasReferences, Network
from speecheval.export.reference import REFERENCE_BATCH_SIZE
from speecheval.runtimes.base import Runtime, Target

# The most that `Reference.error` may be. docs/gpu.md sets these beside what rounding causes.
TOLERANCES = {"fp32": 0.003, "tf32": 0.12, "fp16": 0.12, "bf16": 0.25}


def check_outputs(runtime: Runtime, network: Network, target: Target) -> list[float]:
    """Run once in each profile, and return the errors, or raise if one is beyond the tolerance.

    Nothing is checked on a CPU, where exports are checked as they are written, nor in an engine
    or a graph that somebody else made.
    """
    device, label = target.device, runtime.label
    tolerance = TOLERANCES.get(label.precision or "")
    if not (device.is_gpu and tolerance and isinstance(network, HasReferences)):
        return []
    name = network.inputs[0].name
    ranges = [profile[name] for profile in runtime.profiles or target.profiles[:1]]
    errors = []
    for number, reference in enumerate(network.references(ranges)):
        if reference is None:
            log.warning(
                "Profile %d is not checked against PyTorch, since the model's folder has no "
                "reference output that fits it. Export the model again, with this padding=.", number
            )  # fmt: skip
            continue
        bounds = ranges[number]
        batch_size = bounds.opt[0] if runtime.profiles else min(bounds.opt[0], REFERENCE_BATCH_SIZE)
        reference = reference.resized((max(batch_size, bounds.min[0]), *reference.shape[1:]))
        inputs = {key: device.upload(torch.from_numpy(a)) for key, a in reference.inputs.items()}
        output = runtime(inputs)[network.outputs[0].name]
        device.mark()
        error = reference.error(output.float().cpu().numpy())
        if not error <= tolerance:
            size = f"{error:.2%} of their spread" if np.isfinite(error) else "NaN or infinity"
            raise SpeechevalError(
                f"{label.runtime_version} on {device.name} computes this model wrongly in "
                f"{label.precision}: at the shape {list(reference.shape)} (profile {number}), its "
                f"outputs differ from PyTorch's by {size}, and {tolerance:.1%} is allowed. "
                "Try another precision, runtime, or version of the library."
            )
        errors.append(error)
    return errors
