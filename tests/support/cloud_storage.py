"""Mock one bucket on loopback, with the part of Cloud Storage's JSON API that the clients use."""

import base64
import contextlib
import email
import hashlib
import http.server
import importlib.metadata
import itertools
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
from packaging.version import Version

_GENERATIONS = itertools.count(1)


def _describe_object(name, data, generation):
    return {
        "kind": "storage#object",
        "bucket": "bucket",
        "name": name,
        "size": str(len(data)),
        "generation": str(generation),
        "md5Hash": base64.b64encode(hashlib.md5(data).digest()).decode(),
        "crc32c": base64.b64encode(google_crc32c.Checksum(data).digest()).decode(),
        "timeCreated": "2021-12-14T00:00:00.000Z",
        "updated": "2021-12-14T00:00:00.000Z",
    }


class Bucket(http.server.ThreadingHTTPServer):
    """`objects` maps a name to its bytes and generation. Nothing can be renamed."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.uploads, self.requests, self.lock = {}, {}, [], threading.Lock()
        self.lease_error_statuses = []  # responses for the next writes of a lease
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        pass  # clients disconnect when they exit

    def put(self, name, data):
        self.objects[name] = data, next(_GENERATIONS)
        return _describe_object(name, *self.objects[name])

    def get_environment(self, empty_directory):
        """Return variables that direct all clients to this server, without credentials."""
        address = self.url.removeprefix("http://")
        variables = {
            "STORAGE_EMULATOR_HOST": self.url,
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "CLOUDSDK_CONFIG": str(empty_directory),
            "HOME": str(empty_directory),
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "true",
            **{f"GCE_METADATA_{name}": address for name in ("HOST", "ROOT", "IP")},
        }
        # The default class of an older gcsfs, such as Colab's, retries gRPC against an HTTP server.
        if Version(importlib.metadata.version("gcsfs")) < Version("2026.12"):
            variables["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
        return variables


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one packet for each response

    def log_message(self, *_):
        pass

    def serve_request(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            self.server.requests.append(unquote(url.path))
            status, body, *headers = self.route_request(url.path)
        if status >= 400:
            body = {"error": {"code": status, "message": body}}
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = serve_request

    def route_request(self, path):
        if path == "/batch/storage/v1":
            return self.handle_batch()
        if match := re.fullmatch(r"/storage/v1/b/bucket/o/(.*)/copyTo/b/bucket/o/(.*)", path):
            source, destination = map(unquote, match.groups())
            return 200, self.server.put(destination, self.server.objects[source][0])
        match = re.fullmatch(r"(/\w+)?/storage/v1/b/bucket(/o)?(?:/([^/]*))?", path)
        if "/b/private" in path:
            return 401, "Anonymous caller does not have access."
        if not match:
            return 404, "Not Found"
        if match[1] == "/upload":
            return self.handle_upload()
        if match[3]:
            return self.handle_object(unquote(match[3]))
        if match[2]:
            return 200, self.list_objects()
        return 200, {"kind": "storage#bucket", "name": "bucket"}

    def handle_batch(self):
        response = ""
        for method, url in re.findall(r"(?m)^(\w+) (http\S+) HTTP", self.body.decode()):
            self.command = method
            status, *_ = self.route_request(urlsplit(url).path)
            response += (
                "--part\r\nContent-Type: application/http\r\nContent-ID: <part>\r\n\r\n"
                f"HTTP/1.1 {status} Status\r\nContent-Type: application/json\r\n\r\n{{}}\r\n"
            )
        content_type = ("Content-Type", "multipart/mixed; boundary=part")
        return 200, f"{response}--part--".encode(), content_type

    def fails_precondition(self, name):
        generation = str(self.server.objects.get(name, (b"", 0))[1])
        return self.query.get("ifGenerationMatch", generation) != generation

    def list_objects(self):
        prefix, items, prefixes = self.query.get("prefix", ""), [], set()
        start, end = self.query.get("startOffset", ""), self.query.get("endOffset", "\U0010ffff")
        for name, stored in sorted(self.server.objects.items()):
            if name.startswith(prefix) and start <= name < end:
                directory, slash, _ = name[len(prefix) :].partition("/")
                if slash and "delimiter" in self.query:
                    prefixes.add(prefix + directory + slash)
                else:
                    items.append(_describe_object(name, *stored))
        lists = {"items": items, "prefixes": sorted(prefixes)}
        return {"kind": "storage#objects"} | {key: value for key, value in lists.items() if value}

    def handle_object(self, name):
        data, generation = self.server.objects.get(name, (None, 0))
        if data is None or self.query.get("generation", str(generation)) != str(generation):
            return 404, "Not Found"
        if self.fails_precondition(name):
            return 412, "Precondition Failed"
        if self.query.get("ifGenerationNotMatch") == str(generation):
            return 304, b""
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b""
        if self.query.get("alt") != "media":
            return 200, _describe_object(name, data, generation)
        version = ("x-goog-generation", generation)
        if "Range" not in self.headers:
            return 200, data, version
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        offsets = range(len(data))
        offsets = (
            offsets[int(first) : int(last or len(data)) + 1] if first else offsets[-int(last) :]
        )
        if not offsets:
            return 416, "Requested range not satisfiable"
        extent = ("Content-Range", f"bytes {offsets[0]}-{offsets[-1]}/{len(data)}")
        return 206, data[offsets.start : offsets.stop], version, extent

    def handle_upload(self):
        uploads, name, data = self.server.uploads, self.query.get("name"), self.body
        if "upload_id" in self.query:
            name, data = uploads[self.query["upload_id"]]
            data += self.body
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", ("Range", f"bytes=0-{len(data) - 1}")
        elif self.query["uploadType"] == "resumable":
            upload_id = str(len(uploads))
            uploads[upload_id] = name or json.loads(data)["name"], bytearray()
            location = f"{self.server.url}/upload/storage/v1/b/bucket/o?upload_id={upload_id}"
            return 200, b"", ("Location", location)
        elif self.query["uploadType"] == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(head + data).get_payload()
            fields, data = (part.get_payload(decode=True) for part in parts)
            name = json.loads(fields)["name"]
        if name.endswith(".lease") and self.server.lease_error_statuses:
            return self.server.lease_error_statuses.pop(), "Try again"
        if self.fails_precondition(name):
            return 412, "Precondition Failed"
        return 200, self.server.put(name, bytes(data))


@contextlib.contextmanager
def serve_bucket():
    with Bucket() as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        yield bucket
        bucket.shutdown()
