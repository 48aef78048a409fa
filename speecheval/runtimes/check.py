"""Hold what a GPU, or OpenVINO, computes against PyTorch's fp32 output on the CPU."""

from collections.abc import Mapping

import numpy as np
import torch

from speecheval.console import log
from speecheval.errors import SpeechevalError
from speecheval.export.graph import cpu_session
from speecheval.export.network import HasReferences, Network, TorchNetwork
from speecheval.export.reference import REFERENCE_BATCH_SIZE, as_arrays, with_frames_first
from speecheval.runtimes.base import Runtime, Target

# The most that `Reference.error` may be. docs/gpu.md sets these beside what rounding causes.
TOLERANCES = {"fp32": 0.003, "tf32": 0.12, "fp16": 0.12, "bf16": 0.25}


def check_outputs(runtime: Runtime, network: Network, target: Target) -> list[float]:
    """Run once in each profile, and return the errors, or raise if one is beyond the tolerance.

    On a CPU, ONNX Runtime has checked each export as it was written, so only a runtime that
    `compiles` it anew is checked. Nor is an engine or a graph that somebody else made.
    """
    compiles = target.device.is_gpu or getattr(runtime, "compiles", False)
    is_checked = compiles and runtime.label.precision in TOLERANCES
    if not (is_checked and isinstance(network, HasReferences)):
        return []
    if target.step:
        return [_check_step(runtime, network, target)]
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
        outputs, first = _run(runtime, reference.inputs, target), network.outputs[0]
        error = reference.error(with_frames_first(outputs[first.name], first))
        if not all(np.array_equal(outputs[key], own) for key, own in reference.counts.items()):
            error = max(error, 1.0)
        where = f"at the shape {list(reference.shape)} (profile {number})"
        errors.append(_require_close(error, runtime, target, where))
    return errors


def _check_step(runtime: Runtime, network: Network, target: Target) -> float:
    """Check every output of a decoder's network, which is small enough to run on the CPU now."""
    random, ranges = np.random.default_rng(0), (runtime.profiles or target.profiles)[0]
    inputs = {
        spec.name: random.uniform(
            *(-1, 1) if spec.is_float else (0, 2), ranges[spec.name].opt
        ).astype(spec.dtype)
        for spec in network.inputs
    }
    if isinstance(network, TorchNetwork) and target.device.is_gpu:
        wanted = as_arrays(network.module()(*map(torch.from_numpy, inputs.values())))
    else:
        wanted = cpu_session(network.graph().path).run(None, inputs)
    found = _run(runtime, inputs, target)
    errors = [
        np.sqrt(np.mean((found[spec.name] - own) ** 2)) / max(own.std(), 1e-6)
        for spec, own in zip(network.outputs, wanted, strict=True)
    ]
    return _require_close(float(np.max(errors)), runtime, target, f"in the {target.step}")


def _run(
    runtime: Runtime, inputs: Mapping[str, np.ndarray], target: Target
) -> dict[str, np.ndarray]:
    outputs = runtime({key: target.device.upload(torch.from_numpy(a)) for key, a in inputs.items()})
    target.device.mark()
    return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}


def _require_close(error: float, runtime: Runtime, target: Target, where: str) -> float:
    label = runtime.label
    if not error <= (tolerance := TOLERANCES[str(label.precision)]):
        size = f"{error:.2%} of their spread" if np.isfinite(error) else "NaN or infinity"
        raise SpeechevalError(
            f"{label.runtime_version} on {target.device.name} computes this model wrongly in "
            f"{label.precision}: {where}, its outputs differ from PyTorch's by {size}, and "
            f"{tolerance:.1%} is allowed. Try another precision, runtime, or version of the "
            "library."
        )
    return error
