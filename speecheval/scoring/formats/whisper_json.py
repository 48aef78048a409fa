"""Read the JSON that Whisper and its reimplementations write for one recording."""

import json
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError
from speecheval.io.tables import read_text
from speecheval.scoring.text.writing_systems import count_unspaced

# The key of the segment list in the files of OpenAI and WhisperX, whisper.cpp, and transformers.
SEGMENT_KEYS = ("segments", "transcription", "chunks")


def whisper_text(path: Path) -> str:
    """Return the transcript in a Whisper JSON file, with any word pieces joined into words."""
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise RequestError(f"{path} is not one valid JSON document: {error}.") from error
    key, segments = _segments(document)
    texts = [_text(segment) for segment in segments]
    if None in texts:
        raise RequestError(
            f"{path} is not Whisper's JSON, which has a `text`, or `segments` that each have one."
        )
    pieces = list(filter(None, texts))
    joined = " ".join(pieces) if key == "segments" else _join_word_pieces(pieces)
    # The top-level `text` has the most reliable spacing. If the segments differ from it in more
    # than spacing, they were edited and take priority.
    whole = _text(document)
    if whole and (key == "chunks" or "".join(whole.split()) == "".join(joined.split())):
        joined = whole
    return " ".join(joined.split())


def _join_word_pieces(pieces: list[str]) -> str:
    """Join pieces that may be parts of words, as " Qu", "il" and "ter" are.

    Whisper starts each word with a space, except in scripts written without spaces. If no piece
    starts with a space, the pieces are whole words, such as those of a CTC model.
    """
    joined = "".join(pieces)
    has_own_spacing = any(piece[0].isspace() for piece in pieces) or count_unspaced(joined)
    return joined if has_own_spacing else " ".join(pieces)


def _segments(document: Any) -> tuple[str, list[Any]]:
    """Return the JSON key of a document's segment list, such as "chunks", and the list itself."""
    if isinstance(document, list):
        are_chunks = all(isinstance(each, dict) and "timestamp" in each for each in document)
        return "chunks" if are_chunks else "segments", document
    if isinstance(document, dict):
        for key in SEGMENT_KEYS:
            if isinstance(document.get(key), list) and (document[key] or "text" not in document):
                return key, document[key]
    return "segments", [document]


def _text(segment: Any) -> str | None:
    text = segment.get("text") if isinstance(segment, dict) else None
    return text if isinstance(text, str) else None
