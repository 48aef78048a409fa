"""Servers on the loopback address, and a stand-in for LibriSpeech's host."""

import hashlib
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from speecheval.corpus.readers import librispeech
from tests.support.corpora import write_audio, write_text

SPLIT = [("19-7-0000", "GOOD DAY", 300, 1), ("19-7-0001", "IT'S LATE", 700, 1)]


class _Archive(BaseHTTPRequestHandler):
    """Serves an archive, and records the first byte of each request in `server.starts`.

    While the list `server.breaks` lasts, each response is cut off after that many bytes.
    """

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        if self.path != "/test-clean.tar.gz" or start >= len(server.content):
            self.send_error(416 if start else 404)
            return
        if not server.resumes:
            start = 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        self.wfile.write(server.content[start:][: server.breaks.pop(0) if server.breaks else None])

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_split():
    """Write SPLIT as test-clean under disk/LibriSpeech."""
    chapter = "disk/LibriSpeech/test-clean/19/7"
    write_text(f"{chapter}/19-7.trans.txt", *(f"{name} {text}" for name, text, *_ in SPLIT))
    for name, _, hertz, _ in SPLIT:
        write_audio(f"{chapter}/{name}.flac", hertz)


@contextmanager
def archive_server(monkeypatch):
    """Yield a server that offers SPLIT as the archive of test-clean, at `server.url`."""
    write_split()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add("disk/LibriSpeech", "LibriSpeech")
    content = packed.getvalue()
    monkeypatch.setitem(librispeech.SHA256, "test-clean", hashlib.sha256(content).hexdigest())
    with serving(_Archive, monkeypatch) as server:
        server.content, server.starts, server.breaks, server.resumes = content, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
