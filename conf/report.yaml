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
