"""Fuse an exported predictor and joint into the single graph that onnx-asr reads."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from onnx import compose, helper

from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.transducer.steps import FUSED, JOINT, PREDICTOR
from speecheval.errors import SpeechevalError
from speecheval.export.graph import Graph, read_graph
from speecheval.export.verify import TOLERANCE
from speecheval.loaders.onnx.folder import graph_path
from speecheval.loaders.onnx.transducer import take_steps

_INPUTS = ("encoder_outputs", "targets", "input_states_1", "input_states_2")
_OUTPUTS = ("outputs", "output_states_1", "output_states_2")
_PREDICTION = "decoder_outputs"
_CHECKED_TOKENS = (1, 0, 1)


def add_fused_step(folder: Path, model: NetworkModel, graphs: Mapping[str, Graph]) -> None:
    """Write the fused graph to `folder`, if the predictor and joint have NeMo's tensor names."""
    names = {spec.name for each in graphs.values() for spec in (*each.inputs, *each.outputs)}
    if graphs.keys() == {PREDICTOR, JOINT} and names == {*_INPUTS, *_OUTPUTS, _PREDICTION}:
        _write_fused(graphs, graph_path(folder, model, FUSED))


def _write_fused(graphs: Mapping[str, Graph], path: Path) -> None:
    """Write the fused graph, and check on a few tokens that it matches the separate graphs."""
    predictor, joint = (
        compose.add_prefix(
            onnx.load(graphs[name].path), f"{name}/", rename_inputs=False, rename_outputs=False
        )
        for name in (PREDICTOR, JOINT)
    )
    graph = compose.merge_graphs(predictor.graph, joint.graph, [(_PREDICTION, _PREDICTION)])
    values = {value.name: value for value in (*graph.input, *graph.output)}
    inputs = [values[name] for name in _INPUTS]
    inputs.insert(
        2, helper.make_tensor_value_info("target_length", onnx.TensorProto.INT32, ["batch"])
    )
    outputs = [values[name] for name in _OUTPUTS]
    ordered = helper.make_graph(graph.node, FUSED, inputs, outputs, graph.initializer)
    model = helper.make_model(
        ordered, opset_imports=joint.opset_import, ir_version=joint.ir_version
    )
    onnx.save(model, path)
    found = torch.cat(take_steps({FUSED: read_graph(path)}, _CHECKED_TOKENS))
    wanted = torch.cat(take_steps(graphs, _CHECKED_TOKENS))
    if not (found - wanted).abs().max() <= TOLERANCE * max(1.0, float(wanted.abs().max())):
        raise SpeechevalError(f"{path.name} does not compute what the predictor and the joint do.")
