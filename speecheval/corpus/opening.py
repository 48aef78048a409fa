"""Open a corpus: read its rows, check them and their audio, and report all problems at once."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.find_clips import find_clips
from speecheval.corpus.groups.forming import form_groups
from speecheval.corpus.groups.references import is_ignored
from speecheval.corpus.notices import log_notices
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.sampling import take_sample
from speecheval.corpus.utterance import (
    MAX_UTTERANCES,
    Command,
    Entry,
    ExcludedRow,
    Reader,
    Utterance,
)
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.io.tables import BadRowError, Problem, is_unicode, list_problems
from speecheval.scoring.error_counts import MAX_CHARACTERS
from speecheval.scoring.sclite_notation import require_well_formed


@contextmanager
def open_corpus(
    reader: Reader, options: CorpusOptions, scratch: Path | None = None
) -> Iterator[Corpus]:
    """Read and check a corpus, and yield it.

    Decoded copies of audio go into a new subfolder of `scratch`. The subfolder is deleted on exit.
    """
    most = min(options.row_limit or MAX_UTTERANCES + 1, MAX_UTTERANCES + 1)
    entries = list(islice(reader.read(), most))
    if len(entries) > MAX_UTTERANCES:
        raise RequestError(f"The corpus is beyond the limit of {MAX_UTTERANCES:,} utterances.")
    grouping = None
    if options.group_by:
        entries, grouping = form_groups(entries, options)
    entries, excluded = _separate_excluded(entries)
    entries = list(_check_rows(entries, options))
    if not grouping:
        entries = take_sample(entries, options)
    with tempfile.TemporaryDirectory(prefix="speecheval-", dir=scratch) as spool:
        results = find_clips(entries, options, Path(spool))
        problems = [result for result in results if isinstance(result, Problem)]
        stranded = grouping.stranded(problems) if grouping else []
        left_out = {each.id for each in stranded}
        clips = {
            result.utterance.id: result
            for result in results
            if isinstance(result, Clip) and result.utterance.id not in left_out
        }
        if problems and (options.on_error == "fail" or not clips):
            raise list_problems(
                f"{len(problems)} of the corpus's {len(results)} rows cannot be used:",
                problems,
                "Fix them, or go on without them with data.on_error=skip." if clips else "",
            )
        if stranded and not clips:
            raise list_problems(
                "No group can be scored. Each group has one reference for all of its segments, "
                "and lacks the audio of an excluded row:",
                excluded,
                "Give each segment its own reference, or choose other groups.",
            )
        if not clips:
            raise RequestError("The corpus has no utterances.")
        groups = grouping.groups(clips) if grouping else {}
        corpus = Corpus(clips, [*problems, *stranded, *excluded], groups)
        log_notices(corpus)
        yield corpus


def _separate_excluded(entries: Sequence[Entry]) -> tuple[list[Entry], list[Problem]]:
    """Return the rows to evaluate, and the rows that the corpus itself marks to be skipped."""
    kept, excluded = [], []
    for entry in entries:
        if isinstance(entry, ExcludedRow):
            excluded.append(Problem(entry.origin, entry.reason, entry.id))
        elif isinstance(entry, Utterance) and is_ignored(entry):
            reason = "its reference says to ignore it in scoring"
            excluded.append(Problem(entry.origin, reason, entry.id))
        else:
            kept.append(entry)
    return kept, excluded


def _check_rows(entries: Sequence[Entry], options: CorpusOptions) -> Iterator[Entry]:
    """Replace each utterance that has an invalid field or a repeated id with a Problem."""
    first_seen: dict[str, str] = {}
    for entry in entries:
        if isinstance(entry, Problem):
            yield entry
            continue
        name, reason = plain_id(entry.id), _fault(entry, options)
        if name in first_seen:
            reason = f"the id {entry.id} is used twice, first at {first_seen[name]}"
        first_seen.setdefault(name, entry.where)
        if reason:
            yield Problem(_printable(entry.where), _printable(reason), _printable(entry.id))
        else:
            yield entry


def _fault(utterance: Utterance, options: CorpusOptions) -> str | None:
    """Return the reason why an utterance's fields are invalid, or None if they are valid.

    The audio is not opened.
    """
    text, meta, track = utterance.text, utterance.meta, utterance.track
    if not isinstance(text, str | None):
        return f"its text must be a string, not {type(text).__name__}"
    if not (isinstance(meta, Mapping) and all(isinstance(key, str) for key in meta)):
        return "its meta must map the names of columns to their values"
    if not utterance.id.strip():
        return f"the utterance in {utterance.audio_name} has no id"
    if len(text or "") > MAX_CHARACTERS:
        return f"its transcript is beyond the limit of {MAX_CHARACTERS:,} characters"
    if not is_unicode(f"{utterance.id}{utterance.audio_name}{text}{utterance.speaker}"):
        return "its file name or text is not valid Unicode"
    try:
        if utterance.sclite:
            require_well_formed(text or "")
    except BadRowError as error:
        return str(error)
    numbers = utterance.offset_s, utterance.duration_s, utterance.channel
    if not all((number or 0) >= 0 for number in numbers):
        return "its offset, duration and channel cannot be negative"
    if not (track is None or (isinstance(track, int) and track >= 0)):
        return f"its track must be a whole number from 0, not {track!r}"
    if isinstance(utterance.audio, Command) and not options.allow_commands:
        return (
            f"its audio comes from the command `{utterance.audio_name}`. "
            "If you trust the command, set data.allow_commands=true"
        )
    return None


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
