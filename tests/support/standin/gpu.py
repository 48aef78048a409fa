"""A strict stand-in for a GPU with TensorRT, under which all of speecheval's own code runs.

    gpu = install(monkeypatch)

Then `runtime=trt` and `device=cuda` work in this process. It computes through ONNX Runtime,
finishes only when its stream is synchronised, and rejects what TensorRT and CUDA reject.
"""

import json
import sys
from enum import EnumType
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from tests.support.standin import builder, common, cuda, engine, placement


class Gpu:
    """What the library was asked to do, and the faults that a test can switch on."""

    def __init__(self, library, version):
        self.card = cuda.Card()
        self.module = _module(self, library, version)
        self.is_rtx = library == "tensorrt_rtx"
        self.builds, self.runs, self.contexts, self.has_plugins = [], [], 0, False
        self.compiled = []  # The inputs' shapes, each time TensorRT-RTX compiles kernels for some.
        self.delay_s, self.layer_ms = 0.0, 0.25
        self.build_error = self.run_error = None
        self.capturable, self.vectorised = True, ()
        self.corrupt = lambda profile, output: output
        self.during_build = lambda: None

    def write_engine(self, path, graph, *profiles):
        """Write an engine as trtexec would, with no description beside it.

        A profile maps each dynamic input to its min, opt and max shape.
        """
        plan = {
            "library": [self.module.__name__, self.module.__version__],
            "gpu": self.card.name,
            "path": str(graph),
            "profiles": profiles,
            "flags": [],
        }
        path.write_text(json.dumps(plan))
        return path


def install(monkeypatch, library="tensorrt", version="10.16.1"):
    """Put a GPU in the machine, with `library` as the only TensorRT installed."""
    gpu = Gpu(library, version)
    monkeypatch.setattr("speecheval.runtimes.devices.torch", cuda.Torch(gpu.card))
    monkeypatch.setattr(placement.PlacementSwitch(gpu.card), "is_on", True)
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, gpu.module if name == library else None)
    return gpu


def _module(gpu, name, version):
    def init_libnvinfer_plugins(logger, namespace):
        gpu.has_plugins = True
        return True

    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(
        {key: value for key, value in vars(common).items() if isinstance(value, EnumType)},
        __version__=version,
        ILogger=common.ILogger,
        IProfiler=common.IProfiler,
        IProgressMonitor=common.IProgressMonitor,
        OnnxParser=builder.OnnxParser,
        Builder=partial(builder.Builder, gpu),
        Runtime=partial(engine.Runtime, gpu),
    )
    del module.IntEnum
    if name == "tensorrt":
        module.init_libnvinfer_plugins = init_libnvinfer_plugins
    return module
