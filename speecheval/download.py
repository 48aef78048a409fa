"""The downloader under its name in release 0.1, for model families of users."""

from speecheval.io.download import download

__all__ = ["download"]
