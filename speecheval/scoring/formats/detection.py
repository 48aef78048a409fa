"""Detect a transcript file's format, and refuse well-known unsupported formats by name."""

import json
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from speecheval.errors import RequestError
from speecheval.io.tables import column_key, filled_lines, read_text
from speecheval.scoring.formats.recogs import RECOGS_LINE
from speecheval.scoring.formats.recordings import format_suffix
from speecheval.scoring.formats.subtitles import TIMING_LINE
from speecheval.scoring.formats.whisper_json import SEGMENT_KEYS

Format = Literal[
    "text",
    "lines",
    "trn",
    "stm",
    "ctm",
    "table",
    "json",
    "srt",
    "vtt",
    "whisper",
    "seglst",
    "recogs",
]
_SUFFIXES: dict[str, Format] = {
    ".trn": "trn",
    ".stm": "stm",
    ".ctm": "ctm",
    ".csv": "table",
    ".json": "json",
    ".jsonl": "json",
    ".srt": "srt",
    ".vtt": "vtt",
    ".seglst": "seglst",
}
_HEAD_LINES = 20

_UNREAD_SUFFIXES = {
    ".ass .ssa": "SubStation Alpha subtitles",
    ".ttml .dfxp .itt": "TTML subtitles",
    ".sbv": "SubViewer subtitles",
    ".smi .sami": "SAMI subtitles",
    ".scc": "Scenarist captions",
    ".lrc": "LRC lyrics",
    ".textgrid": "a Praat TextGrid",
    ".eaf": "an ELAN annotation",
    ".trs": "a Transcriber annotation",
    ".cha": "a CHAT transcript",
    ".rttm": "RTTM",
    ".mlf": "an HTK master label file",
    ".nlp": "Rev's NLP format",
    ".doc .docx .odt .rtf": "a word processor's document",
    ".xls .xlsx .ods": "an Excel or OpenDocument spreadsheet",
    ".pdf": "a PDF document",
    ".parquet .arrow": "a Parquet or Arrow table",
}
# Each pattern matches the start of one of the file's first lines.
_UNREAD_LINES = {
    r"\[Script Info\]|Dialogue: \w+(=\d)?,\d:": "SubStation Alpha subtitles",
    r"(<\?xml.*)?<tt[ :>]": "TTML subtitles",
    r"\d+:\d\d:\d\d\.\d+,\d+:\d\d:\d\d\.\d+$": "SubViewer subtitles",
    r"\{\d+\}\{\d+\}": "MicroDVD subtitles",
    r"(?i:<sami>)": "SAMI subtitles",
    r"Scenarist_SCC": "Scenarist captions",
    r"\[[\d:.]+s? *-+> *[\d:.]+s?\]": "Whisper's console output",
    r"start\tend\ttext$": "Whisper's TSV",
    r"\[\d\d:\d\d\.\d+\]": "LRC lyrics",
    r'File type = "ooTextFile': "a Praat TextGrid",
    r"<ANNOTATION_DOCUMENT": "an ELAN annotation",
    r"<!DOCTYPE Trans ": "a Transcriber annotation",
    r"@Participants:": "a CHAT transcript",
    r"(SPEAKER|LEXEME|SPKR-INFO) \S+ \d .*<NA>": "RTTM",
    r"#!MLF!#": "an HTK master label file",
    r"token\|speaker\|ts\|": "Rev's NLP format",
    r"%WER ?=? ?\d|PER-UTT DETAILS": "an error report of icefall, Kaldi or SpeechBrain",
    r"Scores: \(#C #S #D #I\)|<SYSTEM title=": "an alignment report of sclite",
    r"H-\d+\t-?\d+\.\d+\t": "fairseq's generation log",
    r"<\?xml": "XML",
}
# Each set of keys is at the top of a service's response, or directly under its `results`.
_UNREAD_JSON = {
    ("transcripts", "items"): "Amazon Transcribe's JSON",
    ("jobName", "transcripts"): "Amazon Transcribe's JSON",
    ("metadata", "channels"): "Deepgram's JSON",
    ("result_index", "results"): "IBM Watson's JSON",
    ("format", "job", "results"): "Speechmatics' JSON",
    ("results", "alternatives"): "Google Speech-to-Text's JSON",
    ("recognizedPhrases",): "Azure Speech's JSON",
    ("combinedPhrases",): "Azure Speech's JSON",
    ("monologues",): "Rev's JSON",
    ("wireMagic", "events"): "YouTube's JSON3 captions",
}


def detect_format(path: Path, id_columns: Collection[str], key: str) -> Format | None:
    """Detect the format from a file's suffix or its first lines, or return None.

    A well-known but unsupported format raises an error that points to the config key `key`.
    JSON that has one of `id_columns` is always taken as a table of utterances.
    """
    suffix = format_suffix(path)
    for suffixes, name in _UNREAD_SUFFIXES.items():
        if suffix in suffixes.split():
            raise _refusal(path, name, key)
    by_suffix = _SUFFIXES.get(suffix)
    if by_suffix not in (None, "json"):
        return by_suffix
    if ".seglst." in path.name.lower():
        return "seglst"
    head = [line for _, line in islice(filled_lines(path), _HEAD_LINES)]
    if head and re.match(r'\{\s*("|$)|\[\s*(\{|$)', head[0]):
        return _json_format(path, head[0], ids=id_columns, key=key) or by_suffix
    if head and head[0].startswith("WEBVTT"):
        return "vtt"
    if any(map(TIMING_LINE.match, head)):
        return "srt"
    if head and RECOGS_LINE.fullmatch(head[0]):
        return "recogs"
    for pattern, name in _UNREAD_LINES.items():
        if any(re.match(pattern, line) for line in head):
            raise _refusal(path, name, key)
    return by_suffix


def _json_format(path: Path, first_line: str, *, ids: Collection[str], key: str) -> Format | None:
    document = _parse_json(first_line) or _parse_json(read_text(path))
    record = document[0] if isinstance(document, list) and document else document
    if not isinstance(record, dict):
        return None
    if isinstance(document, list) and {"seek", "text"} <= record.keys():
        return "whisper"  # A list of Whisper's segments, whose `id` only numbers them.
    if any(column_key(name) in ids for name in record):
        return None
    keys = {*record, *_result_keys(record)}
    for signature, name in _UNREAD_JSON.items():
        if keys.issuperset(signature):
            raise _refusal(path, name, key)
    if "session_id" in record and not record.keys().isdisjoint(("words", "start_time")):
        return "seglst"
    has_segments = any(isinstance(record.get(name), list) for name in SEGMENT_KEYS)
    is_whole_text = isinstance(document, dict) and isinstance(record.get("text"), str)
    if (has_segments or is_whole_text) and _parse_json(read_text(path)):
        return "whisper"
    return None


def _result_keys(record: dict[str, Any]) -> Collection[str]:
    results = record.get("results")
    if isinstance(results, list) and results:
        results = results[0]
    return results if isinstance(results, dict) else ()


def _parse_json(text: str) -> Any:
    """Parse JSON, or return None. The format's own reader reports any syntax error later."""
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _refusal(path: Path, name: str, key: str) -> RequestError:
    return RequestError(
        f"{path} holds {name}, which speecheval does not read. Convert it to `id text` lines, CSV, "
        f"SRT or STM. If it is really in a supported format, set {key}."
    )
