"""A stand-in for the Hugging Face hub on the loopback address, with its Xet storage service.

The real client downloads from it unpatched, by the protocol at huggingface.co/docs/xet.
"""

import hashlib
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.servers import serving

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
SETTINGS = {
    "config.json": b"{}",
    "preprocessor_config.json": b"{ }",
    "vocab.json": b"{  }",
    "tokenizer_config.json": b"{   }",
}
_LARGE_SUFFIXES = (".safetensors", ".bin", ".onnx", ".onnx_data", ".nemo")
_CHUNK_BYTES = 1 << 16


def _git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def _xet_hash(data):
    """Like the real one, this has 64 hex digits and is not the SHA-256."""
    return hashlib.blake2s(data).hexdigest()


def _listing_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": _git_hash(data)}
    if name.endswith(_LARGE_SUFFIXES):
        lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        entry |= {"lfs": lfs, "xetHash": _xet_hash(data)}
    return entry


def _chunks(data):
    """Return the file as Xet's chunks: each is a header of 8 bytes, then uncompressed data."""
    pieces = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
    return [(b"\0" + len(piece).to_bytes(3, "little")) * 2 + piece for piece in pieces]


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        hub.agents.add(self.headers.get("User-Agent", ""))
        last = path.rpartition("/")[2]
        if hub.status != 200:
            self._send({}, status=hub.status)
        elif "/tree/" in path:
            self._send([_listing_entry(name, data) for name, data in hub.files.items()])
        elif "/resolve/" in path:
            self._send_file(*path.partition("/resolve/")[2].split("/", 1))
        elif "/xet-read-token/" in path:
            self._send_token()
        elif path.startswith("/v1/reconstructions/"):
            self._send_reconstruction(last)
        elif path.startswith("/chunks/"):
            self._send(b"".join(_chunks(self._delivered(self._large_file(last)))), status=206)
        elif path.startswith("/api/models/"):
            self._send({"id": "org/name", "sha": COMMITS.get(last, COMMITS["main"])})
        else:
            self._send({}, status=404)

    do_HEAD = do_POST = do_GET

    def _send_file(self, revision, name):
        data = self.server.files[name]
        entry = _listing_entry(name, data)
        headers = {"X-Repo-Commit": COMMITS.get(revision, revision), "ETag": entry["oid"]}
        if "lfs" in entry:
            headers["ETag"] = entry["lfs"]["oid"]
            headers["X-Xet-Hash"] = entry["xetHash"]
            headers["X-Xet-Refresh-Route"] = f"{self.server.url}/xet-read-token/{revision}"
        self._send(self._delivered(data), headers=headers)

    def _send_token(self):
        # The client keeps no token that expires so soon, so each download asks as a new run would.
        url, expiry = self.server.url, int(time.time()) + 45
        headers = {
            "X-Xet-Cas-Url": url,
            "X-Xet-Access-Token": "token",
            "X-Xet-Token-Expiration": expiry,
        }
        self._send({"casUrl": url, "accessToken": "token", "exp": expiry}, headers=headers)

    def _send_reconstruction(self, xet_hash):
        data = self._large_file(xet_hash)
        if not self.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
            self._send({}, status=416)
            return
        chunks = _chunks(data)
        every_chunk = {"start": 0, "end": len(chunks)}
        source = {
            "range": every_chunk,
            "url": f"{self.server.url}/chunks/{xet_hash}",
            "url_range": {"start": 0, "end": sum(map(len, chunks)) - 1},
        }
        term = {"hash": xet_hash, "unpacked_length": len(data), "range": every_chunk}
        self._send(
            {"offset_into_first_range": 0, "terms": [term], "fetch_info": {xet_hash: [source]}}
        )

    def _large_file(self, xet_hash):
        return next(data for data in self.server.files.values() if _xet_hash(data) == xet_hash)

    def _delivered(self, data):
        return self.server.garbled.get(data, data)

    def _send(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)


@contextmanager
def hub_server(monkeypatch, *, xet=True):
    """Serve `files` as every repository, and point the hub's client at this server.

    `asked` gains the path of each request, and `agents` its User-Agent. `garbled` maps a file's
    content to the bytes that arrive in its place. `xet` is the client's default way to download.
    """
    with serving(_Hub, monkeypatch) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.status, server.asked, server.agents, server.garbled = 200, [], set(), {}
        server.files = SETTINGS | {"model.safetensors": b"weights"}
        point_at(monkeypatch, server.server_port)
        monkeypatch.setenv("HF_XET_CACHE", str(Path("xet").absolute()))
        settings = {
            "HF_HUB_CACHE": str(Path("hub").absolute()),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_XET": "" if xet else "1",
            "HF_HUB_OFFLINE": "",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server
