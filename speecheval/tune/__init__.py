"""Finds the fastest setting whose error rate stays within a margin of the baseline's.

A setting is a runtime, a precision, a batch size, and numbers of threads and shards. `request`
lists the settings to try, and `survey` finds which of them can run on this machine. `search`
decides what to measure next, `trials` and `timing` measure it, and `tuning` puts these together.
"""
