"""Long recordings made of the sample corpus's speech, with a known time for every word."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
SAMPLE = Path(__file__).parents[2] / "data" / "sample"


@dataclass(frozen=True)
class Recording:
    """`clips` has each spoken clip's start and end in seconds, and its text."""

    samples: np.ndarray
    clips: list[tuple[float, float, str]]

    @property
    def text(self):
        return " ".join(text for _, _, text in self.clips)

    def save(self, name="talk"):
        """Write the audio and its reference, and return the overrides that name them."""
        soundfile.write(f"{name}.wav", self.samples, RATE, "FLOAT")
        Path(f"{name}.txt").write_text(self.text)
        return ["data=files", f"data.path={name}.wav", "warmup=0"]

    def transcribe(self, waveforms):
        """A perfect recognizer, for which each clip's words are spread evenly over its middle."""
        words = [
            (time_s, word)
            for start_s, end_s, text in self.clips
            for word, time_s in zip(
                text.split(),
                np.linspace(start_s + 0.3, end_s - 0.3, len(text.split())),
                strict=True,
            )
        ]
        texts = []
        for waveform in waveforms:
            start_s = self.samples.tobytes().index(waveform.tobytes()) / waveform.itemsize / RATE
            end_s = start_s + len(waveform) / RATE
            texts.append(" ".join(word for time_s, word in words if start_s <= time_s < end_s))
        return texts


def record(*parts, gains_db=None, noise_db=-60):
    """Join the sample's clips, named by id, and pauses, given in seconds, over white noise."""
    rows = map(json.loads, (SAMPLE / "manifest.jsonl").read_text().splitlines())
    texts = {row["id"]: row["text"] for row in rows}
    waveforms, clips, start_s = [], [], 0.0
    for part in parts:
        if isinstance(part, str):
            gain = 10 ** ((gains_db or {}).get(part, 0) / 20)
            waveforms.append(gain * soundfile.read(SAMPLE / f"{part}.flac")[0])
            clips.append((start_s, start_s + len(waveforms[-1]) / RATE, texts[part]))
        else:
            waveforms.append(np.zeros(round(part * RATE)))
        start_s += len(waveforms[-1]) / RATE
    samples = np.concatenate(waveforms)
    noise = np.random.default_rng(0).normal(0, 10 ** (noise_db / 20), len(samples))
    return Recording((samples + noise).astype("float32"), clips)
