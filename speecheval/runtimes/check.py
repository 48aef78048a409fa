"""Check the outputs of a GPU, or of OpenVINO, against PyTorch's fp32 outputs on the CPU."""

from collections.abc import Mapping

import numpy as np
import torch

from speecheval.console import log
from speecheval.errors import SpeechevalError
from speecheval.export.graph import cpu_session
from speecheval.export.network import HasReferences, Network, TorchNetwork
from speecheval.export.reference import REFERENCE_BATCH_SIZE, as_arrays, with_frames_first
from speecheval.runtimes.base import Runtime, Target

# The largest `Reference.error` allowed. docs/gpu.md compares these with the error from rounding.
TOLERANCES = {"fp32": 0.003, "tf32": 0.12, "fp16": 0.12, "bf16": 0.25}


def check_outputs(runtime: Runtime, network: Network, target: Target) -> list[float]:
    """Return how far the runtime's outputs are from PyTorch's, and raise if they are too far.

    Return one error value for each profile (range of input shapes). Two cases are not checked:
    - ONNX Runtime on a CPU, because the export has already checked the graph that way.
    - Engines and graphs that speecheval did not export, because they have no PyTorch outputs.
    """
    compiles = target.device.is_gpu or getattr(runtime, "compiles", False)
    is_checked = compiles and runtime.label.precision in TOLERANCES
    if not (is_checked and isinstance(network, HasReferences)):
        return []
    if target.step:
        return [_check_step(runtime, network, target)]
    signal, main_output = network.inputs[0], network.outputs[0]
    ranges = [profile[signal.name] for profile in runtime.profiles or target.profiles[:1]]
    errors = []
    for number, reference in enumerate(network.references(ranges)):
        if reference is None:
            log.warning(
                "Profile %d is not checked against PyTorch, since the model's folder has no "
                "reference output that fits it. Export the model again with this run's padding.",
                number,
            )
            continue
        bounds = ranges[number]
        batch_size = bounds.opt[0] if runtime.profiles else min(bounds.opt[0], REFERENCE_BATCH_SIZE)
        reference = reference.resized((max(batch_size, bounds.min[0]), *reference.shape[1:]))
        outputs = _run(runtime, reference.inputs, target)
        error = reference.error(with_frames_first(outputs[main_output.name], main_output))
        if not all(np.array_equal(outputs[name], each) for name, each in reference.counts.items()):
            error = max(error, 1.0)
        where = f"at the shape {list(reference.shape)} (profile {number})"
        _require_close(error, runtime, target, where=where)
        errors.append(error)
    return errors


def _check_step(runtime: Runtime, network: Network, target: Target) -> float:
    """Check a network that runs at each decoding step, such as `joint`, on random inputs.

    Return the largest relative RMS error of any output tensor. The network is small, so its
    reference outputs are computed on the CPU now, instead of being stored in advance.
    """
    random, ranges = np.random.default_rng(0), (runtime.profiles or target.profiles)[0]
    inputs = {}
    for spec in network.inputs:
        low, high = (-1, 1) if spec.is_float else (0, 2)
        inputs[spec.name] = random.uniform(low, high, ranges[spec.name].opt).astype(spec.dtype)
    if isinstance(network, TorchNetwork) and target.device.is_gpu:
        expected = as_arrays(network.module()(*map(torch.from_numpy, inputs.values())))
    else:
        expected = cpu_session(network.graph().path).run(None, inputs)
    found = _run(runtime, inputs, target)
    errors = [
        np.sqrt(np.mean((found[spec.name] - values) ** 2)) / max(values.std(), 1e-6)
        for spec, values in zip(network.outputs, expected, strict=True)
    ]
    error = float(np.max(errors))
    _require_close(error, runtime, target, where=f"in the {target.step}")
    return error


def _run(
    runtime: Runtime, inputs: Mapping[str, np.ndarray], target: Target
) -> dict[str, np.ndarray]:
    outputs = runtime({key: target.device.upload(torch.from_numpy(a)) for key, a in inputs.items()})
    target.device.mark()
    return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}


def _require_close(error: float, runtime: Runtime, target: Target, *, where: str) -> None:
    label = runtime.label
    tolerance = TOLERANCES[str(label.precision)]
    if error <= tolerance:
        return
    size = f"{error:.2%} of their standard deviation" if np.isfinite(error) else "NaN or infinity"
    raise SpeechevalError(
        f"{label.runtime_version} on {target.device.name} computes this model wrongly in "
        f"{label.precision}: {where}, its outputs differ from PyTorch's by {size}, and "
        f"{tolerance:.1%} is allowed. Try another precision, runtime, or version of the library."
    )
