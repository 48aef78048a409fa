"""Write audio files and corpora for a test, and read them back as an evaluation would."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.errors import RequestError

RATE = 16000
# FFmpeg's encoder and the default sample rate for each suffix.
CODECS = {
    "mp3": ("libmp3lame", 44100),
    "m4a": ("aac", 44100),
    "webm": ("libopus", 48000),
    "opus": ("libopus", 48000),
}


def tone(hertz=440, seconds=1.0, rate=RATE):
    """Return a sine of amplitude 0.5, or one channel for each of a list of pitches."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * np.multiply.outer(time, hertz))).astype("float32")


def pitch(audio, rate=RATE):
    """Return the strongest frequency, to the nearest 10 Hz."""
    return round(np.abs(np.fft.rfft(audio)).argmax() * rate / len(audio), -1)


def write_audio(path, hertz=440, seconds=1.0, rate=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix[1:] in CODECS:
        codec, usual_rate = CODECS[path.suffix[1:]]
        rate = rate or usual_rate
        encode(path, [tone(hertz, seconds, rate)], rate=rate, codec=codec, options=options)
    else:
        options |= {"format": "NIST"} if path.suffix == ".sph" else {}
        soundfile.write(path, tone(hertz, seconds, rate or RATE), rate or RATE, **options)
    return path


def encode(path, tracks, *, rate, codec, kind=None, options=None):
    """Write a file with FFmpeg, with an audio track for each array of `tracks`."""
    import av

    layout = "mono" if tracks[0].ndim == 1 else "stereo"
    with av.open(str(path), "w", format=kind, options=options) as container:
        streams = [container.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        for stream, audio in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), format="flt", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])


def write_text(path, *lines):
    """Write a file of lines. Any line that is not a string is written as JSON."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    spelt = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    path.write_bytes("".join(f"{line}\n" for line in spelt).encode())
    return path


@dataclass(frozen=True)
class Heard:
    """An utterance as the model would receive it."""

    text: str | None
    speaker: str | None
    audio: np.ndarray

    @property
    def seconds(self):
        return len(self.audio) / RATE

    @property
    def pitch(self):
        return pitch(self.audio)


def hear(reader, **options):
    """Check a corpus, and return each utterance at 16 kHz by its id."""
    with open_corpus(reader, CorpusOptions(**options)) as corpus:
        return {
            name: Heard(
                clip.utterance.text, clip.utterance.speaker, clip.load(RATE, 0, clip.samples(RATE))
            )
            for name, clip in corpus.clips.items()
        }


def summary(reader, **options):
    """Return each utterance's id, text, pitch and length."""
    found = hear(reader, **options)
    return [(name, each.text, each.pitch, each.seconds) for name, each in found.items()]


def data_hash(reader, **options):
    with open_corpus(reader, CorpusOptions(**options)) as corpus:
        return corpus.digest


def refusal(reader, **options):
    """Return the message with which a corpus is refused."""
    with pytest.raises(RequestError) as caught:
        hear(reader, **options)
    return str(caught.value)
