"""Artifact stores for tests: the test bed's S3 server, and a stand-in for Google Cloud Storage."""

import json
import os
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.support import testbed


def s3_variables(login="TESTBED_S3_LOGIN", endpoint="TESTBED_S3"):
    key_id, _, secret = testbed.need(login).partition(":")
    return {
        "AWS_ENDPOINT_URL": testbed.need(endpoint),
        "AWS_ACCESS_KEY_ID": key_id,
        "AWS_SECRET_ACCESS_KEY": secret,
    }


def new_s3_store(monkeypatch):
    """The URL of an empty store, which this process and its children can use."""
    for name, value in s3_variables().items():
        monkeypatch.setenv(name, value)
    return f"s3://lab/test-{os.urandom(4).hex()}"


class CloudStorage(ThreadingHTTPServer):
    """As much of Cloud Storage's XML API as a store needs. It checks no credentials."""

    request_queue_size = 64

    def __init__(self, key_file):
        super().__init__(("127.0.0.1", 0), _CloudStorageHandler)
        self.objects = {}  # By the path /BUCKET/NAME.
        key = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
        url = f"http://127.0.0.1:{self.server_port}"
        key_file.write_text(json.dumps({**key, "gcs_base_url": url, "disable_oauth": True}))
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _CloudStorageHandler(BaseHTTPRequestHandler):
    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        source = self.headers["x-goog-copy-source"]
        objects = self.server.objects
        objects[unquote(self.path)] = objects[f"/{unquote(source)}"] if source else data
        self._reply(200)

    def do_DELETE(self):
        self._reply(404 if self.server.objects.pop(unquote(self.path), None) is None else 204)

    def do_GET(self):
        url = urlsplit(self.path)
        query, path = dict(parse_qsl(url.query)), unquote(url.path)
        if "list-type" in query:
            self._reply(200, self._listing(path, query["prefix"]))
        elif path in self.server.objects:
            self._reply(200, self.server.objects[path])
        else:
            self._reply(404)

    def _listing(self, bucket, prefix):
        entries = [
            f"<Contents><Key>{escape(path.removeprefix(bucket + '/'))}</Key>"
            f"<Size>{len(data)}</Size><LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
            for path, data in sorted(self.server.objects.items())
            if path.startswith(f"{bucket}/{prefix}")
        ]
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def _reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", formatdate(usegmt=True))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
