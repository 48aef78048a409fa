defaults:
  - model: parakeet
  - features: auto
  - runtime: onnx
  - padding: longest
  - _output
  - _self_

to: ???
as_timed: false # Write the very graph that runtime=onnx times here, laid out for this CPU.
precision: null
calibration: null # Audio for static int8: a folder, a glob or a manifest.
device: auto
batch_size: 1
