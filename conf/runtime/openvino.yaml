defaults: [_keys, _self_]

name: openvino
_target_: speecheval.runtimes.openvino.backend.OpenVinoBackend
