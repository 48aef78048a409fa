"""How long `report` takes on many runs, and how quick its page is on many utterances.

    python scripts/benchmarks/report.py runs [--runs 2000] [--utterances 120] [--keep DIR]
    python scripts/benchmarks/report.py page [--utterances 26000]

Every run has transcripts and times of its own. The peer of `runs` is a program that only reads
their utterances and calls jiwer. `page` needs chromium and chromedriver.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import speecheval
from speecheval.results.csv_file import csv_text
from speecheval.results.run_files import scored_fields
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.normalizers import built_in
from speecheval.scoring.score import score

VOCABULARY = [f"word{number}" for number in range(5000)]
PEER = """
import glob, json, sys, jiwer
for name in glob.glob(sys.argv[1] + "/runs/*/utterances.jsonl"):
    rows = [json.loads(line) for line in open(name)]
    jiwer.wer([row["text"] for row in rows], [row["pred_text"] for row in rows])
"""
ACTIONS = {
    "search": "search.value = 'word17'; search.dispatchEvent(new Event('input'))",
    "clear it": "search.value = ''; search.dispatchEvent(new Event('input'))",
    "sort": "order.selectedIndex ^= 2; order.dispatchEvent(new Event('change'))",
    "change a run": "second.selectedIndex ^= 3; second.dispatchEvent(new Event('change'))",
}


def make_runs(folder: Path, count: int, utterances: int) -> None:
    """Evaluate once, and write `count` variations of that run: ten batch sizes of each model."""
    draw, normalizer = random.Random(0), built_in("basic")
    references = [draw.choices(VOCABULARY, k=draw.randint(5, 35)) for _ in range(utterances)]
    data = [
        speecheval.Utterance(f"u{n}", np.zeros(160), " ".join(words), sample_rate=16000)
        for n, words in enumerate(references)
    ]
    first = speecheval.evaluate(
        [f"output.dir={folder}"], model=lambda waveforms: [""] * len(waveforms), data=data
    )
    record = json.loads((first.folder / "run.json").read_bytes())
    shutil.rmtree(folder)
    for number in range(count):
        model, size = divmod(number, 10)
        quality = random.Random(model).uniform(0.02, 0.12)
        rtf = draw.uniform(0.9, 1.1) / (4000 * quality**1.5 * (size + 1) ** 0.5)
        transcripts = [
            Transcript(
                f"u{n}", " ".join(ref), " ".join(w + "s" * (draw.random() < quality) for w in ref),
                f"s{n % 40}", len(ref) / 2.5 + n / utterances, {"accent": "abcde"[n % 5]},
            )
            for n, ref in enumerate(references)
        ]  # fmt: skip
        found = score(transcripts, normalizer)
        audio_s = sum(each.duration_s for each in transcripts)
        idle = {
            f"{s}_s": 0.0 for s in ("load", "features", "pad", "to_device", "to_host", "decode")
        }
        row = record["row"] | found.columns() | idle | {
            "run_id": f"r{number:05d}", "model": "hf", "model_path": f"org/model-{model}",
            "model_hash": str(model), "runtime": "torch", "precision": "fp32", "threads": 2,
            "decoder": "greedy-ctc", "padding": "longest", "batch_size": size + 1, "contention": 0,
            "audio_s": audio_s, "rtf": rtf, "rtfx": 1 / rtf, "infer_s": rtf * audio_s,
        }  # fmt: skip
        lines = (
            {"id": t.id, "text": t.text, "pred_text": t.pred_text, "speaker": t.speaker}
            | {"duration": t.duration_s, **fields}
            for t, fields in zip(
                transcripts, scored_fields(transcripts, normalizer, found), strict=True
            )
        )
        lengths = sorted(each.duration_s for each in transcripts)
        batches = [
            {"utterances": len(own), "rows": len(own), "audio_s": sum(own), "longest_s": own[-1]}
            | idle
            | {"infer_s": rtf * sum(own)}
            for own in (lengths[n : n + size + 1] for n in range(0, utterances, size + 1))
        ]
        (run := folder / "runs" / row["run_id"]).mkdir(parents=True)
        (run / "run.json").write_text(json.dumps(record | {"row": row}))
        (run / "utterances.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
        (run / "batches.csv").write_text(csv_text(batches, list(batches[0])))


def seconds(*words: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def time_report(folder: Path, rounds: int) -> None:
    report = ("-m", "speecheval", "report", f"output.dir={folder}")
    turns = [(seconds(*report), seconds("-c", PEER, str(folder))) for _ in range(rounds)]
    rows = [(ours, peer, ours / peer) for ours, peer in turns]
    print(tabulate(rows, ["report, s", "jiwer, s", "ratio"], "github", floatfmt=".1f"))


def time_page(folder: Path, rounds: int) -> None:
    from selenium import webdriver

    report_s = seconds("-m", "speecheval", "report", f"output.dir={folder}")
    page, options = folder.absolute() / "report" / "index.html", webdriver.ChromeOptions()
    os.environ["SE_OFFLINE"] = "true"
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    times: dict[str, list[float]] = {name: [] for name in ("open", *ACTIONS)}
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        for _ in range(rounds):
            browser.get(page.as_uri())
            times["open"].append(browser.execute_script("return performance.now()"))
            for name, script in ACTIONS.items():
                timed = f"const t = performance.now(); {script}; document.body.offsetHeight;"
                times[name].append(browser.execute_script(f"{timed} return performance.now() - t"))
    print(f"report took {report_s:.1f} s, and its page has {page.stat().st_size / 1e6:.1f} MB.")
    rows = [(name, statistics.median(each)) for name, each in times.items()]
    print(tabulate(rows, ["", "median ms"], "github", floatfmt=".0f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["runs", "page"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--utterances", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in, and to use again")
    options = parser.parse_args()
    runs, utterances = (2000, 120) if options.part == "runs" else (3, 26_000)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)) / f"benchmark-{options.part}"
        if not folder.exists():
            make_runs(folder, options.runs or runs, options.utterances or utterances)
        (time_report if options.part == "runs" else time_page)(folder, options.rounds)


if __name__ == "__main__":
    main()
