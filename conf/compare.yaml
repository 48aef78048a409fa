defaults:
  - normalizer: null # The runs' own; basic for files.
  - _output
  - _self_

baseline: ??? # A run id, a run's folder, a selector such as runtime:torch, or a transcript file.
candidate: null # Every comparable run if null.
margin: 0.002 # The rise in error that is accepted: 0.002 or 0.2% is 0.2 points.
metric: auto # wer, cer or mer.
max_error: null
min_speedup: null
max_disagreement: null
retime: false # Time both sides again, in turns.
retime_rounds: 4 # Each in new processes.
retime_s: 15 # The most work that a round times.
by: null # A column of the corpus, such as gender or speaker.
trace: false
ref: null # References, for transcript files or in place of the runs' own.
ref_format: null # Such as text, lines, trn or srt. By default the suffix or the content tells.
hyp_format: null
columns: {id: null, text: null, hypothesis: null, speaker: null}
on_mismatch: fail
show: 10 # Utterances listed for each candidate.
format: text
