"""Small graphs for the tests of TensorRT and of precision, and runs through the command line."""

import json
from pathlib import Path

import numpy as np
import onnx

from tests.support.cli import read_rows

# Four profiles, of which the tiny corpus uses all. The stand-in runs each at its largest shape.
BANDS = ["padding.buckets=[1,1.5,2.5]", "padding.max_seconds=4"]


def write_graph(path, text, opset=20, **weights):
    """Write a graph given in ONNX's own text form, with these arrays as its weights."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    onnx.save(model, path)
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32") / shape[0] ** 0.5


def write_matmul(path):
    """x[rows, 8] and a scale for each row, to y[rows, 4]."""
    text = """g (float[rows, 8] x, int64[rows] scale) => (float[rows, 4] y) {
        [product] p = MatMul(x, w)
        [cast] s = Cast<to = 1>(scale)
        [column] c = Unsqueeze(s, axis)
        [scaled] y = Mul(p, c)
    }"""
    return write_graph(path, text, w=normal(8, 4), axis=np.array([1]))


def write_qdq(path, zero_point=0):
    """A CTC network of one int8 matmul: 80 mels to 32 tokens, at the front end's own rate."""
    text = """g (float[batch, 80, frames] audio_signal) => (float[batch, frames, 32] logits) {
        x = Transpose<perm = [0, 2, 1]>(audio_signal)
        [quantize_x] xq = QuantizeLinear(x, x_scale, x_zero)
        xd = DequantizeLinear(xq, x_scale, x_zero)
        wq = QuantizeLinear<axis = 1>(w, w_scale, w_zero)
        wd = DequantizeLinear<axis = 1>(wq, w_scale, w_zero)
        logits = MatMul(xd, wd)
    }"""
    weights = normal(80, 32)
    return write_graph(
        path,
        text,
        w=weights,
        w_scale=np.abs(weights).max(0) / 127,
        w_zero=np.zeros(32, "int8"),
        x_scale=np.float32(0.03),
        x_zero=np.int8(zero_point),
    )


def bare_model(graph, tokens=32):
    """Return the overrides for a graph on 80 mels that has no description, nor any subsampling."""
    vocabulary = graph.with_name("vocab.txt")
    names = ["\u2581", *(chr(0x430 + index) for index in range(tokens - 2)), "<blk>"]
    lines = "".join(f"{token} {index}\n" for index, token in enumerate(names))
    vocabulary.write_text(lines, encoding="utf-8")
    return ["model=onnx", f"model.path={graph}", "features=nemo", "model.subsampling=1"]


def last_run(outcome):
    """Return the newest row, and its transcripts by id."""
    assert outcome.status == 0, outcome.err
    row = read_rows()[-1]
    lines = Path("outputs/runs", row["run_id"], "utterances.jsonl").read_bytes().splitlines()
    return row, {each["id"]: each["pred_text"] for each in map(json.loads, lines)}
