"""A stand-in for the Hugging Face hub on loopback, which serves one folder as one model."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.encoders import tiny_encoder

NAME = "someone/tiny"


@contextmanager
def serving(folder):
    """Serves a tiny encoder. A change to the folder moves the main branch."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.requests = tiny_encoder(folder), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append(self.path)
        folder, path = self.server.folder, self.path.partition("?")[0]
        paths = sorted(it for it in folder.rglob("*") if it.is_file())
        files = {it.relative_to(folder).as_posix(): it.read_bytes() for it in paths}
        commit = _hash(b"".join(files.values()))
        if f"/{NAME}/" not in f"{path}/":
            return self._answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if "/resolve/" in path:
            body = files[path.partition(f"/{commit}/")[2]]
            return self._answer(200, body, {"X-Repo-Commit": commit, "ETag": _hash(body)})
        if "/tree/" in path:
            found = [
                {"type": "file", "path": name, "size": len(body), "oid": _hash(body)}
                for name, body in files.items()
            ]
        elif path.endswith((NAME, "/main", "/v1")):
            found = {"id": NAME, "sha": commit, "siblings": [{"rfilename": it} for it in files]}
        else:
            return self._answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        return self._answer(200, json.dumps(found).encode(), {})

    def _answer(self, status, body, headers):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def _hash(body):
    return hashlib.sha1(body).hexdigest()
