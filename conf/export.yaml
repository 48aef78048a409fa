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
device: auto
batch_size: 1
