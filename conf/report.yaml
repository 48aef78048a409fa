defaults:
  - _output
  - _self_

baseline: null # The first fp32 run if null, PyTorch's if there is one.
select: null # A selector such as data:librispeech,device:cpu.
margin: 0.002
metric: auto
retime: false # Time both sides again, in turns.
retime_rounds: 4 # Each in new processes.
retime_s: 15 # The most work that a round times.
columns: null # What the table shows, such as name,wer,rtfx.
by: null # A column of the corpus, such as gender or speaker.
keywords: null # A file with a word or phrase on each line.
audio: 0 # Put the audio of so many of each test set's worst utterances into the page.
