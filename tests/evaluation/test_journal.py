"""A run that is interrupted or killed goes on from its journal, and from no other."""

import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

import speecheval
from speecheval.results.journals import journal_lock
from speecheval.runtimes.pytorch import TorchRuntime
from tests.support import data, models
from tests.support.cli import ROOT
from tests.support.standin.gpu import install
from tests.support.watched import WATCHED, calls

# The corpus's two longest utterances are cut into chunks, which end up on both sides of a stop.
CHUNKED = ["warmup=0", "padding.max_seconds=2", "padding.chunk_seconds=1.5"]


@pytest.fixture
def run(cli, tiny, monkeypatch):
    """`run(*words, stop_at=N)` presses Ctrl-C at an inference, and returns how many there were."""
    infer, count = TorchRuntime.__call__, {}

    def counting(runtime, inputs):
        if count["made"] == count["stop_at"]:
            raise KeyboardInterrupt
        count["made"] += 1
        return infer(runtime, inputs)

    def run(*words, stop_at=None):
        count.update(made=0, stop_at=stop_at)
        run.outcome = cli(*tiny, *CHUNKED, *words)
        assert run.outcome.status == (0 if stop_at is None else 130), run.outcome.err
        return count["made"]

    monkeypatch.setattr(TorchRuntime, "__call__", counting)
    return run


def journals():
    return list(Path("outputs/journals").glob("*.jsonl"))


def test_no_batch_is_run_twice_and_the_record_says_that_it_was_resumed(run):
    batches = run("repeats=2")
    run("repeats=2", "label=again", stop_at=4)
    run("repeats=2", "label=again", "resume=true", stop_at=11)
    assert run("repeats=2", "label=again", "resume=true") == batches - 15
    whole, resumed = speecheval.load_results()
    assert resumed.transcripts == whole.transcripts
    assert (whole.row["resumed"], resumed.row["resumed"], resumed.row["chunked"]) == (
        False,
        True,
        2,
    )
    assert resumed.row["rtf"] * resumed.row["audio_s"] <= resumed.row["wall_s"]
    for column in ("peak_rss_mb", "first_batch_ms"):
        assert (whole.row[column] > 0, resumed.row[column]) == (True, None)
    assert list(Path("outputs/journals").iterdir()) == []


def test_without_resume_a_journal_is_neither_taken_nor_lost(run):
    batches = run("label=first")
    run(stop_at=4)
    assert run() == batches
    assert len(journals()) == 1


@pytest.mark.parametrize(
    "change",
    ["precision=bf16", "threads=2", "normalizer=none", "weights", "audio", "cpu", "version"],
)
def test_a_journal_of_anything_else_is_never_taken(run, tmp_path, monkeypatch, change):
    words = [f"model.path={models.save_parakeet(tmp_path / 'model')}", "resume=true"]
    words += [f"data.path={data.write_corpus(tmp_path / 'corpus', [0.5, 0.6, 0.7])}"]
    run(*words, stop_at=2)
    match change:
        case "weights":
            models.save_parakeet(tmp_path / "model", seed=1)
        case "audio":
            Path("corpus/u0.wav").write_bytes(Path("corpus/u0.wav").read_bytes()[:-2] + b"\1\1")
        case "cpu":
            monkeypatch.setattr(
                "speecheval.measure.machine._cpuinfo", lambda: {"model name": "Other"}
            )
        case "version":
            monkeypatch.setattr("speecheval.measure.machine._installed_version", lambda _: "9.9.0")
        case _:
            words += [change]
    assert run(*words) == 3
    assert "no interrupted run has the same settings" in run.outcome.err
    assert len(journals()) == 1


def test_one_gpu_takes_neither_the_journal_nor_the_result_of_another(run, monkeypatch):
    card, words = install(monkeypatch).card, ["device=cuda", "resume=true"]
    card.name = "A100"
    run(*words, stop_at=4)
    card.name = "H100"
    batches = run(*words)
    assert run(*words) == 0
    card.name = "A100"
    assert run(*words) == batches - 4
    rows = [each.row for each in speecheval.load_results()]
    assert [(row["device_name"], row["resumed"]) for row in rows] == [
        ("H100", False),
        ("A100", True),
    ]


def test_a_record_that_is_cut_short_or_damaged_is_run_again(run):
    batches = run("label=first")
    run(stop_at=5)
    (journal,) = journals()
    header, first, *rest = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([header, first[:20] + b"\n", *rest])[:-9])
    assert run("resume=true") == batches - 3
    assert "1 damaged record" in run.outcome.err
    whole, resumed = speecheval.load_results()
    assert resumed.transcripts == whole.transcripts


def test_the_journal_of_a_run_that_is_still_going_is_left_to_it(run, cli):
    batches = run("label=first")
    run(stop_at=5)
    (journal,) = journals()
    with journal_lock(journal):
        assert run("resume=true") == batches
        assert " running " in cli("runs").out
        cli("runs", f"delete={journal.name.partition('.')[0]}").refused("still running")
    assert journals() == [journal]


@pytest.mark.slow
@pytest.mark.usefixtures("warm_python")
def test_a_run_killed_at_random_moments_repeats_a_batch_at_most_for_each_kill(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    draw, kills = random.Random(0), 4
    manifest = data.write_corpus(tmp_path / "corpus", [draw.uniform(0.3, 3) for _ in range(120)])
    words = [*tiny, *CHUNKED, *WATCHED, f"data.path={manifest}", "batch_size=2", "precision=int8"]
    whole = speecheval.evaluate(words, store=False)
    batches = len(calls())
    for _ in range(kills):
        goal = len(calls()) + draw.randint(2, 12)
        with subprocess.Popen([sys.executable, "-m", "speecheval", *words, "resume=true"]) as child:
            while len(calls()) < goal:
                assert child.poll() is None
                time.sleep(0.02)
            time.sleep(draw.uniform(0, 0.03))
            child.kill()
    resumed = speecheval.evaluate([*words, "resume=true"])
    assert resumed.transcripts == whole.transcripts
    assert resumed.row["resumed"] is True
    assert len(calls()) - 2 * batches <= kills
