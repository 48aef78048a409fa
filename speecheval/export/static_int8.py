"""Write calibrated int8 into an fp32 graph, as Q/DQ nodes around its matmuls.

Outliers are smoothed here (SmoothQuant, arXiv 2211.10438), and ONNX Runtime's quantiser then finds
the ranges and rounds. NNCF would do both, but it holds smoothed weights inside one protobuf, which
ends at 2 GB.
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

# A channel that the sample never reached must not be scaled up without bound.
_LEAST_SHARE = 1e-3


def write_static_int8(source: Graph, calibration: Calibration, form: Int8Form, path: Path) -> None:
    with (
        working("Calibrating int8; later runs take it from the cache"),
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
    ):
        smoothed = Path(scratch, "smoothed.onnx")
        names = _write_smoothed(source, calibration, smoothed)
        release_memory()
        _quantize(smoothed, names, calibration, form, rounded := Path(scratch, "rounded.onnx"))
        release_memory()
        model = ir.load(rounded)
        model.metadata_props[RECIPE_KEY] = form.label("calibrated")
        model.metadata_props[CALIBRATION_KEY] = calibration.digest
        save(model, path)


def _write_smoothed(source: Graph, calibration: Calibration, path: Path) -> list[str]:
    """Return the names of the matmuls to quantise."""
    peaks = _channel_peaks(source, calibration, path.with_name("observed.onnx"))
    model, recipe = ir.load(source.path), calibration.recipe
    by_input, names = defaultdict(list), []
    for matmul in choose_matmuls(source, model):
        by_input[matmul.source].append(matmul)
    for value, matmuls in by_input.items():
        factors = _factors(peaks[str(value.name)], matmuls, recipe.smoothing)
        splices = [Splice(matmul.node) for matmul in matmuls]
        scaled, frame_peaks = splices[0].apply("Mul", value, splices[0].constant(1 / factors)), None
        if recipe.levelled == "all" or (recipe.levelled == "unnormed" and not _follows_norm(value)):
            scaled, frame_peaks = level_frames(scaled, splices[0])
        scaled.type, scaled.shape = ir.TensorType(ir.DataType.FLOAT), value.shape
        for matmul, splice in zip(matmuls, splices, strict=True):
            weight = splice.constant(_scaled_rows(matmul.weight, factors))
            result = splice.apply("MatMul", scaled, weight)
            names.append(str(result.name))
            result = splice.apply("Mul", result, frame_peaks) if frame_peaks else result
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


def _factors(peaks: np.ndarray, matmuls: Sequence[Matmul], smoothing: float) -> np.ndarray:
    """Return what each input channel is divided by, and its weights multiplied by."""
    weights = np.max([np.abs(each.weight.numpy()).max(1) for each in matmuls], axis=0)
    peaks, weights = (
        np.maximum(each / (each.max() or 1), _LEAST_SHARE) for each in (peaks, weights)
    )
    return np.asarray(peaks**smoothing / weights ** (1 - smoothing), np.float32)


def _channel_peaks(source: Graph, calibration: Calibration, path: Path) -> Mapping[str, np.ndarray]:
    """Return the largest size that each channel of each matmul's input reaches, by its name."""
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
    source: Path, names: Sequence[str], calibration: Calibration, form: Int8Form, path: Path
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
                source, path, SimpleNamespace(get_next=lambda: next(inputs, None)),
                op_types_to_quantize=["MatMul"], nodes_to_quantize=names, per_channel=True,
                activation_type=QuantType.QInt8 if form.symmetric else QuantType.QUInt8,
                reduce_range=form.seven_bits, use_external_data_format=True, extra_options=options,
            )  # fmt: skip
    except (OSError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise SpeechevalError(f"ONNX Runtime's quantiser failed: {first_line(error)}") from error
