"""Convert an fp32 graph to calibrated int8, with Q/DQ nodes around its matmuls.

This module smooths the outliers (SmoothQuant, arXiv 2211.10438). ONNX Runtime's quantiser then
finds the ranges and rounds the weights. NNCF could do both, but it keeps the smoothed weights
inside one protobuf, which is limited to 2 GB.
"""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir

from speecheval.console import quiet_libraries, working
from speecheval.errors import SpeechevalError, first_line
from speecheval.export.calibration import Calibration
from speecheval.export.graph import CALIBRATION_KEY, RECIPE_KEY, Graph, cpu_session
from speecheval.export.int8 import Int8Form, choose_matmuls, level_frames
from speecheval.export.rewrite import Matmul, Splice, save
from speecheval.measure.memory import release_memory

# SmoothQuant's alpha: the share of a channel's range that moves from activations to weights.
SMOOTHING = 0.3
# Limits the scaling of a channel that stayed near zero on the calibration audio.
_LEAST_SHARE = 1e-3


def write_static_int8(
    source: Graph, path: Path, *, calibration: Calibration, form: Int8Form
) -> None:
    with (
        working("Calibrating int8; later runs take it from the cache"),
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
    ):
        smoothed, rounded = Path(scratch, "smoothed.onnx"), Path(scratch, "rounded.onnx")
        names = _write_smoothed(source, calibration, smoothed)
        release_memory()
        _quantize(smoothed, rounded, names=names, calibration=calibration, form=form)
        release_memory()
        model = ir.load(rounded)
        model.metadata_props[RECIPE_KEY] = form.label("calibrated")
        model.metadata_props[CALIBRATION_KEY] = calibration.digest
        save(model, path)


def _write_smoothed(source: Graph, calibration: Calibration, path: Path) -> list[str]:
    """Write the graph with SmoothQuant applied, and return the names of the matmuls to quantise."""
    peaks = _channel_peaks(source, calibration, path.with_name("observed.onnx"))
    model = ir.load(source.path)
    by_input, names = defaultdict(list), []
    for matmul in choose_matmuls(source, model):
        by_input[matmul.source].append(matmul)
    for value, matmuls in by_input.items():
        factors = _factors(peaks[str(value.name)], matmuls)
        splices = [Splice(matmul.node) for matmul in matmuls]
        scaled = splices[0].apply("Mul", value, splices[0].constant(1 / factors))
        frame_peaks = None
        if not _follows_norm(value):  # After a layer norm, all frames already have a similar level.
            scaled, frame_peaks = level_frames(scaled, splices[0])
        scaled.type, scaled.shape = ir.TensorType(ir.DataType.FLOAT), value.shape
        for matmul, splice in zip(matmuls, splices, strict=True):
            weight = splice.constant(_scaled_rows(matmul.weight, factors))
            result = splice.apply("MatMul", scaled, weight)
            names.append(str(result.name))
            if frame_peaks:
                result = splice.apply("Mul", result, frame_peaks)
            splice.finish(matmul.node.outputs[0], result)
    save(model, path)
    return names


def _follows_norm(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "LayerNormalization"


def _scaled_rows(weight: ir.TensorProtocol, factors: np.ndarray) -> ir.LazyTensor:
    return ir.LazyTensor(
        lambda: ir.tensor(weight.numpy() * factors[:, None]),
        ir.DataType.FLOAT,
        ir.Shape(weight.shape.numpy()),
    )


def _factors(peaks: np.ndarray, matmuls: Sequence[Matmul]) -> np.ndarray:
    """Return SmoothQuant's factor for each input channel of the matmuls.

    The activations are divided by the factor, and the weights are multiplied by it.
    """
    weights = np.max([np.abs(each.weight.numpy()).max(1) for each in matmuls], axis=0)
    peaks, weights = (
        np.maximum(each / (each.max() or 1), _LEAST_SHARE) for each in (peaks, weights)
    )
    return np.asarray(peaks**SMOOTHING / weights ** (1 - SMOOTHING), np.float32)


def _channel_peaks(source: Graph, calibration: Calibration, path: Path) -> Mapping[str, np.ndarray]:
    """Run the calibration audio, and return the largest magnitude in each activation channel.

    The result has one array for each tensor that feeds a matmul, keyed by the tensor's name.
    """
    model = ir.load(source.path)
    matmuls = {str(each.source.name): each for each in choose_matmuls(source, model)}
    model.graph.outputs.clear()
    for matmul in matmuls.values():
        splice, channels = Splice(matmul.node), matmul.weight.shape.numpy()[0]
        frames = splice.apply("Reshape", matmul.source, splice.integers(-1, channels))
        peaks = splice.reduce("ReduceMax", splice.apply("Abs", frames), 0)
        peaks.type = ir.TensorType(ir.DataType.FLOAT)
        model.graph.outputs.append(peaks)
    save(model, path)
    session = cpu_session(path)
    found = zip(*(session.run(None, inputs) for inputs in calibration.inputs()), strict=True)
    largest = {name: np.max(each, axis=(0, 1)) for name, each in zip(matmuls, found, strict=True)}
    if not all(np.isfinite(each).all() for each in largest.values()):
        raise SpeechevalError("The network gives NaN or infinite values on the calibration audio.")
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
    return largest


def _quantize(
    source: Path, path: Path, *, names: Sequence[str], calibration: Calibration, form: Int8Form
) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = calibration.inputs()
    options = {
        "ActivationSymmetric": form.symmetric,
        "OpTypesToExcludeOutputQuantization": ["MatMul"],
    }
    try:
        with quiet_libraries():
            quantize_static(
                source,
                path,
                SimpleNamespace(get_next=lambda: next(inputs, None)),
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=names,
                per_channel=True,
                activation_type=QuantType.QInt8 if form.symmetric else QuantType.QUInt8,
                reduce_range=form.seven_bits,
                use_external_data_format=True,
                extra_options=options,
            )
    except (OSError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise SpeechevalError(f"ONNX Runtime's quantiser failed: {first_line(error)}") from error
