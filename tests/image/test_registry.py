"""The parts of the registry protocol that the test bed's registries do not use."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest

from caliban.image.engine import Engine
from caliban.image.references import Reference
from caliban.image.registry import NoSuchImage, Registries, RegistryError

DIGEST = "sha256:" + "a" * 64
LOGIN = base64.b64encode(b"me:password").decode()
MANIFESTS = {
    "latest": {
        "manifests": [{"digest": DIGEST, "platform": {"os": "linux", "architecture": "arm64"}}]
    },
    DIGEST: {"layers": []},
}


class TokenRegistry(BaseHTTPRequestHandler):
    """Like Docker Hub and most hosted registries, it takes only tokens from a separate service."""

    def do_GET(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        query = parse_qs(url.query or form)
        if url.path == "/token":
            assert (query["service"], query["scope"]) == (["a,b"], ["repository:lab/app:pull"])
            has_password = self.headers["Authorization"] == f"Basic {LOGIN}"
            is_known = has_password or query.get("refresh_token") == ["identity"]
            self.answer(200, {"access_token": "member" if is_known else "anonymous"})
        elif self.headers["Authorization"] != "Bearer member":
            self.answer(401, {})
        else:
            manifest = MANIFESTS.get(url.path.rpartition("/")[2])
            self.answer(200 if manifest else 404, manifest)

    do_POST = do_GET

    def answer(self, status, body):
        realm = f"http://127.0.0.1:{self.server.server_port}/token"
        self.send_response(status)
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="a,b"')
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def image(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Reference.parse(f"127.0.0.1:{server.server_port}/lab/app")
        server.shutdown()


@pytest.mark.parametrize("saved", [{"auth": LOGIN}, {"auth": "", "identitytoken": "identity"}])
def test_a_saved_login_is_exchanged_for_a_token(image, tmp_path, saved):
    with pytest.raises(RegistryError, match="docker login"):
        Registries(os.environ).manifest(image, "linux/arm64")
    (tmp_path / "config.json").write_text(json.dumps({"auths": {image.host: saved}}))
    registries = Registries(os.environ)
    assert registries.manifest(image, "linux/arm64") == {"layers": []}
    with pytest.raises(RegistryError, match="no image for linux/amd64"):
        registries.manifest(image, "linux/amd64")
    with pytest.raises(NoSuchImage):
        registries.manifest(image.at("missing"), "linux/arm64")


@pytest.mark.parametrize(
    ("name", "full_name"),
    [
        ("python", "docker.io/library/python:latest"),
        ("pytorch/pytorch:2.5-cuda12", "docker.io/pytorch/pytorch:2.5-cuda12"),
        (f"localhost:5000/a/b:1@{DIGEST}", f"localhost:5000/a/b@{DIGEST}"),
    ],
)
def test_names_get_dockers_defaults(name, full_name):
    assert str(Reference.parse(name)) == full_name


def test_an_image_with_several_variants_is_inspected_for_the_wanted_platform():
    def containerd_store(engine, *words):
        architecture = "amd64" if "--platform=linux/amd64" in words else "arm64"
        return json.dumps([{"Os": "linux", "Architecture": architecture}])

    with mock.patch.object(Engine, "run", containerd_store):
        image = Engine("docker", {}).inspect("image", "base", "linux/amd64")
    assert image["Architecture"] == "amd64"
