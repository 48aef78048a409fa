"""Stored runs made from given transcripts and times, with no model behind them."""

import json
from pathlib import Path

from speecheval.config.job import Job
from speecheval.io.files import compute_digest
from speecheval.measure.clock import STAGES
from speecheval.results.csv_file import csv_text
from speecheval.results.store import Store
from speecheval.scoring.normalizers import Normalizer, basic
from speecheval.scoring.score import score
from speecheval.scoring.wer import Transcript

STORE = Store(Path("outputs"), Path("outputs/results.csv"))
WORDS = "one two three four five six seven eight nine ten"
REFERENCES = (WORDS,) * 40
HOSTILE = ("<script>window.ran=1</script>", "=1+1", "a_b & 5%", '[x]|$\\alpha$ ~^#{--}*`"')


def with_errors(count, words=1):
    """Return the references with `words` wrong in each of the first `count`."""
    wrong = " ".join(["oops"] * words + WORDS.split()[words:])
    return [wrong] * count + list(REFERENCES[count:])


def save_run(
    hyps=REFERENCES, references=REFERENCES, *, rtfx=10.0, passes=(1,), speakers=None, config=None,
    machine=None, store=STORE, **columns,
):  # fmt: skip
    """Utterance i lasts 1 + i % 8 seconds, and is a batch. `passes` scale the time of one pass."""
    transcripts = [
        Transcript(f"u{i}", reference, text, speakers[i] if speakers else None, 1.0 + i % 8)
        for i, (reference, text) in enumerate(zip(references, hyps, strict=True))
    ]
    result = score(transcripts, Normalizer("basic", basic))
    audio_s = sum(each.duration_s for each in transcripts)
    shares = dict.fromkeys(STAGES, 0.0) | {"load": 5, "features": 0.1, "infer": 0.8, "decode": 0.1}
    row = {
        "model": "m", "model_path": "org/m", "data": "sample", "runtime": "torch", "threads": 2,
        "runtime_version": "1.0", "precision": "fp32", "device": "cpu", "device_name": "Chip",
        "batch_size": 1, "padding": "longest", "normalizer": "basic", "decoder": "greedy-ctc",
        "model_hash": "m1", "data_hash": compute_digest(list(references)), "audio_s": audio_s,
        "utterances": len(transcripts), "skipped": 0, "chunked": 0, "cut": 0, "rtf": 1 / rtfx,
        "rtfx": rtfx, **{f"{stage}_s": share * audio_s / rtfx for stage, share in shares.items()},
        **(result.columns() if result else {}), **columns,
    }  # fmt: skip
    job = Job({"warmup": 3, "repeats": len(passes), **(config or {})})
    interval = result and result.interval
    record = job.record(
        "ok",
        row,
        job_hash=compute_digest([columns, config, row["data_hash"]]),
        passes_s=[share * audio_s / rtfx for share in passes],
        interval=interval and {"drawn_by": interval.unit, "units": interval.units},
    )
    record["machine"] |= machine or {}
    utterances = [
        {"id": t.id, "text": t.text, "pred_text": t.pred_text, "speaker": t.speaker}
        | {"duration": t.duration_s, **(result.counts[i]._asdict() if result else {})}
        for i, t in enumerate(transcripts)
    ]
    batches = [
        {"utterances": 1, "rows": row["batch_size"]}
        | dict.fromkeys(("audio_s", "longest_s"), each.duration_s)
        | {f"{stage}_s": share * each.duration_s / rtfx for stage, share in shares.items()}
        for each in transcripts
    ]
    files = {
        "utterances.jsonl": "".join(json.dumps(each) + "\n" for each in utterances),
        "batches.csv": csv_text(batches, list(batches[0])),
    }
    return store.save(record, files)
