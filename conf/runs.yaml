defaults:
  - _output
  - _self_

select: null # A selector such as runtime:torch.
delete: null # Comma-separated run ids.
format: text
