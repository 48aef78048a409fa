"""Stored results: the run folders and results.csv. This package does not import torch."""
