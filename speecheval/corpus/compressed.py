# TRANSITION: import AudioError from speecheval.corpus.audio.errors, then delete this file.
from speecheval.corpus.audio.errors import AudioError

__all__ = ["AudioError"]
