"""A Hugging Face hub on loopback, with the routes, headers and refusals that clients rely on."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_mock"
FILES_PER_PAGE = 3


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".bin"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scheme = "https" if tls else "http"
        self.url = f"{self.scheme}://127.0.0.1:{self.server_port}"
        self.revisions = {}  # repository -> revision or commit -> commit
        self.commits = {}  # commit -> name -> bytes
        self.newest = None  # A commit that a mirror names for every branch, but has no files of.
        self.access = {}  # repository -> "gated" or "private"
        self.requests = []  # (method, path, headers)
        self.downloads = []  # (name, first byte)
        self.faults = {}  # name -> what goes wrong with the next downloads: "cut", "stall", "flip" or a status
        self.resumes = True
        self.outage = None  # "stall", or the status of every reply
        self.stalled, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repository, folder, revision="main"):
        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}
        commit = git_hash(repr({name: git_hash(data) for name, data in files.items()}).encode())
        self.commits[commit] = files
        self.revisions.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def downloaded(self):
        """The names of the files that were asked for since the last call."""
        names, self.downloads = sorted({name for name, _ in self.downloads}), []
        return names

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        """Acts as a proxy that leads every connection back to this hub."""
        self.server.requests.append((self.command, self.path, self.headers))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.command, self.path, self.headers))
        if hub.outage == "stall":
            return self.stall()
        if hub.outage:
            return self.reply(hub.outage, b"<html>Not a hub</html>")
        if match := re.fullmatch(r"/storage/(\w+)/(.+)", url.path):
            return self.send_file(unquote(match[2]), hub.commits[match[1]][unquote(match[2])])

        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", url.path)
        repository, route, revision, name = match[1], match[2], unquote(match[3] or "main"), unquote(match[4] or "")
        token = self.headers.get("Authorization")
        barrier = None if token == f"Bearer {TOKEN}" else hub.access.get(repository)
        if repository not in hub.revisions or barrier == "private":
            return self.reply(404, **{"X-Error-Code": "RepoNotFound"}) if token else self.reply(401)
        if not (commit := hub.revisions[repository].get(revision)):
            return self.reply(404, **{"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if route == "tree":
            return self.send_tree(files, int(parse_qs(url.query).get("cursor", [0])[0]), hide=barrier == "gated")
        if route != "resolve":
            info = {"id": repository, "sha": hub.newest or commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(info).encode())

        if barrier == "gated":
            return self.reply(403 if token else 401, **{"X-Error-Code": "GatedRepo"})
        if name not in files:
            return self.reply(404, **{"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if not is_large(name):
            return self.send_file(name, files[name], **{"X-Repo-Commit": commit, "ETag": f'"{git_hash(files[name])}"'})
        # As on the real hub, large files come from another host.
        headers = {
            "Location": f"{hub.scheme}://localhost:{hub.server_port}/storage/{commit}/{match[4]}",
            "X-Repo-Commit": commit,
            "X-Linked-ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"',
            "X-Linked-Size": len(files[name]),
        }
        return self.reply(302, **headers)

    do_HEAD = do_GET

    def send_tree(self, files, start, hide):
        items = [{"type": "directory", "path": "empty", "oid": git_hash(b""), "size": 0}]
        for name, data in files.items():
            items.append({"type": "file", "path": name, "oid": git_hash(data), "size": len(data)})
            if is_large(name):
                digest = "*" * 64 if hide else hashlib.sha256(data).hexdigest()
                items[-1]["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 134}
        end = start + FILES_PER_PAGE
        link = f'<{self.server.url}{urlsplit(self.path).path}?recursive=true&cursor={end}>; rel="next"'
        self.reply(200, json.dumps(items[start:end]).encode(), **({"Link": link} if end < len(items) else {}))

    def send_file(self, name, data, **headers):
        if self.command == "HEAD":
            return self.reply(200, data, **headers)
        hub = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.resumes else 0
        hub.downloads.append((name, start))
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        status, body = 206 if start else 200, data[start:]
        match hub.faults[name].pop(0) if hub.faults.get(name) else None:
            case None:
                self.reply(status, body, **headers)
            case "flip":
                self.reply(status, body[:-1] + bytes([body[-1] ^ 1]), **headers)
            case "cut" | "stall" as fault:
                self.reply(status, body, sent=len(body) // 2, **headers)
                self.close_connection = True
                if fault == "stall":
                    self.stall()
            case failure:
                self.reply(failure)

    def stall(self):
        self.server.stalled.set()
        self.server.closing.wait()
        self.close_connection = True

    def reply(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[:sent])
