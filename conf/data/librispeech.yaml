defaults: [_keys, _self_]

name: librispeech
_target_: speecheval.corpus.readers.librispeech.LibriSpeech
path: null # If null, the split is downloaded.
split: test-clean
url: https://www.openslr.org/resources/12
