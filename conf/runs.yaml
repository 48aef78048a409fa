defaults:
  - _output
  - _self_

select: null # A selector such as runtime:torch.
delete: null # Run ids, with commas between.
format: text
