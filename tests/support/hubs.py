"""A stand-in for the Hugging Face Hub on loopback. The real clients talk to it."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class FakeHubHandler(BaseHTTPRequestHandler):
    """Serves ``server.repos``, which has each repository's commits, oldest first, with their files."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requested_paths.append(path)
        match = re.fullmatch(r"/(?:api/)?(?:datasets/|models/)?(me/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        repo, verb, revision, name = match.groups() if match else [None] * 4
        if repo == "me/gated":
            return self.reply(401, code="GatedRepo")
        if repo not in self.server.repos:
            return self.reply(404, code="RepoNotFound")
        commits = self.server.repos[repo]
        commit = [*commits][-1] if revision in (None, "main") else revision
        if commit not in commits:
            return self.reply(404, code="RevisionNotFound")
        files = commits[commit]
        listing = [{"type": "file", "path": n, "size": len(b), "oid": etag(b)} for n, b in files.items()]
        if verb == "resolve":
            if name not in files:
                return self.reply(404, code="EntryNotFound", commit=commit)
            return self.reply(200, files[name], commit=commit)
        if verb == "paths-info":
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            return self.reply(200, [entry for entry in listing if entry["path"] in parse_qs(body)["paths"]])
        if verb == "tree":
            return self.reply(404, code="EntryNotFound") if name else self.reply(200, listing)
        return self.reply(200, {"id": repo, "sha": commit, "siblings": [{"rfilename": n} for n in files]})

    do_HEAD = do_POST = do_GET

    def reply(self, status, body=b"", code="", commit=""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        headers = {
            "Content-Length": len(body),
            "ETag": etag(body),
            "X-Error-Code": code,
            "X-Repo-Commit": commit,
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def etag(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serve_fake_hub(repos):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        server.repos = repos
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
