"""Which batches run where and in what order. How long they take is for the benchmark."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import groupby
from multiprocessing import Pipe
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest

import speecheval
from speecheval.compare import replay, retime
from speecheval.compare.retime import _plan_one_by_one, _serve, plan_turns
from tests.support.cli import read_rows
from tests.support.corpora import write_text

LOGGED = """
import os

def transcribe(waveforms, side):
    with open("calls", "a") as log:
        print(side, os.getpid(), *map(len, waveforms), file=log)
    return ["a"] * len(waveforms)
"""
QUICK = ["retime=true", "retime_rounds=2"]


def layout(*batches):
    return [(list(batch), float(len(batch))) for batch in batches]


def test_a_turn_is_the_same_utterances_in_each_sides_own_batches():
    pairs, triples = layout("ab", "ef", "cd", "g"), layout("abc", "g", "def")
    assert sorted(plan_turns(pairs, triples, 0)) == [([0, 1, 2], [0, 2]), ([3], [1])]
    singles = layout(*"abcdef")
    turns = plan_turns(singles, singles, 2)
    assert [len(ours) for ours, theirs in turns if ours == theirs] == [2, 2, 2]


@pytest.mark.slow
def test_both_sides_take_turns_in_processes_of_their_own(cli, tiny, monkeypatch):
    monkeypatch.setattr(retime, "_SHORTEST_TURN_S", 0)
    write_text("mine/logged.py", LOGGED)
    words = [
        "--config-dir",
        "mine",
        "model=function",
        "model._target_=logged.transcribe",
        *tiny[2:4],
    ]
    for side, size in (("old", 1), ("new", 2)):
        assert (
            cli(
                *words, f"+model.side={side}", f"label={side}", f"batch_size={size}", "warmup=1"
            ).status
            == 0
        )
    Path("calls").unlink()
    (found,) = json.loads(cli("compare", "baseline=old", *QUICK, "format=json").out)
    assert found["speedup_over"] == "turns"
    assert found["speedup_low"] <= found["speedup"] <= found["speedup_high"]
    calls = [line.split() for line in Path("calls").read_text().splitlines()]
    assert len({pid for _, pid, *_ in calls}) == len({(side, pid) for side, pid, *_ in calls}) == 4
    old, new = (
        {n for side, _, *lengths in calls if side == name for n in lengths}
        for name in ("old", "new")
    )
    assert (old, len(old)) == (new, 7)
    assert len(list(groupby(side for side, *_ in calls))) >= 8
    assert len(read_rows()) == 2


@pytest.mark.slow
def test_a_report_retimes_and_changed_weights_are_refused(cli, tiny, tiny_parakeet, tiny_wav2vec2):
    shutil.copytree(tiny_parakeet, "weights")
    old, new = (speecheval.evaluate([*tiny, w]) for w in ("batch_size=3", "model.path=weights"))
    assert "Speed-ups were timed in turns" in cli("report", *QUICK).out
    assert read_rows("outputs/report/table.csv")[1]["speedup_over"] == "turns"
    shutil.copytree(tiny_wav2vec2, "other")
    shutil.rmtree("weights")
    Path("other").rename("weights")
    with pytest.raises(speecheval.RequestError, match=f"The model of {new.run_id} has changed"):
        speecheval.compare(old, new, retime=True)


def test_a_side_plans_only_while_the_other_waits():
    sides = Mock()
    sides.old.receive.side_effect = ["loaded", layout("a")]
    sides.new.receive.side_effect = ["loaded", layout("b")]
    assert _plan_one_by_one([sides.old, sides.new]) == [layout("a"), layout("b")]
    assert [name for name, *_ in sides.mock_calls] == [
        *("old.receive", "new.receive"),
        *("old.send", "old.receive"),
        *("new.send", "new.receive"),
    ]


def test_a_worker_plans_only_when_it_is_told_to(monkeypatch):
    evaluator = MagicMock()
    evaluator.plan.return_value.batches = []
    opened = nullcontext((evaluator, Mock()))
    monkeypatch.setattr(replay, "reopen", Mock(return_value=opened))
    for name in ("gc", "log"):
        monkeypatch.setattr(retime, name, Mock())
    ours, theirs = Pipe()
    with ThreadPoolExecutor(1) as pool, ours, theirs:
        served = pool.submit(_serve, MagicMock(), os.dup(theirs.fileno()), Mock())
        theirs.close()
        assert ours.recv() == "loaded"
        assert not evaluator.plan.called
        ours.send("plan")
        assert ours.recv() == []
    assert served.result() == {}
