"""Everything that can be wrong with a corpus, found before the model loads."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from speecheval.console import counted, log
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.find_clips import find_clips
from speecheval.corpus.group_keys import audio_key
from speecheval.corpus.groups import form_groups
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.sampling import take_sample
from speecheval.corpus.utterance import MAX_UTTERANCES, Command, Entry, Reader, Utterance
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.io.tables import BadRowError, Excluded, Problem, list_problems
from speecheval.scoring.normalizers import is_unscored
from speecheval.scoring.notation import require_well_formed, tell_of_notation
from speecheval.scoring.wer import MAX_CHARACTERS


@contextmanager
def open_corpus(
    reader: Reader, options: CorpusOptions, scratch: Path | None = None
) -> Iterator[Corpus]:
    """Read and check a corpus. Audio decoded for it under `scratch` is deleted afterwards."""
    most = min(options.row_limit or MAX_UTTERANCES + 1, MAX_UTTERANCES + 1)
    entries = list(islice(reader.read(), most))
    if len(entries) > MAX_UTTERANCES:
        raise RequestError(f"The corpus is beyond the limit of {MAX_UTTERANCES:,} utterances.")
    grouping = None
    if options.group_by:
        entries, grouping = form_groups(entries, options)
    entries = [_excluded_if_unscored(entry) for entry in entries]
    unscored = [Excluded(e.origin, e.reason, e.id) for e in entries if isinstance(e, Excluded)]
    entries = list(_check_rows([e for e in entries if not isinstance(e, Excluded)], options))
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
                "No group can be scored, as each has one reference and a row that is left out:",
                unscored,
                "Give each segment its own reference, or choose other groups.",
            )
        if not clips:
            raise RequestError("The corpus has no utterances.")
        groups = grouping.groups(clips) if grouping else {}
        corpus = Corpus(clips, [*problems, *stranded, *unscored], groups)
        _tell_of_corpus(corpus)
        yield corpus


def _tell_of_corpus(corpus: Corpus) -> None:
    clips, scored = list(corpus.clips.values()), corpus.join(corpus.transcripts({}))
    tell_of_notation((each.text or "", each.sclite) for each in scored)
    _warn_of_channels(clips)
    _warn_of_shared_audio(clips)
    if corpus.groups:
        log.info("Scoring %s as %s.", counted(len(clips), "segment"), counted(len(scored), "group"))
    if corpus.skipped:
        log.warning(
            "Skipping %d utterances; the run's skipped.jsonl says why.", len(corpus.skipped)
        )
    unlabelled = [each.id for each in scored if each.text is None]
    if 0 < len(unlabelled) < len(scored):
        origin = None if corpus.groups else corpus.clips[unlabelled[0]].utterance.origin
        log.warning(
            "%d of %d utterances, such as %s, have no reference. They are transcribed and "
            "timed, and the error rates are of the others.",
            len(unlabelled),
            len(scored),
            origin or unlabelled[0],
        )
    if shortened := [c for c in clips if c.utterance.offset_s is None and not c.is_whole]:
        log.warning(
            "%d rows, such as %s, give a duration shorter than their file, and are cut to it.",
            len(shortened),
            shortened[0].utterance.origin or shortened[0].utterance.id,
        )


def _excluded_if_unscored(entry: Entry) -> Entry:
    if isinstance(entry, Utterance) and is_unscored(str(entry.text or "")):
        return Excluded(entry.origin, "its reference says to ignore it in scoring", entry.id)
    return entry


def _warn_of_shared_audio(clips: Sequence[Clip]) -> None:
    """Several references for the same audio are usually segments that have lost their times."""
    first: dict[object, Utterance] = {}
    for clip in clips:
        own = clip.utterance
        place = audio_key(own), own.track, own.channel, clip.start, clip.frames
        other = first.setdefault(place, own)
        if other.text != own.text:
            log.warning(
                "%s and %s have the very same audio and different references. If they are "
                "segments or sides of a call, their times or channels were not read.",
                other.origin or other.id,
                own.origin or own.id,
            )
            return


def _warn_of_channels(clips: Sequence[Clip]) -> None:
    ways = {
        "are mixed down to one": [clip for clip in clips if clip.is_mixed],
        "give their first, as in Kaldi": [
            clip for clip in clips if clip.utterance.first_channel and clip.recording.channels > 1
        ],
    }
    for way, found in ways.items():
        if found:
            log.warning(
                "%d utterances, such as %s, have several channels and name none, so they %s. "
                "data.channel chooses one.",
                len(found),
                found[0].utterance.origin or found[0].utterance.id,
                way,
            )


def _check_rows(entries: Sequence[Entry], options: CorpusOptions) -> Iterable[Entry]:
    first_seen: dict[str, str] = {}
    for entry in entries:
        if isinstance(entry, Problem):
            yield entry
            continue
        origin, reason = entry.origin or entry.id, _fault(entry, options)
        if (name := plain_id(entry.id)) in first_seen:
            reason = f"the id {entry.id} is used twice, first at {first_seen[name]}"
        first_seen.setdefault(name, origin)
        if reason:
            yield Problem(_printable(origin), _printable(reason), _printable(entry.id))
        else:
            yield entry


def _fault(utterance: Utterance, options: CorpusOptions) -> str | None:
    if not isinstance(utterance.text, str | None):
        return f"its text must be a string, not {type(utterance.text).__name__}"
    if not (
        isinstance(utterance.meta, Mapping) and all(isinstance(k, str) for k in utterance.meta)
    ):
        return "its meta must map the names of columns to their values"
    if not utterance.id.strip():
        return f"the utterance in {utterance.audio_name} has no id"
    if len(utterance.text or "") > MAX_CHARACTERS:
        return f"its transcript is beyond the limit of {MAX_CHARACTERS:,} characters"
    if (
        words := f"{utterance.id}{utterance.audio_name}{utterance.text}{utterance.speaker}"
    ) != _printable(words):
        return "its file name or text is not valid Unicode"
    try:
        if utterance.sclite:
            require_well_formed(utterance.text or "")
    except BadRowError as error:
        return str(error)
    if not all(
        (number or 0) >= 0
        for number in (utterance.offset_s, utterance.duration_s, utterance.channel)
    ):
        return "its offset, duration and channel cannot be negative"
    if not (utterance.track is None or (isinstance(utterance.track, int) and utterance.track >= 0)):
        return f"its track must be a whole number from 0, not {utterance.track!r}"
    if isinstance(utterance.audio, Command) and not options.allow_commands:
        return (
            f"its audio comes from the command `{utterance.audio_name}`. "
            "If you trust it, set data.allow_commands=true"
        )
    return None


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
