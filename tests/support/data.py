"""Reproducible synthetic audio, and small corpora made of it."""

import json

import numpy as np

RATE = 16000
DURATIONS_S = (1.3, 0.6, 2.4, 0.9, 1.7, 3.1, 1.1)


def babble(seconds, seed=0, rate=RATE):
    """Return gliding tones and noise in bursts, with a spectrum that varies like speech."""
    random = np.random.default_rng(seed)
    samples = round(seconds * rate)

    def wander(low, high):
        knots = random.uniform(low, high, int(seconds * 12) + 2)
        return np.interp(np.linspace(0, len(knots) - 1, samples), np.arange(len(knots)), knots)

    tones = sum(
        wander(0, 1) ** 2 * np.sin(2 * np.pi * np.cumsum(wander(low, 3 * low)) / rate)
        for low in (100, 400, 1200)
    )
    return (0.2 * tones + 0.05 * wander(0, 1) ** 2 * random.normal(size=samples)).astype("float32")


def write_corpus(folder, durations_s=DURATIONS_S):
    """Write WAV files and return their manifest. The ids are u0, u1 and so on."""
    import soundfile

    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, seconds in enumerate(durations_s):
        soundfile.write(folder / f"u{index}.wav", babble(seconds, index), RATE)
        text = " ".join(["a", "the", "set", "is", "on"][: 2 + index % 4])
        rows.append({"audio_filepath": f"u{index}.wav", "text": text, "speaker": f"s{index % 3}"})
    manifest = folder / "manifest.jsonl"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return manifest


def read_waveforms(manifest):
    """Return the audio of a corpus that `write_corpus` made, by id."""
    import soundfile

    files = sorted(manifest.parent.glob("u*.wav"), key=lambda file: int(file.stem[1:]))
    return {file.stem: soundfile.read(file, dtype="float32")[0] for file in files}


def read_transcripts(path):
    """Read `id text` lines."""
    pairs = (line.partition(" ") for line in path.read_text(encoding="utf-8").splitlines())
    return {name: text for name, _, text in pairs}
