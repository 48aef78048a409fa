"""Read the spoken text of an SRT or WebVTT file."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from speecheval.errors import RequestError, first_line
from speecheval.io.tables import read_text

TIMING_LINE = re.compile(r"\s*\d+(:\d+){1,2}[,.]\d+\s*-[- ]?>\s*\d")
_SRT_TIMES = re.compile(r"\d+:\d+:\d+[,.]\d+ *--> *\d+:\d+:\d+")
_VTT_BLOCK_WITHOUT_SPEECH = ("WEBVTT", "NOTE", "STYLE", "REGION")
# Styles, voices, ruby readings, word times and positions.
_MARKUP = re.compile(
    r"<rt>.*?(</rt>|(?=</ruby>))"
    r"|</?([bciusv]|font|lang|ruby|span)([ .][^<>]*)?>|<\d[\d:.]+>|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"<br\s*/?>|\\[Nh]")
_NEW_SPEAKER = re.compile(r"(?<!\S)>>+")
_WORD_TIME = re.compile(r"<\d[\d:.]+><c>")


def srt_text(path: Path) -> str:
    import srt

    content = _without_edge_spaces(read_text(path))
    for number, line in enumerate(content.split("\n"), 1):
        if TIMING_LINE.match(line) and not _SRT_TIMES.match(line):
            raise RequestError(
                f"{path}:{number}: SRT's times are `00:00:01,000 --> 00:00:02,000`, not {line!r}."
            )
    try:
        cues = sorted(srt.parse(content), key=lambda cue: cue.start)
    except srt.SRTParseError as error:
        number = content.count("\n", 0, error.expected_start) + 1
        raise RequestError(
            f"{path}:{number}: this is not SRT: {error.unmatched_content.strip()[:60]!r}. "
            "A cue is a number, a line of times, and its text."
        ) from error
    except (srt.TimestampParseError, OverflowError, ValueError) as error:
        raise RequestError(f"{path} is not SRT: {first_line(error)}") from error
    return _spoken_text(path, [cue.content for cue in cues])


def vtt_text(path: Path) -> str:
    import webvtt

    content = read_text(path)
    # YouTube's rolling captions start a cue's text with a line that holds only a space.
    if not _WORD_TIME.search(content):
        content = _without_edge_spaces(content)
    content = content.lstrip()
    if not content.startswith("WEBVTT"):
        raise RequestError(f"{path} is not WebVTT: its first line must be WEBVTT.")
    # The parser skips any block that it cannot read, which would silently drop words.
    for block in re.split(r"\n\n+", content):
        lines = block.strip().split("\n")
        is_cue = any(re.match(r"[\d:]+\.\d+\s*-->\s*[\d:]+\.\d", line) for line in lines[:2])
        if block.strip() and not (is_cue or block.startswith(_VTT_BLOCK_WITHOUT_SPEECH)):
            raise RequestError(
                f"{path} has text outside a cue, or a cue whose times are not "
                f"`00:01.000 --> 00:02.000`: {block.strip()[:60]!r}"
            )
    try:
        captions = webvtt.from_string(content).captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise RequestError(f"{path} is not WebVTT: {first_line(error)}") from error
    if len(captions) != sum(bool(TIMING_LINE.match(line)) for line in content.split("\n")):
        raise RequestError(f"{path} has a cue whose times are not `00:01.000 --> 00:02.000`.")
    cues = sorted(captions, key=lambda cue: cue.start_in_seconds)
    return _spoken_text(path, [cue.raw_text for cue in cues])


def _without_edge_spaces(content: str) -> str:
    return "\n".join(line.strip() for line in content.split("\n"))


def _spoken_text(path: Path, texts: Sequence[str]) -> str:
    """Join subtitle cues into plain text, without the repeats due to highlighting or scrolling."""
    lines = [line for text in _without_highlight_repeats(texts) for line in text.split("\n")]
    if damaged := [line for line in lines if "-->" in line or TIMING_LINE.match(line)]:
        raise RequestError(f"{path} has a cue whose times cannot be read: {damaged[0][:60]!r}")
    if any(map(_WORD_TIME.search, lines)):
        lines = list(_without_rolling_repeats(lines))
    return " ".join(filter(None, map(_plain_text, lines)))


def _without_highlight_repeats(texts: Sequence[str]) -> Iterator[str]:
    """Drop the repeated cues that Whisper's --highlight_words writes, one per underlined word."""
    previous, underlined_at = None, -1
    for text in texts:
        plain, position = _plain_text(text), text.find("<u>")
        starts_again = 0 <= position <= underlined_at
        if plain == previous and underlined_at >= 0 and not starts_again:
            underlined_at = max(position, underlined_at)
        else:
            yield text
            previous, underlined_at = plain, position


def _without_rolling_repeats(lines: Sequence[str]) -> Iterator[str]:
    """Keep one copy of each line that YouTube's captions repeat as the text scrolls up."""
    previous = None
    for line in lines:
        if plain := _plain_text(line):
            if plain != previous or _WORD_TIME.search(line):
                yield line
            previous = plain


def _plain_text(text: str) -> str:
    text = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub(" ", text)))
    return " ".join(_NEW_SPEAKER.sub(" ", text).split())
