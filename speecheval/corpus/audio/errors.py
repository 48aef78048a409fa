"""The error for audio that cannot be used."""


class AudioError(Exception):
    """Audio cannot be used.

    The message has no subject (`is truncated`), so that the caller can put the audio's name first.
    """
