defaults:
  - model: onnx
  - features: auto
  - runtime: auto
  - _output
  - _self_

network: encoder # Or a transducer's predictor, joint or decoder_joint.
precision: null # By default fp32, or an ONNX graph's own precision.
calibration: null # Audio for static int8: a folder, a glob or a manifest.
device: auto
threads: null # By default, one for each usable core.

batch_size: null # The size of a dynamic batch axis. By default 1.
dims: {} # The size of each dynamic axis, by name: 1000, 100..3000 or [100,500].
values: {} # A number or a list to fill an input with, by the input's name.
inputs: null # An .npz file, or a folder of them.
seed: 0

warmup: 3 # Untimed inferences after the first one.
iterations: null # With neither limit set, timing stops after 100 iterations or 30 seconds.
seconds: null

audio_s: null # The seconds of audio in each row of the batch.
sample_rate: null # Set this to take the audio's length from the tensor that `audio` names.
audio: null # By default, the only float output.

against: null # A baseline: another runtime, device, provider, precision or graph.
tolerance: 0.001 # The largest relative difference allowed from the baseline's outputs.
profile: false

format: text
timeout_s: null # For each job of a sweep.
on_unsupported: record # Or fail: a sweep exits with 1 if this machine cannot run one of its jobs.
output:
  csv: ${output.dir}/bench.csv
