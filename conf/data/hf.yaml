defaults: [_keys, _self_]

name: hf
_target_: speecheval.corpus.readers.hf.HfDataset
path: ???
split: null # The default is the only split, or else test.
subset: null
revision: null
columns:
  id: null
  audio: null
  text: null
  offset: null
  duration: null
  end: null
  channel: null
  track: null
  speaker: null
