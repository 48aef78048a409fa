"""`fetch`, and then a run with no network."""

import shutil
from pathlib import Path

from speecheval.corpus.readers import librispeech
from tests.support.cli import read_rows, spawn
from tests.support.hub_server import hub_server
from tests.support.servers import archive_server

NO_NETWORK = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("the network was tried:", arguments, file=sys.stderr)
        os._exit(9)
sys.addaudithook(refuse)
"""


def test_a_fetched_cache_can_be_moved_and_needs_no_network(cli, monkeypatch, tiny_parakeet):
    overrides = ["model=hf", "model.path=org/name", "data=librispeech", "device=cpu", "threads=1"]
    with hub_server(monkeypatch) as hub, archive_server(monkeypatch) as archive:
        monkeypatch.setenv("SPEECHEVAL_CACHE", str(Path("first").absolute()))
        for name in ("HF_HOME", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        hub.files = {file.name: file.read_bytes() for file in tiny_parakeet.iterdir()}
        overrides += [f"data.url={archive.url}"]
        fetched = cli("fetch", *overrides)
    assert fetched.status == 0, fetched.err
    assert not Path("outputs").exists()
    shutil.move("first", "second")
    checksums = f"import {librispeech.__name__} as m; m.SHA256.update({librispeech.SHA256})"
    done = spawn(*overrides, env={"SPEECHEVAL_CACHE": "second"}, prelude=NO_NETWORK + checksums)
    assert done.status == 0, done.err
    assert [(row["status"], row["utterances"]) for row in read_rows()] == [("ok", "2")]
