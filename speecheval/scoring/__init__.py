"""Normalise texts, count errors and compute confidence intervals. Nothing here imports torch."""
