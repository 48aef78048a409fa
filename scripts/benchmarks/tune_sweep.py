"""What `tune` named, beside a sweep of every runtime and precision at batch 1, 4 and 16.

    speecheval tune model=wav2vec2 data=librispeech format=json > tuned.json
    python scripts/benchmarks/tune_sweep.py tuned.json model=wav2vec2 --data path/to/LibriSpeech

Each of the sweep's settings is an ordinary run on groups of 16 utterances of like length, and the
sweep's time is worked out from those, with no loading. Its fastest then meet the named one in
turns.
"""

import argparse
import json
import tempfile
from pathlib import Path

import soundfile
from cpu import in_new_process
from tabulate import tabulate
from turns import by_length, spread_groups

import speecheval
from speecheval.config.arguments import parse_arguments
from speecheval.errors import UnsupportedError
from speecheval.tune.request import Request

SIZES, FINALISTS = (1, 4, 16), 2


def speeds(shared: list[str], settings: list[str]) -> dict[str, float]:
    """Return each setting's audio over its elapsed time, or nothing if they cannot run here."""
    try:
        return {k: speecheval.evaluate([*shared, *k.split()]).row["wall_rtfx"] for k in settings}
    except UnsupportedError:
        return {}


def write_sample(data: str | None, groups: int, manifest: Path) -> float:
    """Return the seconds of audio in the whole split."""
    ordered = by_length(data)
    chosen = (each for group in spread_groups(ordered, groups, max(SIZES)) for each in group)
    manifest.write_text("".join(json.dumps({"audio": str(each.audio)}) + "\n" for each in chosen))
    return sum(soundfile.info(each.audio).duration for each in ordered)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tuned", type=Path, help="tune's JSON")
    parser.add_argument("words", nargs="+", help="keys as tune takes them, but for the data")
    parser.add_argument("--data", help="a LibriSpeech folder")
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tuned, request = (
        json.loads(options.tuned.read_bytes()),
        Request.of(parse_arguments(options.words)),
    )
    (chosen,) = (each for each in tuned["candidates"] if each["status"] == "chosen")
    named, swept = " ".join(chosen["overrides"]), {}
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.jsonl")
        audio_s = write_sample(options.data, options.groups, manifest)
        shared = [*request.shared.typed, "data=manifest", f"data.path={manifest}"]
        shared += [f"output.dir={folder}", "warmup=1"]
        for kind in request.arithmetics():
            swept |= in_new_process(
                speeds, shared, [f"{' '.join(kind)} batch_size={n}" for n in SIZES]
            )
        ranked = sorted(swept, key=swept.get, reverse=True)
        print(tabulate([(k, swept[k]) for k in ranked], ["", "RTFx"], "github", ".1f"), flush=True)
        final = {setting: [] for setting in (named, *ranked[:FINALISTS])}
        for _ in range(options.rounds):
            for setting, taken in final.items():
                taken += in_new_process(speeds, shared, [setting]).values()
    for setting, taken in final.items():
        print(setting, *(f"{each:.1f}" for each in taken))
    sweep_s = sum(audio_s / each for each in swept.values())
    best, tune_s = max(max(final[k]) for k in ranked[:FINALISTS]), tuned["elapsed_s"]
    print(f"The named setting has {max(final[named]) / best:.2f} of the speed of the sweep's best.")
    print(f"tune took {tune_s:.0f} s: {tune_s / sweep_s:.1%} of the {len(swept)} settings' time.")


if __name__ == "__main__":
    main()
