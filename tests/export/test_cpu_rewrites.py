"""The rewrites that save work in a CPU graph: position tables, loops over rows, fused attention."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
import soundfile
from torch.nn.modules.module import register_module_forward_hook

from speecheval.export.cpu_graph import optimized_for_cpu
from speecheval.export.cpu_rows import loop_over_rows
from speecheval.export.precision import in_precision
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.measure.machine import cpu_features
from tests.support.data import RATE, babble
from tests.support.families import TOLERANCE, load, log_probabilities
from tests.support.models import Upstream, save_wav2vec2
from tests.support.networks import load_model, scorer

needs_avx2 = pytest.mark.skipif("avx2" not in cpu_features(), reason="the layout is for x86")


def operators(graph):
    return Counter(node.op_type for node in graph.all_nodes())


def optimized(folder):
    return ir.load(optimized_for_cpu(load_model(folder).encoder.graph()).path).graph


def test_a_short_input_projects_no_positions(tiny_parakeet):
    graph = optimized(tiny_parakeet)
    (choice,) = (node for node in graph if node.op_type == "If")
    assert operators(choice.attributes["then_branch"].value) == {"Slice": 2}
    assert "Sin" in operators(choice.attributes["else_branch"].value)
    assert "Sin" not in [node.op_type for node in graph]


# The tables end at 512 frames of 80 ms.
@pytest.mark.parametrize("runtime", ["torch", "onnx", "openvino"])
def test_positions_are_right_on_both_sides_of_the_end_of_the_tables(tiny_parakeet, runtime):
    upstream = Upstream(tiny_parakeet)
    with scorer(tiny_parakeet, runtime) as scores:
        for frames in (1, 2, 511, 512, 513, 3):
            waveform = babble(frames * 0.08)
            (found,) = scores([waveform])
            assert len(found) == frames
            np.testing.assert_allclose(found, upstream.log_probabilities(waveform), atol=TOLERANCE)


@pytest.mark.parametrize(("frames", "projections"), [(512, 0), (513, 2)])
def test_pytorch_projects_positions_only_beyond_the_tables(tiny_parakeet, frames, projections):
    with scorer(tiny_parakeet, "torch") as scores:
        rows = []
        with register_module_forward_hook(lambda _, inputs, __: rows.append(inputs[0].shape[1])):
            scores([babble(frames * 0.08)])
    assert rows.count(2 * frames - 1) == projections


@pytest.mark.parametrize(
    ("changes", "loops"),
    [
        ({}, 3),
        ({"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}, 3),
        ({"family": "WavLM"}, 1),
    ],
    ids=["base", "large", "wavlm"],
)
def test_a_batch_that_is_looped_over_gives_transformers_output(tmp_path, changes, loops):
    folder = save_wav2vec2(tmp_path, **changes)
    waveforms = [babble(seconds, seed) for seed, seconds in enumerate((1.3, 0.4, 0.9))]
    with scorer(folder, "onnx") as scores:
        found = scores(waveforms, seconds=2)
    upstream = Upstream(folder)
    for own, waveform in zip(found, waveforms, strict=True):
        np.testing.assert_allclose(own, upstream.log_probabilities(waveform), atol=TOLERANCE)
    assert operators(optimized(folder))["Scan"] == loops


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_loops_compute_no_matmul_twice(tiny_wav2vec2, precision):
    graph = in_precision(load_model(tiny_wav2vec2).encoder.graph(), precision, on_gpu=False)
    model = ir.load(graph.path)
    before = operators(model.graph)
    loop_over_rows(model.graph)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    after = operators(model.graph)
    assert after["Scan"] == 3
    for operator in ("MatMul", "MatMulInteger", "Conv"):
        assert after[operator] == before[operator]


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_the_rewrites_change_only_the_rounding_of_int8(tiny_model, tmp_path, is_calibrated):
    keys = ["model=hf", f"model.path={tiny_model}", "runtime=onnx", "precision=int8"]
    if is_calibrated:
        soundfile.write(tmp_path / "calibration.flac", babble(4, seed=9), RATE)
        keys.append(f"calibration={tmp_path / 'calibration.flac'}")
    waveforms = {str(seed): babble(1 + seed / 2, seed) for seed in range(3)}
    found = log_probabilities(waveforms, *keys, "batch_size=3")
    plain = log_probabilities(waveforms, *keys, "batch_size=3", "runtime.optimization=extended")
    for name in waveforms:
        assert np.abs(found[name] - plain[name]).mean() < 0.02


@needs_avx2
def test_whispers_encoder_uses_the_fused_attention(tiny_whisper):
    graph = optimized_for_cpu(load(WhisperModel(str(tiny_whisper))).encoder.graph())
    found = operators(ir.load(graph.path).graph)
    assert (found["MultiHeadAttention"], found["Softmax"]) == (1, 0)
