"""Test EngineRuntime on the stand-in, and check that the stand-in rejects what TensorRT does."""

import numpy as np
import pytest
import torch

from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.export.graph import read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.runtimes.base import Target, open_runtime
from speecheval.runtimes.cuda_graphs import MAX_CUDA_GRAPHS
from speecheval.runtimes.devices import open_device
from speecheval.runtimes.tensorrt.backend import TensorRtBackend
from speecheval.runtimes.tensorrt.library import find_library
from speecheval.tensors import ShapeRange
from tests.support.engines import normal, write_graph, write_matmul


def rows_between(low, high):
    return {"x": [(low, 8), (high, 8), (high, 8)], "scale": [(low,), (high,), (high,)]}


def feed(rows, seed=0):
    return {"x": torch.from_numpy(normal(rows, 8, seed=seed)), "scale": torch.arange(rows) + seed}


def product(inputs):
    return inputs["x"] @ torch.from_numpy(normal(8, 4)) * inputs["scale"][:, None]


@pytest.fixture
def opened(gpu, tmp_path):
    """`opened(profile, ...)` loads an engine of the product, or of another graph."""

    def load(*profiles, graph=None, **settings):
        graph = graph or write_matmul(tmp_path / "product.onnx")
        engine = gpu.write_engine(tmp_path / "engine", graph, *profiles)
        backend = TensorRtBackend(engine=str(engine), **settings)
        target = Target(backend.select_device("auto", None))
        load.device = target.device
        return open_runtime(backend, OnnxNetwork(read_graph(graph)), target)

    return load


def test_tensors_and_bounds_are_read_from_the_engine(opened):
    with opened(rows_between(1, 4), rows_between(5, 9)) as runtime:
        assert [str(spec) for spec in (*runtime.inputs, *runtime.outputs)] == [
            "x float32[x_0, 8]",
            "scale int64[scale_0]",
            "y float32[y_0, 4]",
        ]
        assert runtime.profiles[1]["x"] == ShapeRange((5, 8), (9, 8), (9, 8))


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_shapes_may_alternate_in_buffers_that_are_allocated_once(gpu, opened, cuda_graph):
    with opened(rows_between(1, 4), rows_between(3, 9), cuda_graph=cuda_graph) as runtime:
        allocations = len(gpu.card.allocations)
        for seed, rows in enumerate([9, 2, 4, 9, 2, 5, 4, 4]):
            inputs = feed(rows, seed)
            result = runtime(inputs)["y"]
            opened.device.mark()
            torch.testing.assert_close(result.cpu(), product(inputs))
        assert len(gpu.card.allocations) == allocations
    # Four rows fit both profiles, and take the tighter.
    assert [profile for profile, _ in gpu.runs] == [1, 0, 0, 1, 0, 1, 0, 0]
    assert (gpu.contexts, gpu.card.captures) == ((4, 4) if cuda_graph else (2, 0))


def test_a_call_only_queues_and_closing_waits_for_it(gpu, opened):
    with opened(rows_between(1, 4)) as runtime:
        address = runtime(feed(2))["y"].data_ptr()
        assert np.isnan(gpu.card.allocations[address].bytes().view("float32")).all()
        assert not gpu.runs
    assert len(gpu.runs) == 1


def test_layer_times_come_in_order_and_leave_other_calls_unprofiled(gpu, opened):
    with opened(rows_between(1, 4), cuda_graph=True) as runtime:
        names = ("product", "cast", "column", "scaled")
        layers = [(name, "TensorRT", gpu.layer_ms) for name in names]
        assert runtime.layer_times([feed(3), feed(3)]) == [*layers, *layers]
        assert len(gpu.runs) == 3
        result = runtime(feed(3))["y"]
        opened.device.mark()
        torch.testing.assert_close(result.cpu(), product(feed(3)))


def test_a_shape_outside_every_profile(opened):
    message = r"x \[5, 8\], scale \[5\] are outside every profile .*x \[1, 8\] to \[4, 8\]"
    with opened(rows_between(1, 4)) as runtime, pytest.raises(UnsupportedError, match=message):
        runtime(feed(5))


def test_shapes_that_clash_leave_the_runtime_usable(opened):
    with opened(rows_between(1, 4)) as runtime:
        runtime(feed(2))
        with pytest.raises(UnsupportedError, match=r"shape of y .* must be equal"):
            runtime(feed(2) | {"scale": torch.arange(3)})
        result = runtime(feed(2))["y"]
        opened.device.mark()
        torch.testing.assert_close(result.cpu(), product(feed(2)))


def test_a_run_that_fails_is_a_failure_and_not_a_refusal(gpu, opened):
    gpu.run_error = "Cuda Runtime (unspecified launch failure)"
    with opened(rows_between(1, 4)) as runtime, pytest.raises(SpeechevalError) as caught:
        runtime(feed(2))
    assert caught.value.exit_status == 1
    assert "could not run the engine" in str(caught.value)
    assert "unspecified launch failure" in str(caught.value)


def test_too_many_shapes_for_cuda_graphs(opened):
    with opened(rows_between(1, 99), cuda_graph=True) as runtime:
        for rows in range(MAX_CUDA_GRAPHS):
            runtime(feed(rows + 1))
        with pytest.raises(UnsupportedError, match="padding=bucket"):
            runtime(feed(99))


def test_an_engine_that_cannot_be_captured(gpu, opened):
    gpu.capturable = False
    with (
        opened(rows_between(1, 4), cuda_graph=True) as runtime,
        pytest.raises(UnsupportedError, match=r"not permitted.*Leave out runtime\.cuda_graph"),
    ):
        runtime(feed(2))


def test_tensors_that_are_no_plain_arrays(gpu, opened, tmp_path):
    text = "g (float[n] x) => (int64[1, found] y) { y = NonZero(x) }"
    graph = write_graph(tmp_path / "nonzero.onnx", text)
    with (
        pytest.raises(UnsupportedError, match="depends on the data"),
        opened({"x": [(1,), (2,), (4,)]}, graph=graph),
    ):
        pass
    gpu.vectorised = ["x"]
    with pytest.raises(UnsupportedError, match="vectorised"), opened(rows_between(1, 4)):
        pass


class TestTheStandInRejects:
    @pytest.fixture(autouse=True)
    def ready(self, gpu, tmp_path):
        """Set up a context that runs. Each test then breaks one thing."""
        self.library, self.device = find_library("auto"), open_device("cuda")
        trt = self.library.trt
        trt.init_libnvinfer_plugins(self.library.logger, "")
        graph = write_matmul(tmp_path / "product.onnx")
        plan = gpu.write_engine(tmp_path / "engine", graph, rows_between(1, 4)).read_bytes()
        self.engine = trt.Runtime(self.library.logger).deserialize_cuda_engine(plan)
        self.context = self.engine.create_execution_context(0)
        self.buffers = {}
        for name, dtype in {"x": torch.float32, "scale": torch.int64, "y": torch.float32}.items():
            self.bind(name, 32, dtype)
        assert self.context.set_input_shape("x", (2, 8))
        assert self.context.set_input_shape("scale", (2,))
        with self.device.activate():
            assert self.context.execute_async_v3(self.device.stream_handle)
            self.device.mark()
            yield

    def bind(self, name, size, dtype):
        self.buffers[name] = self.device.allocate(size, dtype)
        assert self.context.set_tensor_address(name, self.buffers[name].data_ptr())

    def fails(self, reason, stream=None):
        stream = self.device.stream_handle if stream is None else stream
        assert not self.context.execute_async_v3(stream)
        assert reason in self.library.errors[-1]

    def test_an_unset_address(self):
        self.context = self.engine.create_execution_context(0)
        self.fails("not all input shapes")
        self.context.set_input_shape("x", (2, 8))
        self.context.set_input_shape("scale", (2,))
        self.fails("the address of x is not set")

    def test_a_shape_out_of_range(self):
        assert not any(self.context.set_input_shape("x", s) for s in [(5, 8), (2, 7), (2,)])

    def test_a_wrong_dtype(self):
        self.bind("scale", 32, torch.int32)
        self.fails("holds torch.int32, not torch.int64")

    def test_a_small_buffer(self):
        self.bind("y", 7, torch.float32)
        self.fails("too small")

    def test_an_address_that_is_misaligned_or_on_the_host(self):
        assert not self.context.set_tensor_address("x", self.buffers["x"].data_ptr() + 4)
        host = np.empty(1024, np.uint8)
        assert self.context.set_tensor_address("x", host.ctypes.data + 256 - host.ctypes.data % 256)
        self.fails("not in device memory")

    def test_another_stream(self):
        self.fails("not the stream", stream=0)

    def test_a_buffer_freed_before_the_stream_is_done(self):
        assert self.context.execute_async_v3(self.device.stream_handle)
        del self.buffers["y"]
        with pytest.raises(RuntimeError, match="illegal memory access"):
            self.device.mark()

    def test_a_misspelt_attribute(self):
        with pytest.raises(AttributeError):
            self.context.profilor = None
