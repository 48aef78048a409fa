defaults:
  - model: onnx
  - features: auto
  - runtime: auto
  - _output
  - _self_

network: encoder # Or a transducer's predictor, joint or decoder_joint.
precision: null # fp32, or whatever the graph holds.
calibration: null # Audio for static int8: a folder, a glob or a manifest.
device: auto
threads: null # The usable cores.

batch_size: null # 1, for a free size that is named as a batch.
dims: {} # A free size: 1000, 100..3000 or [100,500].
values: {} # A number or a list to fill an input with.
inputs: null # An .npz file, or a folder of them.
seed: 0

warmup: 3 # After the first inference.
iterations: null # With neither cap, 100 iterations or 30 seconds, whichever ends first.
seconds: null

audio_s: null # The audio in each row of the batch.
sample_rate: null # Of the waveform in the tensor `audio`, by default the only output of floats.
audio: null

against: null # A second runtime, device, provider, precision or graph.
tolerance: 0.001 # For each output's largest relative difference.
profile: false

format: text
timeout_s: null # For each job of a sweep.
on_unsupported: record # Or fail: a sweep with a cell that cannot run here exits with 1.
output:
  csv: ${output.dir}/bench.csv
