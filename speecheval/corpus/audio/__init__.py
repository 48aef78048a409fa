"""Decode, check and resample audio."""
