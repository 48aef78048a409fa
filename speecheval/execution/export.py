"""Write a model as a self-describing ONNX folder, or as a TensorRT engine."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.spec import ENCODER
from speecheval.config.components import Components
from speecheval.config.objects import checked
from speecheval.config.spec import JobSpec
from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.export.network import HasReferences
from speecheval.export.precision import network_in_precision
from speecheval.io.files import new_folder
from speecheval.loaders.onnx.folder import copy_graph, describe_in, graph_path, save_references
from speecheval.loaders.onnx.fused_step import add_fused_step
from speecheval.measure.machine import cpu_kind
from speecheval.runtimes.abilities import BuildsAhead, BuildsEngines, HasNativeFormat
from speecheval.runtimes.base import Target
from speecheval.runtimes.check import TOLERANCES
from speecheval.runtimes.devices import Device
from speecheval.runtimes.tensorrt.build import description_path


@dataclass(frozen=True)
class ExportOptions:
    """The config keys that only the `export` command has."""

    to: str = ""
    as_timed: bool = False


def export_model(job: JobSpec) -> Path:
    """Export the model to the folder that `to=` names, and return that path as the user gave it.

    A failed export leaves no partial files in the folder.
    """
    options = checked(ExportOptions, job.extra)
    if not options.to:
        raise RequestError("export needs a folder to write. Set to=DIR.")
    folder = Path(options.to).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RequestError(f"to={options.to} is not empty. Give a new or an empty folder.")
    if job.runtime.name not in ("onnx", "openvino", "trt") or job.runtime.get("engine"):
        raise RequestError(
            "export takes runtime=onnx or openvino, or runtime=trt with no runtime.engine."
        )
    parts = Components(job)
    try:
        with _filling(folder) as draft:
            if isinstance(parts.backend, BuildsEngines):
                _write_engine(parts, parts.backend, draft)
            else:
                _write_graph(parts, draft, as_timed=options.as_timed)
    except OSError as error:
        raise RequestError(f"Cannot write {folder}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise SpeechevalError(
            f"No memory is left ({first_line(error)[:120]}). "
            "Lower batch_size or padding.max_seconds, or use a smaller precision."
        ) from error
    return Path(options.to)


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose content moves to `folder` if the block succeeds.

    If `folder` exists, the files are moved into it. The folder itself is never replaced, because it
    may be a mount point or a shell's working directory.
    """
    if not folder.exists():
        with new_folder(folder) as draft:
            yield draft
        return
    finished = folder / ".export"
    with new_folder(finished) as draft:
        yield draft
    for entry in finished.iterdir():
        entry.rename(folder / entry.name)
    finished.rmdir()


def _model_to_export(parts: Components[JobSpec]) -> NetworkModel:
    model = parts.network_model("export")
    model.require_exportable()
    return model


def _write_graph(parts: Components[JobSpec], folder: Path, *, as_timed: bool) -> None:
    precision = parts.job.precision
    if precision == "tf32":
        raise RequestError("TF32 is a way to run an fp32 graph. Export with precision=fp32.")
    native = parts.backend if isinstance(parts.backend, HasNativeFormat) else None
    if precision == "bf16" and native:
        raise RequestError(
            "Under OpenVINO, bf16 is a way to run an fp32 graph. Export with precision=fp32."
        )
    if precision == "bf16":
        raise RequestError(
            "ONNX has no bf16 convolution at the opset that TensorRT reads, so the file would "
            "not be valid. Use runtime=trt, or precision=fp16."
        )
    if parts.job.batch_size != 1 or parts.padding.name != "longest":
        log.warning(
            "batch_size and padding do not change an ONNX graph, and are not stored with it. "
            "Set them when you evaluate the graph."
        )
    target = parts.target() if as_timed or native else Target(Device(), precision)
    model, cpu, portable = _model_to_export(parts), None, {}
    for name, network_target in model.targets(target, parts.padding, 1).items():
        network = model.networks[name]
        graph_precision = network_target.precision or network.graph().precision
        graph = network_in_precision(network, graph_precision, on_gpu=False, qdq=bool(native))
        portable[name] = graph
        if native:
            native.save_native(
                native.build(network, network_target), graph_path(folder, model, name)
            )
        elif as_timed:
            assert isinstance(parts.backend, BuildsAhead)
            graph, _ = parts.backend.build(network, network_target)
            if graph.path != portable[name].path:
                cpu = cpu_kind()
        copy_graph(graph, graph_path(folder, model, name))
    encoder = portable.pop(ENCODER)
    if cpu:
        log.info("This graph is only for this kind of CPU. Load it with runtime.optimization=none.")
    elif encoder.precision in TOLERANCES and isinstance(model.encoder, HasReferences):
        # Without the PyTorch weights, a GPU's output can still be checked against these outputs.
        ranges = [each[encoder.inputs[0].name] for each in model.profiles(parts.padding, 1)]
        found = filter(None, model.encoder.references(ranges))
        references = (replace(each, paddable=model.padding_exact) for each in found)
        save_references(graph_path(folder, model, ENCODER), references)
    add_fused_step(folder, model, portable)
    describe_in(folder, model, cpu)


def _write_engine(parts: Components[JobSpec], backend: BuildsEngines, folder: Path) -> None:
    job = parts.job
    target = Target(backend.select_build_device(job.device, job.precision), job.precision)
    model = _model_to_export(parts)
    targets = model.targets(target, parts.padding, job.batch_size, for_gpu=True)
    for name, network_target in targets.items():
        with target.device.activate():
            engine = backend.build(model.networks[name], network_target)
        step = network_target.step
        copy = folder / (f"{step}.engine" if step else engine.name)
        shutil.copyfile(engine, copy)
        shutil.copyfile(description_path(engine), description_path(copy))
    describe_in(folder, model)
