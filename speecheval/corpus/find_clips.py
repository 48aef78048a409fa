"""Check each utterance's audio, and make a Clip: the channel and range of samples to use."""

import subprocess
import uuid
from collections import Counter
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

from speecheval.console import counted, progress
from speecheval.corpus.audio.arrays import inspect_array
from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.ffmpeg import require_track
from speecheval.corpus.audio.files import inspect_file
from speecheval.corpus.audio.levels import channels_cancel
from speecheval.corpus.audio.recording import Recording
from speecheval.corpus.clip import Clip
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Command, Entry, Utterance
from speecheval.io.tables import BadRowError, Problem
from speecheval.measure.machine import usable_cores


def find_clips(
    entries: Sequence[Entry], options: CorpusOptions, spool: Path
) -> list[Clip | Problem]:
    """Return a Clip for each utterance with usable audio, and a Problem for every other entry.

    Any decoded copies of audio files are written to the folder `spool`.
    """
    entries = [_with_default_track(entry, options.track) for entry in entries]
    recordings = _inspect_all([each for each in entries if isinstance(each, Utterance)], spool)
    channel = options.channel_number
    return [
        _clip(entry, recordings[_source(entry)], channel) if isinstance(entry, Utterance) else entry
        for entry in entries
    ]


def _with_default_track(entry: Entry, track: int | None) -> Entry:
    if track is not None and isinstance(entry, Utterance) and entry.track is None:
        return replace(entry, track=track)
    return entry


def _source(utterance: Utterance) -> Hashable:
    return utterance.audio_key, utterance.track, utterance.sample_rate


def _inspect_all(
    utterances: Sequence[Utterance], spool: Path
) -> dict[Hashable, Recording | AudioError]:
    """Check each audio source once, however many utterances use it.

    A source is a file, an array, or a shell command that outputs audio.
    """
    uses = Counter(map(_source, utterances))
    examples = {_source(each): each for each in utterances}

    def inspect(source: Hashable) -> Recording | AudioError:
        audio, track = examples[source].audio, examples[source].track
        try:
            if not isinstance(audio, Path | Command):
                require_track(track, tracks=1)
                return inspect_array(audio, examples[source].sample_rate)
            path = audio if isinstance(audio, Path) else _run_command(audio, spool)
            return inspect_file(path, spool, shared=uses[source] > 1, track=track)
        except AudioError as error:
            return AudioError(str(error))  # The original's traceback would keep audio in memory.

    found, pending = {}, iter(uses)
    with (
        ThreadPoolExecutor(min(16, usable_cores())) as pool,
        progress("Checking audio", total=len(uses), unit="file") as bar,
    ):
        while batch := list(islice(pending, 256)):
            for source, result in zip(batch, pool.map(inspect, batch), strict=True):
                found[source] = result
                bar.update()
    return found


def _run_command(command: Command, spool: Path) -> Path:
    path = spool / uuid.uuid4().hex
    with path.open("wb") as output:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.line],
            cwd=command.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            check=False,
        )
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
        start, frames = _frame_range(utterance, recording)
        clip = Clip(utterance, recording, start=start, frames=frames)
        energies = recording.mix_energies if clip.is_mixed else None
        if energies is not None and channels_cancel(energies, start, frames):
            raise BadRowError(
                f"the channels of {utterance.audio_name} cancel when they are mixed down, as they "
                "are in opposite phase. Choose one with data.channel=0, or with a column channel"
            )
        return clip
    except BadRowError as error:
        return Problem(utterance.where, str(error), utterance.id)


def _with_channel(utterance: Utterance, recording: Recording, default: int | None) -> Utterance:
    """Return the utterance with its audio channel chosen, or raise BadRowError.

    If the corpus names no channel for the utterance, `default` (the `data.channel` setting) is
    used. If that is None too, Kaldi corpora use the first channel, and other corpora mix down.
    """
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


def _frame_range(utterance: Utterance, recording: Recording) -> tuple[int, int]:
    """Return an utterance's first frame in its recording, and its number of frames."""
    length_s, offset_s = recording.frames / recording.rate, utterance.offset_s or 0.0
    end_s = length_s if utterance.duration_s is None else offset_s + utterance.duration_s
    if offset_s >= length_s or end_s > length_s + utterance.max_overrun_s:
        reach = f"starts at {offset_s:g}" if offset_s >= length_s else f"ends at {end_s:g}"
        raise BadRowError(f"it {reach} s, past the end of {utterance.audio_name} at {length_s:g} s")
    if utterance.offset_s is None and end_s >= length_s - utterance.max_overrun_s:
        return 0, recording.frames
    start = round(offset_s * recording.rate)
    return start, min(round(end_s * recording.rate), recording.frames) - start
