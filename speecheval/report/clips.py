"""Encode the audio of a stored run's utterances as MP3, to play on the report's web page."""

import io
from base64 import b64encode
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from speecheval.console import log
from speecheval.results.run import Run

_SAMPLE_RATE = 16_000


def encode_clips(run: Run, ids: Collection[str]) -> dict[str, str]:
    """Return each utterance's MP3 in base64. Unreadable audio is left out, with a warning."""
    import soundfile

    from speecheval.corpus.audio.errors import AudioError
    from speecheval.corpus.audio.files import inspect_file
    from speecheval.corpus.audio.recording import Recording, read_samples, resample

    @cache
    def open_recording(path: str | None, track: int | None) -> Recording:
        if path is None or path.endswith("|"):
            raise AudioError("was held in memory" if path is None else "comes from a command")
        return inspect_file(Path(path), Path(spool), shared=True, track=track)

    def encode(row: Mapping[str, Any]) -> str:
        if "segment_ids" in row:
            raise AudioError("is a group of segments")
        recording = open_recording(row["audio_filepath"], row.get("audio_track"))
        start, frames = (round(row[key] * recording.rate) for key in ("offset", "duration"))
        if (row["channel"] or 0) >= recording.channels:
            raise AudioError("has changed since the run")
        samples = read_samples(recording, start, frames, row["channel"])
        samples = resample(samples, recording.rate, _SAMPLE_RATE)
        file = io.BytesIO()
        soundfile.write(file, samples.clip(-1, 1), _SAMPLE_RATE, format="MP3")
        return b64encode(file.getvalue()).decode()

    clips, problems, wanted = {}, [], set(ids)
    with TemporaryDirectory(prefix="speecheval-") as spool:
        for row in run.utterances():
            if row["id"] not in wanted:
                continue
            try:
                clips[row["id"]] = encode(row)
            except (AudioError, soundfile.LibsndfileError) as error:
                problems.append(f"{row['audio_filepath'] or row['id']} {error}")
    if problems:
        log.warning("The page lacks the audio of %d utterances: %s.", len(problems), problems[0])
    return clips
