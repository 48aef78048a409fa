"""Write a model as a self-describing ONNX folder, or as a TensorRT engine."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.config.components import Components
from speecheval.config.compose import Config
from speecheval.config.objects import checked
from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.export.network import HasReferences
from speecheval.export.precision import in_precision
from speecheval.io.files import new_folder
from speecheval.measure.machine import cpu_kind
from speecheval.models.folder import copy_graph, describe_in, save_references
from speecheval.models.profiles import build_profiles
from speecheval.runtimes.abilities import BuildsAhead, BuildsEngines
from speecheval.runtimes.base import Target
from speecheval.runtimes.check import TOLERANCES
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
    if config["runtime"]["name"] not in ("onnx", "trt") or config["runtime"].get("engine"):
        raise RequestError("export takes runtime=onnx, or runtime=trt with no runtime.engine.")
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


def _write_graph(parts: Components, folder: Path, *, as_timed: bool) -> None:
    precision = parts.placement.precision
    if precision == "tf32":
        raise RequestError("TF32 is a way to run an fp32 graph. Export that, with precision=fp32.")
    if precision == "bf16":
        raise RequestError(
            "ONNX has no bf16 convolution at the opset that TensorRT reads, so the file would "
            "not be valid. Use runtime=trt, or precision=fp16."
        )
    target = parts.target() if as_timed else None
    model = parts.network_model("export")
    graph = model.encoder.graph()
    converted = portable = in_precision(graph, precision or graph.precision, on_gpu=False)
    if target:
        assert isinstance(parts.backend, BuildsAhead)
        converted, _ = parts.backend.build(model.encoder, target)
    copy_graph(converted, folder)
    if converted.path != portable.path:
        describe_in(folder, model, cpu_kind())
        log.info("This graph suits this kind of CPU alone. Load it with runtime.optimization=none.")
        return
    if converted.precision in TOLERANCES and isinstance(model.encoder, HasReferences):
        # A GPU's output is held against these, where the PyTorch weights are not at hand.
        ranges = [each[graph.inputs[0].name] for each in build_profiles(model, parts.padding, 1)]
        found = filter(None, model.encoder.references(ranges))
        save_references(folder, (replace(each, paddable=model.padding_exact) for each in found))
    describe_in(folder, model)


def _write_engine(parts: Components, backend: BuildsEngines, folder: Path) -> None:
    asked = parts.placement
    target = Target(backend.select_build_device(asked.device, asked.precision), asked.precision)
    model = parts.network_model("export")
    target = replace(target, profiles=build_profiles(model, parts.padding, asked.batch_size))
    with target.device.activate():
        engine = backend.build(model.encoder, target)
    for file in (engine, description_path(engine)):
        shutil.copyfile(file, folder / file.name)
    describe_in(folder, model)
