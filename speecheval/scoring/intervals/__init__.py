"""Confidence intervals for an error rate, and for the difference between two error rates."""
