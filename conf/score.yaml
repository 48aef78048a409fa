defaults:
  - normalizer: basic
  - _output
  - _self_

ref: null
hyp: null
run: null
metric: auto
on_mismatch: fail
ref_format: null # text, trn, stm, ctm, table or json. By default the suffix or the content tells.
hyp_format: null
columns: {id: null, text: null, hypothesis: null, speaker: null}
to: null
format: text
