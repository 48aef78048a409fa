"""Compares a candidate system with a baseline.

`sources` finds what the user named, and `pairing` scores both sides on the same utterances.
`comparison` then measures their difference, `gates` judges it, and `candidates` does all this for
each candidate. `retime` and `tracing` run the two models again.
"""
