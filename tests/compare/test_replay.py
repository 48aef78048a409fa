"""A stored run is timed again only with the code and the runtime that it used."""

import importlib
import sys
from pathlib import Path

import pytest

import speecheval
from speecheval import RequestError
from speecheval.api.results import as_run
from speecheval.compare.replay import reopen, reopen_for_timing
from speecheval.results.run import Run
from tests.support.corpora import write_text

DECODER = """
from dataclasses import dataclass
from speecheval.extend import CtcDecoding, DecoderLabel, PathSearch

@dataclass(frozen=True)
class Best(CtcDecoding):
    log_dir: str

    def ctc_search(self, vocabulary, device):
        return PathSearch(DecoderLabel("best", "best"), vocabulary, lambda x: x.argmax(axis=1))
"""


def test_an_edited_decoder_is_refused(cli, tiny):
    write_text("mine/best_path.py", DECODER)
    write_text("mine/decoding/best.yaml", "name: best", "_target_: best_path.Best", "log_dir: logs")
    write_text("logs/first.log", "started")
    assert cli("--config-dir", "mine", *tiny, "decoding=best").status == 0
    run = as_run(speecheval.load_results()[0])
    write_text("logs/second.log", "a file that the decoder wrote is no change of its code")
    with reopen(run) as (_, corpus):
        assert corpus.digest == run.row["data_hash"]
    Path("mine/best_path.py").write_text(DECODER.replace("argmax", "argmin"))
    importlib.reload(sys.modules["best_path"])
    with pytest.raises(RequestError, match=r"decoding code of .* has changed"), reopen(run):
        pass


def test_a_run_is_not_timed_under_another_version_of_its_runtime(tiny):
    run = as_run(speecheval.evaluate(tiny))
    with reopen_for_timing(run) as (_, corpus):
        assert corpus.digest == run.row["data_hash"]
    earlier = Run(None, {**run.record, "row": run.row | {"runtime_version": "1.0"}})
    with pytest.raises(RequestError, match=r"used version 1\.0 of"), reopen_for_timing(earlier):
        pass
