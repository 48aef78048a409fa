"""Speak the sample corpus into data/sample with three Piper voices.

    pip install piper-tts huggingface-hub soundfile soxr
    python scripts/make_sample.py

Piper's noise is turned off, so the same voices and runtime give the same audio again.
"""

import json
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

FOLDER = Path(__file__).parents[1] / "data" / "sample"
RATE = 16_000
SILENCE_S = 0.15
PEAK = 0.25
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
SENTENCES = (
    "The morning train was late again.",
    "Please leave the key under the garden gate.",
    "A small boat drifted across the lake.",
    "She opened the window and listened to the rain.",
    "We walked home along the river.",
    "The children built a tower of wooden blocks.",
    "Good morning.",
    "Where did you put the yellow basket?",
    "The old clock in the hall has stopped.",
    "Nobody knew who had written the letter.",
    "Thank you very much.",
    "He carried the heavy box up the stairs.",
    "When the storm had passed, the farmer went out to count his sheep and mend the fence.",
    "The library closes early in the winter.",
    "I don't think that it will snow today.",
    "Fresh bread was cooling on the table.",
    "Turn left at the bridge and follow the road until you reach the village.",
    "Come in and sit down.",
    "Her brother plays music in the evening.",
    "The doctor asked him to rest for a week.",
    "A gentle wind moved through the tall grass, and the birds began to sing.",
    "How long have you been waiting?",
    "They painted the kitchen a pale green.",
    "The last light faded behind the hills.",
)


def load_voice(name: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    return PiperVoice.load(model, config)


def speak(voice: PiperVoice, text: str) -> np.ndarray:
    chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    audio = soxr.resample(audio, voice.config.sample_rate, RATE, "HQ")
    return np.pad(audio * PEAK / np.abs(audio).max(), round(SILENCE_S * RATE))


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = []
    for first, (speaker, model) in enumerate(VOICES.items()):
        voice = load_voice(model)
        for number, text in enumerate(SENTENCES[first :: len(VOICES)], 1):
            name = f"{speaker}-{number}"
            soundfile.write(FOLDER / f"{name}.flac", speak(voice, text), RATE, compression_level=1)
            rows.append(
                {"id": name, "audio_filepath": f"{name}.flac", "text": text, "speaker": speaker}
            )
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (FOLDER / "manifest.jsonl").write_text(lines, encoding="utf-8")
    clips = [
        soundfile.read(FOLDER / f"{name}.flac", dtype="int16")[0] for name in ("john-6", "cori-7")
    ]
    np.save(FOLDER.parent / "speech.npy", np.concatenate(clips))


if __name__ == "__main__":
    main()
