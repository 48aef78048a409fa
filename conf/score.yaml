defaults:
  - normalizer: basic
  - _output
  - _self_

ref: null
hyp: null
run: null
metric: auto
on_mismatch: fail
columns: {id: null, text: null, hypothesis: null, speaker: null}
to: null
format: text
