"""Measure this CPU's peak matmul rate, and count a model's operations, for cpu.py."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

ROWS, WIDTH, DEPTH = 512, 1024, 8


def peak_rates(threads: int) -> dict[str, float]:
    """Return the best rate of a chain of square matmuls, in 10^9 operations a second."""
    import torch

    from speecheval.runtimes.prepack import prepack

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    chains: list[tuple[str, Callable[[], object]]] = []
    for precision, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH)))
        prepack(layers.to(dtype))
        chains.append((precision, partial(layers, torch.randn(ROWS, WIDTH, dtype=dtype))))
    chains += [(precision, _onnx_chain(precision, threads)) for precision in ("fp32", "int8")]
    rates: dict[str, float] = {}
    for precision, chain in chains:
        seconds = min(timeit.repeat(chain, number=1, repeat=30))
        rate = 2 * DEPTH * ROWS * WIDTH * WIDTH / seconds / 1e9
        rates[precision] = max(rate, rates.get(precision, 0))
    return rates


def _onnx_chain(precision: str, threads: int) -> Callable[[], object]:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0)
    weight = random.normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH**0.5
    if precision == "fp32":
        kind, domain, shape = "Conv", "", [1, WIDTH, 1, ROWS]
        constants = {"weight": weight[:, :, None, None]}
    else:
        kind, domain, shape = "DynamicQuantizeMatMul", "com.microsoft", [ROWS, WIDTH]
        constants = {"weight": (weight * 500).astype(np.int8), "step": np.float32([1 / 500])}
    graph = helper.make_graph(
        [
            helper.make_node(kind, [f"x{i}", *constants], [f"x{i + 1}"], domain=domain)
            for i in range(DEPTH)
        ],
        "chain",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(f"x{DEPTH}", TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"x0": random.normal(size=shape).astype(np.float32)})


def count_giga_operations(folder: Path, lengths: Sequence[int]) -> float:
    """Count the model's matmul operations, in units of 10^9, for these numbers of samples."""
    import torch
    import transformers
    from torch.utils.flop_counter import FlopCounterMode

    from speecheval.loaders.hf.loader import translate_front_end, wrap_network

    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    front_end = translate_front_end(extractor.to_dict())
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"), torch.no_grad():
        model = transformers.AutoModelForCTC.from_config(config, dtype=torch.float32)
        network = wrap_network(model.eval())
        with FlopCounterMode(display=False) as counter:
            for frames in map(front_end.rule, lengths):
                shape = (1, front_end.width, frames) if front_end.width else (1, frames)
                network(torch.empty(shape), torch.tensor([frames]))
    return counter.get_total_flops() / 1e9
