defaults:
  - model: parakeet
  - features: auto
  - runtime: onnx
  - padding: longest
  - _output
  - _self_

to: ???
as_timed: false # Write the graph as runtime=onnx runs it, optimised for this CPU only.
precision: null
calibration: null # Audio for static int8: a folder, a glob or a manifest.
device: auto
batch_size: 1
