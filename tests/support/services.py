"""A model that needs a secret. It notes a digest of what it was given, and never the value."""

import hashlib
import logging
from pathlib import Path


def digest(value):
    return hashlib.sha256(str(value).encode()).hexdigest()


def received():
    """Return the digests of the keys and URLs that the model was given, and forget them."""
    digests = set(Path("received").read_text().split())
    Path("received").unlink()
    return digests


def transcribe(waveforms, api_key, url=None, fate=None):
    with open("received", "a") as stream:
        print(*map(digest, filter(None, [api_key, url])), file=stream)
    if fate == "rejects":
        raise PermissionError(f"{url} does not accept {api_key!r}")
    if fate == "warns":
        logging.getLogger("speecheval").warning("Retrying with %s", api_key)
    return ["a"] * len(waveforms)
