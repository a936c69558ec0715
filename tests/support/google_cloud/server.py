"""The HTTP server of the fake Google Cloud.

It issues tokens, checks every request and reply, and injects faults.
"""

import json
import random
import threading
import time
import traceback
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.support.google_cloud import discovery
from tests.support.google_cloud.services import PROJECT, Refusal, Services


@cache
def _key_pair():
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private.decode(), key.public_key().public_bytes(pem, serialization.PublicFormat.PKCS1)


class GoogleCloud(Services):
    """To inject faults, a test sets `fault` to a function that takes the id of an API method.

    It returns None for no fault, a `Refusal` or an HTTP status to answer with, or "drop" to carry
    out the request and then hang up without a reply.
    """

    def __init__(self, folder):
        super().__init__(folder)
        self.fault = lambda method: None
        self.calls = []  # The id of each method called, with the time of the call.
        self.failed_checks = []  # Tracebacks, from requests that were not valid.
        self.tokens = set()
        self.is_revoked = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}"
        key = {
            "type": "service_account",
            "project_id": PROJECT,
            "private_key": _key_pair()[0],
            "client_email": f"jobs@{PROJECT}.iam.gserviceaccount.com",
            "token_uri": f"{url}/token",
        }
        (folder / "key.json").write_text(json.dumps(key))
        self.environ = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "key.json"),
            "CALIBAN_GOOGLE_ENDPOINT": url,
            "CALIBAN_GOOGLE_LAG": "0.1",
        }

    def fail_one_in_five(self):
        rng = random.Random(5)
        outcomes = [None] * 16 + [429, 503, "drop", "drop"]
        self.fault = lambda method: rng.choice(outcomes)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        super().close()
        assert not self.failed_checks, "\n".join(self.failed_checks)

    def answer(self, verb, target, headers, data):
        """A status and a body, or None to hang up."""
        url = urlsplit(target)
        if url.path == "/token":
            return self._issue_token(dict(parse_qsl(data.decode())))
        if headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            raise Refusal(401, "Request had invalid authentication credentials.")
        _, host, path = url.path.split("/", 2)
        api = host.rpartition("-")[2]
        assert api != "aiplatform" or f"/locations/{host.removesuffix('-aiplatform')}/" in path
        if path.startswith("upload/storage/v1/b/"):
            return 200, self.upload_object(path, dict(parse_qsl(url.query)), data)
        method = discovery.find_method(api, verb, path, self.handlers)
        query = dict(parse_qsl(url.query))
        body = json.loads(data or "null")
        assert query.keys() <= {*method["parameters"], *discovery.document(api)["parameters"]}
        if "request" in method:
            discovery.check(api, method["request"], body)
        self.calls.append((method["id"], time.monotonic()))
        fault = self.fault(method["id"])
        if isinstance(fault, Refusal):
            raise fault
        if isinstance(fault, int):
            raise Refusal(fault, "Quota exceeded." if fault == 429 else "Try again.", retry_after=0)
        with self.lock:
            reply = self.handlers[method["id"]](unquote(path), query, body)
        if not isinstance(reply, bytes):
            discovery.check(api, method["response"], reply, "reply")
        return None if fault == "drop" else (200, reply)

    def _issue_token(self, form):
        if self.is_revoked:
            return 400, {"error": "invalid_grant"}
        jwt.decode(form["assertion"], _key_pair()[1], clock_skew_in_seconds=5)
        token = self.cluster_token or f"token-{random.random()}"
        self.tokens.add(token)
        return 200, {"access_token": token, "expires_in": 3600}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        cloud = self.server.cloud
        headers = {}
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            answer = cloud.answer(self.command, self.path, self.headers, data)
        except Refusal as refusal:
            answer = refusal.status, {"error": {"code": refusal.status, "message": str(refusal)}}
            if refusal.retry_after is not None:
                headers["Retry-After"] = refusal.retry_after
        except Exception:
            cloud.failed_checks.append(traceback.format_exc())
            answer = 400, {"error": {"message": cloud.failed_checks[-1]}}
        if answer is None:
            self.close_connection = True
            return
        status, body = answer
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass
