"""The error for audio that cannot be used."""


class AudioError(Exception):
    """Audio cannot be used. The message follows the audio's name, as in `a.wav is truncated`."""
