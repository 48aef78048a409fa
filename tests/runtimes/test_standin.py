"""The stand-in GPU refuses what CUDA refuses, and takes what CUDA takes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from speecheval.runtimes import devices
from tests.support.standin.gpu import install


@pytest.fixture
def card(monkeypatch):
    return install(monkeypatch).card


@pytest.fixture
def device(card):
    device = devices.open_device("cuda")
    with device.activate():
        yield device


@pytest.fixture
def values(device):
    return device.upload(torch.arange(4.0))


MISPLACED = {
    "a sum": lambda values: values + torch.ones(4),
    "a view of a result": lambda values: (values * 2)[1:] * torch.ones(3),
    "a list": lambda values: torch.cat([values, torch.ones(1)]),
    "a module left on the host": lambda values: torch.nn.Linear(4, 1)(values),
    "an input left on the host": lambda v: torch.nn.Linear(4, 1).to(v.device)(torch.ones(4)),
    "an index into host memory": lambda values: torch.ones(4)[values.long()],
    "a download": lambda values: values.cpu() + values,
}


@pytest.mark.parametrize("mistake", MISPLACED)
def test_a_tensor_on_the_wrong_device(values, mistake):
    with pytest.raises(RuntimeError, match="on the same device"):
        MISPLACED[mistake](values)


def test_a_tensor_on_the_wrong_device_in_the_upload_thread(device, values):
    def upload():
        with device.side_stream():
            return values + torch.ones(4)

    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="on the same device"):
        pool.submit(upload).result()


def test_numpy_cannot_read_the_device(values):
    with pytest.raises(TypeError, match=r"Tensor\.cpu"):
        values.numpy()


def test_what_cuda_allows_between_host_and_device(device, values):
    values[:2] = torch.tensor([5.0, 6.0])
    chosen = values[torch.tensor([1, 3])] * torch.tensor(2.0) + values.new_ones(2)
    assert chosen.device == device.place
    assert torch.empty(2).copy_(chosen).numpy().tolist() == [13, 7]
    assert torch.nn.Linear(4, 1).to(device.place)(values).device == device.place


@pytest.mark.parametrize("read", [torch.Tensor.cpu, torch.Tensor.tolist, torch.Tensor.item])
def test_the_host_cannot_wait_for_a_value_during_a_capture(device, values, read):
    with pytest.raises(RuntimeError, match="stream is capturing"):
        device.capture(lambda: read(values.sum()))


def test_destroying_a_graph_spoils_the_others(card, values):
    cuda = devices.torch.cuda
    graphs = [cuda.CUDAGraph(), cuda.CUDAGraph()]
    for index in range(2):
        with cuda.graph(graphs[index], None, card.current_stream, "thread_local"):
            values.add_(1)
    graphs[0].replay()
    del graphs[1]
    with pytest.raises(RuntimeError, match="illegal memory access"):
        graphs[0].replay()


def test_a_card_that_torch_has_no_kernels_for(card, values):
    card.capability = (7, 0)
    with pytest.raises(RuntimeError, match="no kernel image"):
        values + 1
