defaults:
  - model: parakeet
  - features: auto
  - data: sample
  - runtime: auto
  - padding: longest
  - normalizer: basic
  - _output
  - _self_
  - experiment: null

suite: null # A file of named test sets, or librispeech or leaderboard, in place of data=.
precision: null # fp32, or whatever the user's own graph or engine holds.
calibration: null # Audio for static int8: a folder, a glob or a manifest.
device: auto
batch_size: 1
threads: null # The usable cores.
warmup: 3 # Batches, which are run again in the timed pass.
repeats: 1
overlap: false # On a GPU, upload the next batch and detokenize the last while it works.
shards: 1 # Processes that share the batches, each with its own cores or GPU.
profile: false
timestamps: false # Store each word's start, end and confidence, and write hyp.ctm.
resume: false # Continue an interrupted run of this job, or skip the job if it has an ok run.
metric: auto # wer, cer or mer. By default, what suits the references' script.
label: null # Your name for the run.
timeout_s: null # For each job of a sweep, from the start of its process.
on_unsupported: record # Or fail: a sweep with a cell that cannot run here exits with 1.
