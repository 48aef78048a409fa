"""The two built-in networks give transformers' unpadded logits, however they are padded."""

import numpy as np
import pytest

from tests.support.data import babble
from tests.support.models import Upstream
from tests.support.networks import scorer

# Lengths on both sides of a frame's edge, and the shortest that transformers takes.
WAVEFORMS = [babble(n / 16000, n) for n in (20480, 20479, 20640, 33333, 801)]


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_logits_are_the_same_alone_in_a_batch_and_padded_to_36_s(tiny_model, runtime):
    upstream = Upstream(tiny_model)
    wanted = [upstream.log_probabilities(waveform) for waveform in WAVEFORMS]
    with scorer(tiny_model, runtime) as run:
        alone = [run([waveform])[0] for waveform in WAVEFORMS]
        for found in (alone, run(WAVEFORMS), run(WAVEFORMS, seconds=36)):
            for ours, theirs in zip(found, wanted, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_transformers_own_wav2vec2_is_moved_by_padding(tiny_wav2vec2):
    """So the test above can tell an exact network from the stock one."""
    upstream, waveform = Upstream(tiny_wav2vec2), WAVEFORMS[0]
    alone = upstream.log_probabilities(waveform)
    padded = upstream.log_probabilities(np.pad(waveform, (0, 80000)))[: len(alone)]
    assert np.abs(alone - padded).max() > 0.1
