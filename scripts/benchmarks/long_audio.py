"""Measure the WER on LibriSpeech chapters, as separate utterances and as long recordings.

python scripts/benchmarks/long_audio.py make LIBRISPEECH_SPLIT NOISE_FOLDER FOLDER [--minutes 20]
python scripts/benchmarks/long_audio.py run FOLDER CONDITION NAME [key=value ...]
python scripts/benchmarks/long_audio.py table FOLDER

`make` writes the same speech in four conditions:
    utterances  as LibriSpeech has them
    joined      each chapter as one recording
    pauses      joined, with pauses of 5 to 30 s, each filled with one of the noises
    noisy       joined, with the first noise (by file name) over everything at 5 dB SNR

`run` evaluates one condition and keeps the result under NAME. To measure another release, put it
on PYTHONPATH. `table` compares each result with the one named `default` for that condition.
"""

import argparse
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

import speecheval

RATE = 16_000
CONDITIONS = ("utterances", "joined", "pauses", "noisy")
# Short chapters put more speakers into the same minutes.
CHAPTER_S = (60, 200)
UTTERANCES_PER_PAUSE = 5
PAUSE_S = (5, 30)
PAUSE_BELOW_SPEECH_DB = (5, 30)
NOISY_SNR_DB = 5
RESAMPLINGS = 10_000


def choose_chapters(split: Path, minutes: float) -> Iterator[Path]:
    """Yield whole chapters, each by a different speaker, until they add up to `minutes`."""
    chapters = sorted(path.parent for path in split.glob("*/*/*.trans.txt"))
    random.Random(0).shuffle(chapters)
    speakers, total_s = set(), 0.0
    for chapter in chapters:
        duration_s = sum(soundfile.info(file).duration for file in chapter.glob("*.flac"))
        if chapter.parent in speakers or not CHAPTER_S[0] <= duration_s <= CHAPTER_S[1]:
            continue
        yield chapter
        speakers.add(chapter.parent)
        total_s += duration_s
        if total_s >= minutes * 60:
            return
    raise SystemExit(f"{split} has only {total_s / 60:.1f} minutes of short chapters.")


def read_noise(file: Path) -> np.ndarray:
    samples, rate = soundfile.read(file, always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def noise_below(speech: np.ndarray, noise: np.ndarray, samples: int, below_db: float) -> np.ndarray:
    """Repeat the noise to a length, at a mean power that is `below_db` under the speech's."""
    repeated = np.resize(noise, samples)
    return repeated * speech.std() / repeated.std() * 10 ** (-below_db / 20)


def make(split: Path, noise_folder: Path, folder: Path, minutes: float) -> None:
    noises = [read_noise(file) for file in sorted(noise_folder.iterdir())]
    pause_noises, rng = itertools.cycle(noises), random.Random(0)
    manifests: dict[str, list[dict[str, str]]] = {condition: [] for condition in CONDITIONS}
    folder.mkdir(parents=True, exist_ok=True)
    for chapter in choose_chapters(split.absolute(), minutes):
        (transcript,) = chapter.glob("*.trans.txt")
        texts = dict(line.split(" ", 1) for line in transcript.read_text().splitlines())
        files = [chapter / f"{name}.flac" for name in texts]
        speaker = chapter.parent.name
        manifests["utterances"] += [
            {"audio_filepath": str(file), "text": texts[file.stem], "speaker": speaker}
            for file in files
        ]
        utterances = [soundfile.read(file)[0] for file in files]
        joined, with_pauses = np.concatenate(utterances), []
        for index, utterance in enumerate(utterances):
            if index % UTTERANCES_PER_PAUSE == 2:
                samples = round(rng.uniform(*PAUSE_S) * RATE)
                below_db = rng.uniform(*PAUSE_BELOW_SPEECH_DB)
                with_pauses.append(noise_below(joined, next(pause_noises), samples, below_db))
            with_pauses.append(utterance)
        recordings = {
            "joined": joined,
            "pauses": np.concatenate(with_pauses),
            "noisy": joined + noise_below(joined, noises[0], len(joined), NOISY_SNR_DB),
        }
        for condition, samples in recordings.items():
            name = f"{condition}-{speaker}.flac"
            soundfile.write(folder / name, samples / max(1, np.abs(samples).max()), RATE)
            text = " ".join(texts.values())
            manifests[condition].append({"audio_filepath": name, "text": text, "speaker": speaker})
    for condition, rows in manifests.items():
        (folder / f"{condition}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(folder: Path, condition: str, name: str, overrides: list[str]) -> None:
    data = ["data=manifest", f"data.path={folder / condition}.jsonl", f"output.dir={folder}/runs"]
    result = speecheval.evaluate([*data, "warmup=0", *overrides])
    errors: dict[str, int] = {}
    for line in (result.folder / "utterances.jsonl").read_text().splitlines():
        utterance = json.loads(line)
        count = sum(utterance[kind] for kind in ("substitutions", "deletions", "insertions"))
        errors[utterance["speaker"]] = errors.get(utterance["speaker"], 0) + count
    record = {"condition": condition, "name": name, "errors": errors, "row": dict(result.row)}
    with (folder / "results.jsonl").open("a") as results:
        results.write(json.dumps(record) + "\n")


def describe_difference(errors: dict[str, int], baseline: dict[str, int]) -> str:
    """Format the difference in word errors, with a 95% interval from resampling the chapters."""
    differences = [errors[speaker] - baseline[speaker] for speaker in baseline if speaker in errors]
    resampled = np.random.default_rng(0).choice(differences, (RESAMPLINGS, len(differences)))
    low, high = np.percentile(resampled.sum(axis=1), [2.5, 97.5])
    return f"{sum(differences):+d} [{low:+.0f}, {high:+.0f}]"


def table(folder: Path) -> None:
    records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    latest = {(each["row"]["model"], each["condition"], each["name"]): each for each in records}
    print("| model | condition | run | WER | errors | default's errors minus these | missed, s |")
    print("|---|---|---|---|---|---|---|")
    for (model, condition, name), record in sorted(latest.items()):
        row, errors, difference = record["row"], record["errors"], ""
        if name != "default" and (default := latest.get((model, condition, "default"))):
            difference = describe_difference(default["errors"], errors)
        missed_s = row.get("missed_speech_s")
        missed = "" if missed_s is None else f"{missed_s:.1f}"
        print(
            f"| {model} | {condition} | {name} | {row['wer']:.2%} | "
            f"{sum(errors.values())} of {row['ref_words']:,} | {difference} | {missed} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(required=True)
    making, running, listing = (commands.add_parser(name) for name in ("make", "run", "table"))
    making.set_defaults(command=make)
    making.add_argument("split", type=Path)
    making.add_argument("noise_folder", type=Path)
    making.add_argument("folder", type=Path)
    making.add_argument("--minutes", type=float, default=20)
    running.set_defaults(command=run)
    running.add_argument("folder", type=Path)
    running.add_argument("condition", choices=CONDITIONS)
    running.add_argument("name")
    running.add_argument("overrides", nargs="*")
    listing.set_defaults(command=table)
    listing.add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)


if __name__ == "__main__":
    main()
