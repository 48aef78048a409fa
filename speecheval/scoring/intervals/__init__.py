"""Confidence intervals for an error rate, and for the difference of two."""
