"""Everything that can be wrong with a corpus, found before the model loads."""

import subprocess
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from speecheval.console import counted, log, progress
from speecheval.corpus.arrays import inspect_array
from speecheval.corpus.audio import Recording, inspect
from speecheval.corpus.compressed import AudioError
from speecheval.corpus.corpus import Clip, Corpus
from speecheval.corpus.groups import form_groups
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.sampling import take_sample
from speecheval.corpus.utterance import MAX_UTTERANCES, Command, Entry, Reader, Utterance
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.io.tables import BadRowError, Excluded, Problem, list_problems
from speecheval.measure.machine import usable_cores
from speecheval.scoring.normalizers import is_unscored
from speecheval.scoring.notation import require_well_formed, tell_of_notation
from speecheval.scoring.wer import MAX_CHARACTERS


@dataclass(frozen=True)
class _Array:
    """An array as a key: the utterances that are cut from one array share its recording."""

    identity: int
    sample_rate: int | None
    samples: object = field(compare=False)


Source = Path | Command | _Array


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
    unscored = [entry for entry in entries if isinstance(entry, Excluded)]
    entries = list(_check_rows([e for e in entries if not isinstance(e, Excluded)], options))
    if not grouping:
        entries = take_sample(entries, options)
    with tempfile.TemporaryDirectory(prefix="speecheval-", dir=scratch) as spool:
        recordings = _inspect_all(
            [_source(e) for e in entries if isinstance(e, Utterance)], Path(spool)
        )
        results = [
            _clip(e, recordings[_source(e)]) if isinstance(e, Utterance) else e for e in entries
        ]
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
                "Mend them, or go on without them with data.on_error=skip." if clips else "",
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


def _source(utterance: Utterance) -> Source:
    audio = utterance.audio
    return (
        audio
        if isinstance(audio, Path | Command)
        else _Array(id(audio), utterance.sample_rate, audio)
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
        other = first.setdefault((_source(own), clip.start, clip.frames, own.channel), own)
        if other.text != own.text:
            log.warning(
                "%s and %s have the very same audio and different references. If they are "
                "segments, their times were not read.",
                other.origin or other.id, own.origin or own.id,
            )  # fmt: skip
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
                "%d utterances, such as %s, have several channels and name none, so they %s.",
                len(found), found[0].utterance.origin or found[0].utterance.id, way,
            )  # fmt: skip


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
        require_well_formed((utterance.text or "") * utterance.sclite)
    except BadRowError as error:
        return str(error)
    if not all(
        (number or 0) >= 0
        for number in (utterance.offset_s, utterance.duration_s, utterance.channel)
    ):
        return "its offset, duration and channel cannot be negative"
    if isinstance(utterance.audio, Command) and not options.allow_commands:
        return (
            f"its audio comes from the command `{utterance.audio_name}`. "
            "If you trust it, set data.allow_commands=true"
        )
    return None


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _inspect_all(sources: Sequence[Source], spool: Path) -> dict[Source, Recording | AudioError]:
    uses = Counter(sources)

    def attempt(source: Source) -> Recording | AudioError:
        try:
            if isinstance(source, _Array):
                return inspect_array(source.samples, source.sample_rate)
            path = source if isinstance(source, Path) else _run_command(source, spool)
            return inspect(path, spool, shared=uses[source] > 1)
        except AudioError as error:
            return AudioError(str(error))  # Without its traceback, which holds audio.

    found, pending = {}, iter(uses)
    with (
        ThreadPoolExecutor(min(16, usable_cores())) as pool,
        progress("Checking audio", total=len(uses), unit="file") as bar,
    ):
        while group := list(islice(pending, 256)):
            for source, result in zip(group, pool.map(attempt, group), strict=True):
                found[source] = result
                bar.update()
    return found


def _run_command(command: Command, spool: Path) -> Path:
    path = spool / uuid.uuid4().hex
    with path.open("wb") as output:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.line],
            cwd=command.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE,
            check=False,
        )  # fmt: skip
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AudioError(f"failed with exit status {done.returncode}: {message}")
    return path


def _clip(utterance: Utterance, recording: Recording | AudioError) -> Clip | Problem:
    try:
        if isinstance(recording, AudioError):
            raise BadRowError(f"{utterance.audio_name} {recording}")
        if utterance.sample_rate not in (None, recording.rate):
            raise BadRowError(
                f"it gives sample_rate={utterance.sample_rate}, and {utterance.audio_name} is at "
                f"{recording.rate} Hz"
            )
        if utterance.channel is None and recording.channels > 1:
            utterance = replace(utterance, channel=0 if utterance.first_channel else utterance.side)
        if (utterance.channel or 0) >= recording.channels:
            raise BadRowError(
                f"it asks for channel {utterance.channel} (counting from 0) of "
                f"{utterance.audio_name}, which has {recording.channels}"
            )
        return Clip(utterance, recording, *_stretch(utterance, recording))
    except BadRowError as error:
        return Problem(utterance.origin or utterance.id, str(error), utterance.id)


def _stretch(utterance: Utterance, recording: Recording) -> tuple[int, int]:
    """Return the first frame and the number of frames."""
    length_s, offset_s = recording.frames / recording.rate, utterance.offset_s or 0.0
    end_s = length_s if utterance.duration_s is None else offset_s + utterance.duration_s
    if offset_s >= length_s or end_s > length_s + utterance.max_overrun_s:
        reach = f"starts at {offset_s:g}" if offset_s >= length_s else f"ends at {end_s:g}"
        raise BadRowError(f"it {reach} s, past the end of {utterance.audio_name} at {length_s:g} s")
    if utterance.offset_s is None and end_s >= length_s - utterance.max_overrun_s:
        return 0, recording.frames
    start = round(offset_s * recording.rate)
    return start, min(round(end_s * recording.rate), recording.frames) - start
