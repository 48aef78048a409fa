"""The stand-in TensorRT's enumerations and callbacks, and what its classes share."""

from enum import IntEnum

import torch

DataType = IntEnum("DataType", {"FLOAT": 0, "HALF": 1, "INT32": 3, "BOOL": 4, "INT64": 8})
TensorIOMode = IntEnum("TensorIOMode", {"INPUT": 1, "OUTPUT": 2})
TensorFormat = IntEnum("TensorFormat", {"LINEAR": 0, "CHW4": 3})
TensorLocation = IntEnum("TensorLocation", {"DEVICE": 0, "HOST": 1})
MemoryPoolType = IntEnum("MemoryPoolType", {"WORKSPACE": 0})
BuilderFlag = IntEnum("BuilderFlag", ["TF32", "REQUIRE_USER_ALLOCATION"])
ComputeCapability = IntEnum("ComputeCapability", {"SM75": 75})
# As in TensorRT 10. In 11 and RTX it is 0.
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
ExecutionContextAllocationStrategy = IntEnum(
    "ExecutionContextAllocationStrategy", {"STATIC": 0, "USER_MANAGED": 2}
)
DynamicShapesKernelSpecializationStrategy = IntEnum(
    "DynamicShapesKernelSpecializationStrategy", {"LAZY": 0, "EAGER": 1, "NONE": 2}
)
TORCH_TYPES = {
    DataType.FLOAT: torch.float32,
    DataType.HALF: torch.float16,
    DataType.INT32: torch.int32,
    DataType.BOOL: torch.bool,
    DataType.INT64: torch.int64,
}


class ILogger:
    ERROR, WARNING = 1, 2


class IProfiler:
    def report_layer_time(self, layer_name, ms):
        raise NotImplementedError


class IProgressMonitor:
    def phase_start(self, phase_name, parent_phase, num_steps):
        raise NotImplementedError

    def step_complete(self, phase_name, step):
        raise NotImplementedError

    def phase_finish(self, phase_name):
        raise NotImplementedError


class Bound:
    """As with the real bindings, a misspelt attribute cannot be set, and failures are logged."""

    def __init__(self, gpu, logger):
        self._gpu, self._logger = gpu, logger

    def __setattr__(self, name, value):
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name}")
        super().__setattr__(name, value)

    def _reject(self, message, result=False):
        self._logger.log(ILogger.ERROR, f"{type(self).__name__}: Error Code 3: {message}")
        return result
