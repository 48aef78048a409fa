defaults: [_keys, _self_]

name: manifest
_target_: speecheval.corpus.readers.manifest.Manifest
path: ???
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
