"""The JSON that Whisper and its reimplementations write for one recording."""

import json
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError
from speecheval.io.tables import read_text

# Where the segments are in OpenAI's and WhisperX's files, whisper.cpp's, and transformers'.
SEGMENT_KEYS = ("segments", "transcription", "chunks")


def whisper_text(path: Path) -> str:
    """Join the segments' texts, or take the whole text of a file that has no segments."""
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise RequestError(f"{path} is not one valid JSON document: {error}.") from error
    texts = [_text(segment) for segment in _segments(document)]
    if None in texts:
        raise RequestError(
            f"{path} is not Whisper's JSON, which has a `text`, or `segments` that each have one."
        )
    return " ".join(" ".join(filter(None, texts)).split())


def _segments(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        for key in SEGMENT_KEYS:
            if isinstance(document.get(key), list) and (document[key] or "text" not in document):
                return document[key]
    return [document]


def _text(segment: Any) -> str | None:
    text = segment.get("text") if isinstance(segment, dict) else None
    return text if isinstance(text, str) else None
