"""Write a model as a self-describing ONNX folder, or as a TensorRT engine."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.architectures.base import ENCODER, Model
from speecheval.architectures.profiles import build_profiles
from speecheval.architectures.targets import plan_targets
from speecheval.architectures.transducer.fused_step import has_nemos_names, write_fused
from speecheval.architectures.transducer.steps import FUSED
from speecheval.config.components import Components
from speecheval.config.compose import Config
from speecheval.config.objects import checked
from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.export.network import HasReferences
from speecheval.export.precision import network_in_precision
from speecheval.io.files import new_folder
from speecheval.loaders.onnx.folder import copy_graph, describe_in, graph_path, save_references
from speecheval.measure.machine import cpu_kind
from speecheval.runtimes.abilities import BuildsAhead, BuildsEngines, HasNativeFormat
from speecheval.runtimes.base import Target
from speecheval.runtimes.check import TOLERANCES
from speecheval.runtimes.devices import Device
from speecheval.runtimes.tensorrt.build import description_path


@dataclass(frozen=True)
class _Request:
    as_timed: bool = False


def export_model(config: Config, overrides: Sequence[str]) -> Path:
    """Fill the folder that `to=` names, whole or not at all, and return it."""
    if config["to"] in (None, ""):
        raise RequestError("export needs a folder to write. Set to=DIR.")
    folder = Path(str(config["to"])).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RequestError(f"to={config['to']} is not empty. Give a new or an empty folder.")
    if config["runtime"]["name"] not in ("onnx", "openvino", "trt") or config["runtime"].get(
        "engine"
    ):
        raise RequestError(
            "export takes runtime=onnx or openvino, or runtime=trt with no runtime.engine."
        )
    parts, as_timed = Components.of(config, overrides), checked(_Request, config).as_timed
    try:
        with _filling(folder) as draft:
            if isinstance(parts.backend, BuildsEngines):
                _write_engine(parts, parts.backend, draft)
            else:
                _write_graph(parts, draft, as_timed=as_timed)
    except OSError as error:
        raise RequestError(f"Cannot write {folder}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise SpeechevalError(
            f"No memory is left ({first_line(error)[:120]}). "
            "Lower batch_size or padding.max_seconds, or use a smaller precision."
        ) from error
    return folder


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yield a draft. A folder that exists is kept, as a mount or a shell may be using it."""
    if not folder.exists():
        with new_folder(folder) as draft:
            yield draft
        return
    with new_folder(finished := folder / ".export") as draft:
        yield draft
    for entry in finished.iterdir():
        entry.rename(folder / entry.name)
    finished.rmdir()


def _model_to_export(parts: Components) -> Model:
    model = parts.network_model("export")
    if model.decoder:
        model.decoder.refuse_fallback()
    return model


def _write_graph(parts: Components, folder: Path, *, as_timed: bool) -> None:
    precision = parts.placement.precision
    if precision == "tf32":
        raise RequestError("TF32 is a way to run an fp32 graph. Export that, with precision=fp32.")
    native = parts.backend if isinstance(parts.backend, HasNativeFormat) else None
    if precision == "bf16" and native:
        raise RequestError("Under OpenVINO, bf16 is a way to run an fp32 graph. Export that.")
    if precision == "bf16":
        raise RequestError(
            "ONNX has no bf16 convolution at the opset that TensorRT reads, so the file would "
            "not be valid. Use runtime=trt, or precision=fp16."
        )
    target = parts.target() if as_timed or native else Target(Device(), precision)
    model, cpu, portable = _model_to_export(parts), None, {}
    for name, own in plan_targets(model, target, parts.padding, 1).items():
        network = model.networks[name]
        held = own.precision or network.graph().precision
        graph = portable[name] = network_in_precision(network, held, on_gpu=False, qdq=bool(native))
        if native:
            native.save_native(native.build(network, own), graph_path(folder, model, name))
        elif as_timed:
            assert isinstance(parts.backend, BuildsAhead)
            graph, _ = parts.backend.build(network, own)
            cpu = cpu if graph.path == portable[name].path else cpu_kind()
        copy_graph(graph, graph_path(folder, model, name))
    encoder = portable.pop(ENCODER)
    if cpu:
        log.info("This graph suits this kind of CPU alone. Load it with runtime.optimization=none.")
    elif encoder.precision in TOLERANCES and isinstance(model.encoder, HasReferences):
        # A GPU's output is held against these, where the PyTorch weights are not at hand.
        ranges = [each[encoder.inputs[0].name] for each in build_profiles(model, parts.padding, 1)]
        found = filter(None, model.encoder.references(ranges))
        references = (replace(each, paddable=model.padding_exact) for each in found)
        save_references(graph_path(folder, model, ENCODER), references)
    if has_nemos_names(portable):
        write_fused(portable, graph_path(folder, model, FUSED))
    describe_in(folder, model, cpu)


def _write_engine(parts: Components, backend: BuildsEngines, folder: Path) -> None:
    asked = parts.placement
    target = Target(backend.select_build_device(asked.device, asked.precision), asked.precision)
    model = _model_to_export(parts)
    targets = plan_targets(model, target, parts.padding, asked.batch_size, for_gpu=True)
    for name, own in targets.items():
        with target.device.activate():
            engine = backend.build(model.networks[name], own)
        copy = folder / (f"{own.step}.engine" if own.step else engine.name)
        shutil.copyfile(engine, copy)
        shutil.copyfile(description_path(engine), description_path(copy))
    describe_in(folder, model)
