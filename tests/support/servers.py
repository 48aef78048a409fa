"""Stand-ins for the hub and for LibriSpeech's host, on the loopback address."""

import hashlib
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from speecheval.corpus.readers import librispeech
from tests.support.corpora import write_audio, write_text

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
SETTINGS = {
    "config.json": b"{}",
    "preprocessor_config.json": b"{ }",
    "vocab.json": b"{  }",
    "tokenizer_config.json": b"{   }",
}
SPLIT = [("19-7-0000", "GOOD DAY", 300, 1), ("19-7-0001", "IT'S LATE", 700, 1)]


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.asked.append(path)
        files, last = hub.files, path.rpartition("/")[2]
        if hub.status != 200:
            body = b"{}"
        elif "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(data),
                 "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]  # fmt: skip
            body = json.dumps(listing).encode()
        elif "/resolve/" in path:
            last, name = path.partition("/resolve/")[2].split("/", 1)
            body = files[name]
        else:
            body = json.dumps({"id": "org/name", "sha": COMMITS.get(last, "a" * 40)}).encode()
        self.send_response(hub.status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hub.digest(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMITS.get(last, last))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)


class _Archive(BaseHTTPRequestHandler):
    """Sends at most the next of `server.breaks` bytes, and notes where each request began."""

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        if self.path != "/test-clean.tar.gz" or start >= len(server.content):
            self.send_error(416 if start else 404)
            return
        start *= server.resumes
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        self.wfile.write(server.content[start:][: server.breaks.pop(0) if server.breaks else None])

    def log_message(self, *_):
        pass


@contextmanager
def _serving(handler, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def hub_server(monkeypatch):
    """Every repository holds `files`, and `asked` gains the path of each request."""
    with _serving(_Hub, monkeypatch) as server:
        server.status, server.asked, server.digest = 200, [], hashlib.sha1
        server.files = SETTINGS | {"model.safetensors": b"weights"}
        point_at(monkeypatch, server.server_port)
        for name, value in [
            ("HF_HUB_CACHE", str(Path("hub").absolute())), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
            ("HF_HUB_OFFLINE", ""),
        ]:  # fmt: skip
            monkeypatch.setenv(name, value)
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server


def write_split():
    """Write SPLIT as test-clean under disk/LibriSpeech."""
    chapter = "disk/LibriSpeech/test-clean/19/7"
    write_text(f"{chapter}/19-7.trans.txt", *(f"{name} {text}" for name, text, *_ in SPLIT))
    for name, _, hertz, _ in SPLIT:
        write_audio(f"{chapter}/{name}.flac", hertz)


@contextmanager
def archive_server(monkeypatch):
    """Serve SPLIT as test-clean's archive, at `url`."""
    write_split()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add("disk/LibriSpeech", "LibriSpeech")
    content = packed.getvalue()
    monkeypatch.setitem(librispeech.SHA256, "test-clean", hashlib.sha256(content).hexdigest())
    with _serving(_Archive, monkeypatch) as server:
        server.content, server.starts, server.breaks, server.resumes = content, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
