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

# Each unsupported format's name, its suffixes, and a pattern for one of its first lines.
_UNSUPPORTED = (
    ("SubStation Alpha subtitles", ".ass .ssa", r"\[Script Info\]|Dialogue: \w+(=\d)?,\d:"),
    ("TTML subtitles", ".ttml .dfxp .itt", r"(<\?xml.*)?<tt[ :>]"),
    ("SubViewer subtitles", ".sbv", r"\d+:\d\d:\d\d\.\d+,\d+:\d\d:\d\d\.\d+$"),
    ("MicroDVD subtitles", "", r"\{\d+\}\{\d+\}"),
    ("SAMI subtitles", ".smi .sami", r"(?i:<sami>)"),
    ("Scenarist captions", ".scc", r"Scenarist_SCC"),
    ("Whisper's console output", "", r"\[[\d:.]+s? *-+> *[\d:.]+s?\]"),
    ("Whisper's TSV", "", r"start\tend\ttext$"),
    ("LRC lyrics", ".lrc", r"\[\d\d:\d\d\.\d+\]"),
    ("a Praat TextGrid", ".textgrid", r'File type = "ooTextFile'),
    ("an ELAN annotation", ".eaf", r"<ANNOTATION_DOCUMENT"),
    ("a Transcriber annotation", ".trs", r"<!DOCTYPE Trans "),
    ("a CHAT transcript", ".cha", r"@Participants:"),
    ("RTTM", ".rttm", r"(SPEAKER|LEXEME|SPKR-INFO) \S+ \d .*<NA>"),
    ("an HTK master label file", ".mlf", r"#!MLF!#"),
    ("Rev's NLP format", ".nlp", r"token\|speaker\|ts\|"),
    ("an error report of icefall, Kaldi or SpeechBrain", "", r"%WER ?=? ?\d|PER-UTT DETAILS"),
    ("an alignment report of sclite", "", r"Scores: \(#C #S #D #I\)|<SYSTEM title="),
    ("fairseq's generation log", "", r"H-\d+\t-?\d+\.\d+\t"),
    ("XML", "", r"<\?xml"),
    ("a word processor's document", ".doc .docx .odt .rtf", ""),
    ("an Excel or OpenDocument spreadsheet", ".xls .xlsx .ods", ""),
    ("a PDF document", ".pdf", ""),
    ("a Parquet or Arrow table", ".parquet .arrow", ""),
)
# The keys that identify a service's response. They are at its top level or under `results`.
_UNSUPPORTED_JSON = {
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
    """Return a file's format, judged by its suffix or first lines, or None if it is unclear.

    A well-known but unsupported format raises an error. `key` is the setting that the error tells
    the user to change, such as `ref_format`. A JSON file with any of the fields in `id_columns` is
    taken to be a table of utterances.
    """
    suffix = format_suffix(path)
    for name, suffixes, _ in _UNSUPPORTED:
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
    for name, _, pattern in _UNSUPPORTED:
        if pattern and any(re.match(pattern, line) for line in head):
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
    for signature, name in _UNSUPPORTED_JSON.items():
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
    """Parse JSON, or return None if it is invalid. The file's reader reports the error later."""
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _refusal(path: Path, name: str, key: str) -> RequestError:
    return RequestError(
        f"{path} holds {name}, which speecheval does not read. Convert it to `id text` lines, CSV, "
        f"SRT or STM. If it is really in a supported format, set {key}."
    )
