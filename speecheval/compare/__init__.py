"""Compares a candidate system with a baseline.

`sources` finds the runs or files that the user named, and `pairing` scores both systems on the same
utterances. `comparison` measures their difference, and `gates` decides whether the candidate
passes. `candidates` repeats this for each candidate. `retime` and `tracing` run the models again.
"""
