defaults: [_keys, _self_]

name: auto
# Uses onnx if the model is an ONNX graph, and torch otherwise.
