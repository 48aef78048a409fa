"""The error for audio that cannot be used."""


class AudioError(Exception):
    """Audio cannot be used.

    The message is a phrase such as `is truncated`, to which the caller prepends the audio's name.
    """
