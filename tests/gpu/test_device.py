"""The CUDA device itself: its clock, its copies, its arithmetic and its memory."""

import pytest
import torch

from speecheval.errors import SpeechevalError
from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import open_runtime
from speecheval.runtimes.devices import tf32
from tests.support.data import babble
from tests.support.hardware import Route, mel_filters_of_transformers


@pytest.fixture
def device(prepare):
    device = prepare(Route("torch", "fp32"))[1].device
    with device.activate():
        yield device


def test_copies_go_through_one_buffer_that_is_reused(device):
    sent = device.host_buffer("in", (3, 5), torch.float32).copy_(torch.arange(15.0).view(3, 5))
    back = device.download("out", device.upload(sent) * 2)
    device.mark()
    assert torch.equal(back, sent * 2)
    assert device.host_buffer("in", (2, 2), torch.float32).data_ptr() == sent.data_ptr()


@pytest.mark.parametrize("preset", ["nemo", "jasper", "whisper", "waveform"])
def test_features_on_the_device_are_those_of_the_cpu(device, preset):
    audio, lengths = torch.from_numpy(babble(4.0)).view(2, -1), torch.tensor([32000, 20011])
    audio[1, 20011:] = 0
    with mel_filters_of_transformers():
        here, there = (FrontEnd(PRESETS[preset], place) for place in ("cpu", device.place))
    features, frames = there(device.upload(audio), device.upload(lengths))
    assert features.device == device.place
    wanted = here(audio, lengths)
    torch.testing.assert_close((features.cpu(), frames.cpu()), wanted, atol=5e-3, rtol=0)


def test_a_cuda_graph_still_replays_after_another_is_dropped(device):
    matrix = device.upload(torch.randn(256, 256, generator=torch.Generator().manual_seed(0)))
    product, wanted = torch.empty_like(matrix), matrix @ matrix
    device.mark()
    kept = device.capture(lambda: product.copy_(matrix @ matrix))
    device.capture(lambda: matrix @ matrix)
    torch.cuda.empty_cache()  # A workspace that had been freed would now be unmapped.
    product.zero_()
    kept()
    torch.testing.assert_close(product, wanted)


def test_running_out_of_memory_is_one_message(prepare, subject_of):
    backend, target = prepare(Route("torch", "fp32"))
    network = subject_of("wav2vec2", True).model.encoder
    with (
        pytest.raises(SpeechevalError, match="No memory is left on cuda:0"),
        open_runtime(backend, network, target),
    ):
        target.device.allocate(1 << 42, torch.uint8)


@pytest.mark.gpu
@pytest.mark.usefixtures("real_gpu")
class TestOnHardware:
    @pytest.fixture
    def device(self):
        device = Route("torch", "fp32").prepare("cuda")[1].device
        with device.activate():
            yield device

    def test_host_buffers_are_pinned_and_device_buffers_aligned(self, device):
        assert device.host_buffer("in", (3,), torch.float32).is_pinned()
        assert all(device.allocate(size, torch.uint8).data_ptr() % 256 == 0 for size in (1, 999))

    def test_queued_work_is_charged_to_the_stage_that_queued_it(self, device):
        clock = StageClock(device)
        with clock.stage("infer"):
            torch.cuda._sleep(200_000_000)  # Cycles: 50 ms or more, on a clock of up to 4 GHz.
        assert torch.cuda.current_stream().query()
        assert clock.take()["infer"] > 0.05

    def test_tf32_is_off_until_it_is_asked_for(self, device):
        if device.capability[0] < 8:
            pytest.skip("this GPU has no TF32")
        matrix = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))
        exact, matrix = matrix.double() @ matrix.double(), device.upload(matrix)
        assert ((matrix @ matrix).cpu() - exact).abs().max() < 1e-3
        with tf32(True):
            assert ((matrix @ matrix).cpu() - exact).abs().max() > 3e-3
