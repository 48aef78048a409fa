"""From utterances to clips: each one's audio is opened once, and its stretch and channel found."""

import subprocess
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from speecheval.console import counted, progress
from speecheval.corpus.arrays import inspect_array
from speecheval.corpus.audio import Recording, inspect
from speecheval.corpus.clip import Clip
from speecheval.corpus.compressed import AudioError, require_track
from speecheval.corpus.group_keys import audio_key
from speecheval.corpus.levels import channels_cancel
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Command, Entry, Utterance
from speecheval.io.tables import BadRowError, Problem
from speecheval.measure.machine import usable_cores


@dataclass(frozen=True)
class _Audio:
    """A file's track, a command or an array, as a key that its utterances share."""

    key: object
    utterance: Utterance = field(compare=False)

    @classmethod
    def of(cls, utterance: Utterance) -> "_Audio":
        return cls((audio_key(utterance), utterance.track, utterance.sample_rate), utterance)


def find_clips(
    entries: Sequence[Entry], options: CorpusOptions, spool: Path
) -> list[Clip | Problem]:
    """Check each utterance against its audio. Audio that is kept decoded goes under `spool`."""
    if options.track is not None:
        entries = [_with_track(entry, options.track) for entry in entries]
    recordings = _inspect_all([_Audio.of(e) for e in entries if isinstance(e, Utterance)], spool)
    channel = options.channel_number
    return [
        _clip(entry, recordings[_Audio.of(entry)], channel)
        if isinstance(entry, Utterance)
        else entry
        for entry in entries
    ]


def _with_track(entry: Entry, track: int) -> Entry:
    if isinstance(entry, Utterance) and entry.track is None:
        return replace(entry, track=track)
    return entry


def _inspect_all(sources: Sequence[_Audio], spool: Path) -> dict[_Audio, Recording | AudioError]:
    uses = Counter(sources)

    def attempt(source: _Audio) -> Recording | AudioError:
        audio, track = source.utterance.audio, source.utterance.track
        try:
            if not isinstance(audio, Path | Command):
                require_track(track, tracks=1)
                return inspect_array(audio, source.utterance.sample_rate)
            path = audio if isinstance(audio, Path) else _run_command(audio, spool)
            return inspect(path, spool, shared=uses[source] > 1, track=track)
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


def _clip(
    utterance: Utterance, recording: Recording | AudioError, default_channel: int | None
) -> Clip | Problem:
    try:
        if isinstance(recording, AudioError):
            raise BadRowError(f"{utterance.audio_name} {recording}")
        if utterance.sample_rate not in (None, recording.rate):
            raise BadRowError(
                f"it gives sample_rate={utterance.sample_rate}, and {utterance.audio_name} is at "
                f"{recording.rate} Hz"
            )
        utterance = _with_channel(utterance, recording, default_channel)
        clip = Clip(utterance, recording, *_stretch(utterance, recording))
        energies = recording.mix_energies if clip.is_mixed else None
        if energies is not None and channels_cancel(energies, clip.start, clip.frames):
            raise BadRowError(
                f"the channels of {utterance.audio_name} cancel when they are mixed down, as they "
                "are in opposite phase. Choose one with data.channel=0, or with a column channel"
            )
        return clip
    except BadRowError as error:
        return Problem(utterance.origin or utterance.id, str(error), utterance.id)


def _with_channel(utterance: Utterance, recording: Recording, default: int | None) -> Utterance:
    """Settle the channel: the row's own, then `data.channel`, then the layout's rule."""
    if utterance.stated_channels not in (None, recording.channels):
        raise BadRowError(
            f"it states {counted(utterance.stated_channels or 0, 'channel')}, and "
            f"{utterance.audio_name} has {recording.channels}"
        )
    if utterance.channel is None:
        has_several = recording.channels > 1
        if utterance.side is not None:
            utterance = replace(utterance, channel=utterance.side if has_several else None)
        elif default is not None and (has_several or default > 0):
            utterance = replace(utterance, channel=default, first_channel=False)
        elif utterance.first_channel and has_several:
            utterance = replace(utterance, channel=0)
        elif utterance.channel_hint and has_several:
            raise BadRowError(
                f"its {utterance.channel_hint} may name a channel of {utterance.audio_name}. If it "
                f"counts from 0 or from A, set data.columns.channel={utterance.channel_hint}. "
                "data.columns.channel= mixes the channels down"
            )
    if (utterance.channel or 0) >= recording.channels:
        raise BadRowError(
            f"it asks for channel {utterance.channel} (counting from 0) of "
            f"{utterance.audio_name}, which has {recording.channels}"
        )
    return utterance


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
