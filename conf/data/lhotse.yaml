defaults: [_keys, _self_]

name: lhotse
_target_: speecheval.corpus.readers.lhotse.Lhotse
path: ???
split: null # A part of the manifest's file name, if path is a folder.
