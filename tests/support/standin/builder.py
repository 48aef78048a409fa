"""The stand-in TensorRT's builder. Its serialised engine is JSON that names the ONNX file."""

import json
from types import SimpleNamespace

import onnx

from tests.support.standin.common import (
    Bound,
    BuilderFlag,
    ILogger,
    NetworkDefinitionCreationFlag,
)


class Builder(Bound):
    def create_network(self, flags):
        if flags != 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED:
            return self._reject("the network is not strongly typed", None)
        return SimpleNamespace(path=None, free=None)

    def create_builder_config(self):
        return IBuilderConfig(self._gpu, self._logger)

    def create_optimization_profile(self):
        return IOptimizationProfile(self._gpu, self._logger)

    def build_serialized_network(self, network, config):
        gpu, monitor = self._gpu, config.progress_monitor
        if any(not network.free <= profile.keys() for profile in config._profiles or [{}]):
            return self._reject("a dynamic input is missing dimensions in a profile", None)
        monitor.phase_start("Building", None, len(config._profiles))
        for step in range(len(config._profiles)):
            gpu.during_build()
            if not monitor.step_complete("Building", step):
                return self._reject("the build was cancelled", None)
        monitor.phase_finish("Building")
        if "SM75" in config._capabilities and _has_fp32_weights_alone(network.path):
            return self._reject("no FP32 GEMM is available for SM75", None)
        if gpu.build_error:
            self._reject(gpu.build_error)
            return self._reject("Cuda Runtime (CUDA driver version is insufficient)", None)
        plan = {
            "library": [gpu.module.__name__, gpu.module.__version__],
            "gpu": gpu.card.name,
            "path": network.path,
            "profiles": config._profiles,
            "flags": sorted(flag.name for flag in config._flags),
            "workspace": config._workspace,
            "capabilities": config._capabilities,
            "timings": config._timings and config._timings._builds,
        }
        if config._timings:
            config._timings._builds += 1
        gpu.builds.append(plan)
        return json.dumps(plan).encode()


def _has_fp32_weights_alone(path):
    types = {each.data_type for each in onnx.load(path, load_external_data=False).graph.initializer}
    return onnx.TensorProto.FLOAT16 not in types


class OnnxParser:
    """Operators that TensorRT refuses are tested on the real parser."""

    num_errors = 0

    def __init__(self, network, logger):
        assert isinstance(logger, ILogger)
        self._network = network

    def parse_from_file(self, model):
        assert isinstance(model, str)
        inputs = onnx.load(model, load_external_data=False).graph.input
        self._network.path = model
        self._network.free = {
            value.name
            for value in inputs
            if any(not size.dim_value for size in value.type.tensor_type.shape.dim)
        }
        return True


class IOptimizationProfile(Bound):
    def __init__(self, gpu, logger):
        super().__init__(gpu, logger)
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        if not all(0 <= a <= b <= c for a, b, c in zip(min, opt, max, strict=True)):
            raise RuntimeError("Shape provided for max is inconsistent with other shapes.")
        self._shapes[input] = [list(min), list(opt), list(max)]


class ITimingCache:
    def __init__(self, builds):
        self._builds = builds

    def serialize(self):
        return memoryview(str(self._builds).encode())


class IBuilderConfig(Bound):
    progress_monitor = None
    num_compute_capabilities = 0

    def __init__(self, gpu, logger):
        super().__init__(gpu, logger)
        self._flags, self._profiles, self._capabilities = {BuilderFlag.TF32}, [], []
        self._workspace = self._timings = None

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def set_flag(self, flag):
        assert self._gpu.is_rtx or flag != BuilderFlag.REQUIRE_USER_ALLOCATION
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_compute_capability(self, compute_capability, index):
        assert self._gpu.is_rtx
        if index >= self.num_compute_capabilities:
            return self._reject("the index of a compute capability is out of range")
        self._capabilities.append(compute_capability.name)
        return True

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        if serialized_timing_cache and not serialized_timing_cache.isdigit():
            return self._reject("the timing cache's header does not match", None)
        return ITimingCache(int(serialized_timing_cache or 0))

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True

    def get_timing_cache(self):
        return self._timings
