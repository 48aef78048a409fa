"""Stored runs made from given transcripts and times, with no model behind them."""

import json
import shutil
from functools import cache, partial
from pathlib import Path

from speecheval.compare.comparison import compare
from speecheval.compare.criteria import Criteria
from speecheval.compare.systems import read_system
from speecheval.io.csv_text import csv_text
from speecheval.io.files import compute_digest
from speecheval.measure.clock import STAGES
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.report.building import build_study
from speecheval.results.data_columns import data_columns
from speecheval.results.run import Run
from speecheval.results.run_files import scored_fields
from speecheval.results.secrets import mask_record
from speecheval.results.store import Store, complete, new_id, timestamp
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.normalizers import BASIC_LABEL, built_in
from speecheval.scoring.score import score
from tests.support.cli import ROOT

STORE = Store(Path("outputs"), Path("outputs/results.csv"))
WORDS = "one two three four five six seven eight nine ten"
REFERENCES = (WORDS,) * 40
# Enough words for two runs with no difference to be within 0.2 points.
PLENTY = (WORDS,) * 1000
HOSTILE = ("<script>window.ran=1</script>", "=1+1", "a_b & 5%", '[x]|$\\alpha$ ~^#{--}*`"')


def with_errors(count, words=1, references=REFERENCES):
    """Return the references with `words` wrong in each of the first `count`."""
    wrong = " ".join(["oops"] * words + WORDS.split()[words:])
    return [wrong] * count + list(references[count:])


@cache
def _this_machine():
    return {"machine": describe_machine(), "versions": library_versions()}


def _record(columns, config, **metadata):
    """Return the content of a run.json. `config` needs only the keys that a test looks at."""
    row = {"run_id": new_id(), "started_at": timestamp(), **data_columns(config.get("data"))}
    context = {"config": config, "config_dirs": [], "launch_folder": str(Path.cwd())}
    return mask_record({"row": row | columns, **context, **_this_machine(), **metadata})


def save_failure(status, error, config=None, **columns):
    return STORE.save(_record({"status": status, "error": error, **columns}, config or {}), {})


def save_run(
    hyps=REFERENCES,
    references=REFERENCES,
    *,
    rtfx=10.0,
    passes=(1,),
    speakers=None,
    config=None,
    machine=None,
    store=STORE,
    ids=None,
    meta=None,
    fields=None,
    **columns,
):
    """Save a run in which utterance i lasts 1 + i % 8 seconds and is a batch of its own.

    `passes` has each timed pass's relative duration, and `fields` extra fields by utterance id.
    With `store=None`, the run is kept in memory.
    """
    transcripts = [
        Transcript(
            ids[i] if ids else f"u{i}",
            reference,
            text,
            speakers[i] if speakers else None,
            1.0 + i % 8,
            meta[i] if meta else {},
        )
        for i, (reference, text) in enumerate(zip(references, hyps, strict=True))
    ]
    normalizer = built_in(columns.get("normalizer", "basic"))
    result = score(transcripts, normalizer)
    audio_s = sum(each.duration_s for each in transcripts)
    shares = dict.fromkeys((*STAGES, "segment"), 0.0)
    shares |= {"load": 5, "features": 0.1, "infer": 0.8, "decode": 0.1}
    row = {
        "model": "m",
        "model_path": "org/m",
        "data": "sample",
        "runtime": "torch",
        "threads": 2,
        "runtime_version": "1.0",
        "precision": "fp32",
        "device": "cpu",
        "device_name": "Chip",
        "batch_size": 1,
        "padding": "longest",
        "normalizer": BASIC_LABEL,
        "decoder": "greedy-ctc",
        "model_hash": "m1",
        "data_hash": compute_digest(list(references)),
        "audio_s": audio_s,
        "utterances": len(transcripts),
        "skipped": 0,
        "chunked": 0,
        "cut": 0,
        "rtf": 1 / rtfx,
        "rtfx": rtfx,
        **{f"{stage}_s": share * audio_s / rtfx for stage, share in shares.items()},
        **(result.columns() if result else {}),
        **columns,
    }
    interval = result and result.interval
    record = _record(
        {"status": "ok"} | row,
        {"warmup": 3, "repeats": len(passes), **(config or {})},
        unordered_data_hash=compute_digest(sorted((t.id, t.text) for t in transcripts)),
        passes_s=[share * audio_s / rtfx for share in passes],
        interval=interval and {"drawn_by": interval.unit, "units": interval.units},
    )
    record["machine"] = record["machine"] | (machine or {})
    utterances = [
        {"id": t.id, "text": t.text, "pred_text": t.pred_text, "speaker": t.speaker}
        | {"duration": t.duration_s, **scored, **(fields or {}).get(t.id, {})}
        for t, scored in zip(
            transcripts, scored_fields(transcripts, normalizer, result), strict=True
        )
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
    return store.save(record, files) if store else Run(None, complete(record), files)


def save_large(wrong=0, **columns):
    """Save a run on 10,000 words, with one wrong in each of the first `wrong` utterances."""
    return save_run(with_errors(wrong, 1, PLENTY), PLENTY, **columns)


def save_cell(model, test_set, wrong=0, *, size=100, config=None, **columns):
    """Save a model's run on a named set of `size` utterances, of which `wrong` have an error."""
    references = (WORDS,) * size
    return save_run(
        with_errors(wrong, 1, references),
        references,
        model="hf",
        model_path=f"org/{model}",
        model_hash=model,
        data_hash=test_set,
        test_set=test_set,
        config={"data": {"test_set": test_set}, **(config or {})},
        ids=[f"{test_set}-{number}" for number in range(size)],
        **columns,
    )


# The same runs in memory, for tests that need no output folder.
make_run = partial(save_run, store=None)
make_large = partial(save_large, store=None)
make_cell = partial(save_cell, store=None)


def save_released(schema=2, *, overrides="", config=None, **columns):
    """Copy the first run of a released folder under a new id, as if it had had these settings.

    `overrides` are added to its own, and each node of `config` is merged into the stored one.
    """
    source = min((ROOT / f"tests/released/schema-{schema}/runs").iterdir())
    folder = shutil.copytree(source, STORE.folder(run_id := new_id()))
    record = json.loads((folder / "run.json").read_text())
    typed = f"{record['row']['overrides']} {overrides}".strip()
    record["row"] |= {"run_id": run_id, "started_at": timestamp(), "overrides": typed, **columns}
    for group, node in (config or {}).items():
        record["config"][group] |= node
    (folder / "run.json").write_text(json.dumps(record))
    return Run.open(folder)


def compare_runs(baseline, candidate, margin=0.002, retime=None, **criteria):
    return compare(
        read_system(baseline), read_system(candidate), Criteria(margin, **criteria), retime
    )


def study_of(runs, baseline=None, margin=0.002, retime=None, **criteria):
    return build_study(runs, baseline, Criteria(margin, **criteria), retime)
