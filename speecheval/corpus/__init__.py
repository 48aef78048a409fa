"""Read a corpus, check it before the model loads, and supply its audio.

`open_corpus` is the entry point. It takes utterances from one of the `readers` and gives a Corpus.
"""
