"""Serve a directory on loopback with the download protocol of the Hugging Face Hub."""

import contextlib
import hashlib
import http.server
import threading


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.server.directory / self.path.rpartition("/")[2]
        hub.requests.append((self.command, path.name))
        revision = self.path.split("/")[-2]
        status, body = next(hub.statuses, 200), b""
        headers = {"X-Repo-Commit": "0" * 40 if revision == "main" else revision, **hub.headers}
        if status == 200 and path.exists():
            body = path.read_bytes()
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
        elif status == 200:
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_hub(directory):
    """Yield a server on which every repository holds the files of `directory`.

    Set its `statuses` to an iterator of the next HTTP statuses, and `headers` to extra response
    headers. `requests` records each request's method and filename.
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.directory, hub.statuses, hub.headers, hub.requests = directory, iter(()), {}, []
        hub.endpoint = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
