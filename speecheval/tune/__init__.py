"""Finds the fastest setting whose error stays within a margin of the baseline's.

`request` lists the settings to try, and `survey` finds which can run here. `search` decides what to
measure next, `trials` and `timing` measure it, and `tuning` puts these together.
"""
