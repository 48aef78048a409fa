"""Read a corpus, check it before the model loads, and supply its audio.

The entry point is `open_corpus`, which checks the utterances from a reader and yields a Corpus.
"""
