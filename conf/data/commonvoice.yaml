defaults: [_keys, _self_]

name: commonvoice
_target_: speecheval.corpus.readers.commonvoice.CommonVoice
path: ???
split: null # The default is the only split, or else test.
