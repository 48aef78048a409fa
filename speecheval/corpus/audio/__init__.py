"""Decode, check and resample audio."""

# TRANSITION: use audio.recording (read is now read_samples) and audio.files.inspect_file.
from speecheval.corpus.audio.files import inspect_file as inspect
from speecheval.corpus.audio.recording import RESAMPLER, Recording, resample
from speecheval.corpus.audio.recording import read_samples as read

__all__ = ["RESAMPLER", "Recording", "inspect", "read", "resample"]
