"""A client for the protocol of image registries, the OCI Distribution API.

It does only what it takes to look an image up and to add a layer to it. Python's libraries for the
protocol each lack something that this needs: timeouts, mounting a layer from another repository, or
identity tokens. Logins are read with Docker's own library, in `logins`.
"""

import base64
import hashlib
import io
import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import requests

from caliban.errors import CalibanError
from caliban.image import logins
from caliban.image.engine import docker_folder
from caliban.image.logins import Login, LoginSource
from caliban.image.references import DOCKER_HUB, Reference

Json = dict[str, Any]

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_INDEXES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_ACCEPT_MANIFESTS = {"Accept": ", ".join([OCI_MANIFEST, DOCKER_MANIFEST, *_INDEXES])}
_TIMEOUT = (5, 120)  # Seconds to connect, and to read.
_CHUNK_SIZE = 2**20
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}")


class RegistryError(CalibanError):
    """The registry refused a request, or did not answer."""


class RegistryUnreachable(RegistryError):
    """The registry did not answer this machine."""


class NoSuchImage(RegistryError):
    """The registry answered, and does not have what was asked for."""


class Blob(NamedTuple):
    """A layer or a configuration, ready to be uploaded."""

    content: IO[bytes]
    digest: str
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(io.BytesIO(data), digest_of(data), len(data))


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registries:
    """Calls to any registry, with the user's logins. Every method raises RegistryError.

    `platform_login` is asked first, each time that a registry wants a login.
    """

    def __init__(
        self, environ: Mapping[str, str], platform_login: LoginSource | None = None
    ) -> None:
        self._environ = environ
        self._platform_login = platform_login
        self._sessions: dict[str, requests.Session] = {}  # By host.
        self._authorizations: dict[tuple[str, ...], str] = {}  # By the host and the scopes.

    def pin(self, image: Reference) -> Reference:
        """The same image, named by the digest that it has now."""
        path = f"manifests/{image.version}"
        # Unlike a GET, this does not count towards Docker Hub's limit on pulls.
        response = self._request("HEAD", image, path, headers=_ACCEPT_MANIFESTS)
        digest = response.headers.get("Docker-Content-Digest")
        if not digest:
            digest = digest_of(self._request("GET", image, path, headers=_ACCEPT_MANIFESTS).content)
        return image.at(digest)

    def manifest(self, image: Reference, platform: str) -> Json:
        """The image's manifest. Of several variants, that for a platform such as `linux/amd64`."""
        manifest = self._json(image, f"manifests/{image.version}")
        if "layers" in manifest:
            return manifest
        for variant in manifest.get("manifests", ()):
            runs_on = variant.get("platform", {})
            if f"{runs_on.get('os')}/{runs_on.get('architecture')}" == platform:
                return self.manifest(image.at(variant["digest"]), platform)
        raise RegistryError(f"{image} has no image for {platform}. Choose another.")

    def configuration(self, image: Reference, manifest: Json) -> Json:
        return self._json(image, f"blobs/{manifest['config']['digest']}")

    def check_push(self, target: Reference) -> None:
        """Find out whether the user may push to a repository. This leaves nothing there."""
        upload_url = self._start_upload(target)
        assert upload_url
        with suppress(RegistryError):  # Not every registry can cancel, and uploads expire anyway.
            self._request("DELETE", target, upload_url, pushing=True)

    def has_blob(self, target: Reference, digest: str) -> bool:
        try:
            self._request("HEAD", target, f"blobs/{digest}", pushing=True)
        except NoSuchImage:
            return False
        return True

    def push_blob(self, target: Reference, blob: Blob) -> None:
        if not self.has_blob(target, blob.digest):
            self._finish_upload(target, self._start_upload(target), blob)

    def copy_blob(self, source: Reference, target: Reference, digest: str) -> None:
        """Within one registry nothing is transferred. Otherwise it passes through this machine."""
        mount = source.at(digest) if source.host == target.host else None
        upload_url = self._start_upload(target, mount)
        if not upload_url:
            return
        with tempfile.TemporaryFile() as file:
            with self._request("GET", source, f"blobs/{digest}", stream=True) as response:
                try:
                    file.writelines(response.iter_content(_CHUNK_SIZE))
                except requests.RequestException as error:
                    raise _unreachable(source.host, error) from error
            # A download can outlast an upload that was opened before it, so this opens another.
            self._finish_upload(target, self._start_upload(target), Blob(file, digest, file.tell()))

    def push_manifest(self, target: Reference, manifest: Json) -> Reference:
        """Store the manifest under the target's tag, and return its name by digest."""
        blob = Blob.of(json.dumps(manifest).encode())
        headers = {"Content-Type": manifest["mediaType"]}
        path = f"manifests/{target.version}"
        self._request("PUT", target, path, pushing=True, headers=headers, body=blob.content)
        return target.at(blob.digest)

    def _json(self, image: Reference, path: str) -> Json:
        response = self._request("GET", image, path, headers=_ACCEPT_MANIFESTS)
        try:
            return dict(response.json())
        except (TypeError, ValueError):
            raise RegistryError(f"{image.host} does not answer as a registry.") from None

    def _start_upload(self, target: Reference, mount: Reference | None = None) -> str | None:
        """Where to send a blob. None if the registry took it from `mount`, another repository."""
        path = "blobs/uploads/"
        if mount:
            path += f"?mount={mount.version}&from={mount.repository}"
        response = self._request("POST", target, path, pushing=True, also_reading=mount)
        if mount and response.status_code == requests.codes.created:
            return None
        if "Location" not in response.headers:
            raise RegistryError(f"{target.host} does not answer as a registry.")
        return urljoin(response.url, response.headers["Location"])

    def _finish_upload(self, target: Reference, upload_url: str | None, blob: Blob) -> None:
        assert upload_url
        url = f"{upload_url}{'&' if '?' in upload_url else '?'}digest={blob.digest}"
        headers = {"Content-Type": "application/octet-stream"}
        self._request("PUT", target, url, pushing=True, headers=headers, body=blob.content)

    def _request(
        self,
        method: str,
        image: Reference,
        path: str,
        *,
        pushing: bool = False,
        also_reading: Reference | None = None,
        headers: Mapping[str, str] | None = None,
        body: IO[bytes] | None = None,
        stream: bool = False,
    ) -> requests.Response:
        """`path` is within the image's repository, or is a whole URL. It logs in if it must."""
        host = image.host
        scopes = [f"repository:{image.repository}:{'pull,push' if pushing else 'pull'}"]
        if also_reading:
            scopes.append(f"repository:{also_reading.repository}:pull")
        key = (host, *scopes)
        base_url = f"{self._origin(host)}/v2/{image.repository}/"
        url = urljoin(base_url, path)
        is_at_registry = urlsplit(url).hostname == urlsplit(base_url).hostname

        def send() -> requests.Response:
            if body:
                body.seek(0)
            return self._session(host).request(
                method,
                url,
                headers=headers,
                data=body,
                stream=stream,
                timeout=_TIMEOUT,
                auth=_Authorization(self._authorizations.get(key) if is_at_registry else None),
            )

        try:
            response = send()
            if response.status_code == requests.codes.unauthorized:
                self._authorizations[key] = self._answer_challenge(host, response, scopes)
                response = send()
        except requests.RequestException as error:
            raise _unreachable(host, error) from error
        if not response.ok:
            raise _refusal(response, image, pushing)
        return response

    def _answer_challenge(self, host: str, response: requests.Response, scopes: list[str]) -> str:
        """The Authorization header that a 401 asks for. It is empty if we have none to give."""
        scheme, _, parameters = response.headers.get("WWW-Authenticate", "").partition(" ")
        login = self._platform_login(host) if self._platform_login else None
        login = login or logins.saved_login(host, self._environ)
        if scheme.lower() != "bearer":
            return _basic(login)

        challenge = parse_keqv_list(parse_http_list(parameters))
        realm = challenge.get("realm") or ""
        if urlsplit(realm).scheme not in ("https", urlsplit(self._origin(host)).scheme):
            raise RegistryError(f"{host} asks for a login at {realm!r}, which is not secure.")
        query = {"service": challenge.get("service") or "", "scope": scopes}
        session = self._session(host)
        if login and login.username is None:
            grant = {"grant_type": "refresh_token", "refresh_token": login.secret}
            form = {**query, **grant, "scope": " ".join(scopes), "client_id": "caliban"}
            reply = session.post(realm, form, auth=_Authorization(None), timeout=_TIMEOUT)
        else:
            auth = _Authorization(_basic(login))
            reply = session.get(realm, params=query, auth=auth, timeout=_TIMEOUT)
        if not reply.ok:
            return ""
        tokens = reply.json()
        return f"Bearer {tokens.get('token') or tokens.get('access_token')}"

    def _origin(self, host: str) -> str:
        if host == DOCKER_HUB:
            return "https://registry-1.docker.io"
        is_plain = _is_loopback(host) or host in _insecure_registries(self._environ)
        return f"{'http' if is_plain else 'https'}://{host}"

    def _session(self, host: str) -> requests.Session:
        if host not in self._sessions:
            session = self._sessions[host] = requests.Session()
            session.trust_env = not _is_loopback(host)  # A proxy could not reach this machine.
            for folder in (docker_folder(self._environ), Path("/etc/docker")):
                authority = folder / "certs.d" / host / "ca.crt"
                with suppress(OSError):
                    if authority.is_file():
                        session.verify = str(authority)
        return self._sessions[host]


class _Authorization(requests.auth.AuthBase):
    """Sets the header, or none. Without an `auth`, requests would take one from ~/.netrc."""

    def __init__(self, header: str | None) -> None:
        self._header = header

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._header:
            request.headers["Authorization"] = self._header
        return request


def _basic(login: Login | None) -> str:
    if not login or login.username is None:
        return ""
    return "Basic " + base64.b64encode(f"{login.username}:{login.secret}".encode()).decode()


def _is_loopback(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host.partition(":")[0]))


def _insecure_registries(environ: Mapping[str, str]) -> list[str]:
    """The hosts that the user has told Docker to reach without TLS."""
    hosts = []
    for folder in (docker_folder(environ), Path("/etc/docker")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            hosts += json.loads((folder / "daemon.json").read_bytes())["insecure-registries"]
    return hosts


def _unreachable(host: str, error: requests.RequestException) -> RegistryUnreachable:
    return RegistryUnreachable(f"Cannot reach the registry {host} ({type(error).__name__}).")


def _refusal(response: requests.Response, image: Reference, pushing: bool) -> RegistryError:
    if response.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
        action = "push to" if pushing else "read"
        return RegistryError(
            f"{image.host} does not let you {action} {image.repository}. Check the name, and log "
            f"in: docker login {image.host}, or another tool that writes Docker's config.json."
        )
    if response.status_code == requests.codes.not_found and pushing:
        return NoSuchImage(f"{image.host} has no repository {image.repository}. Create it.")
    if response.status_code == requests.codes.not_found:
        return NoSuchImage(f"There is no image {image}. Check its name and its tag.")
    if response.status_code == requests.codes.bad_request and "HTTPS" in response.text:
        return RegistryUnreachable(f"Cannot reach the registry {image.host} without TLS.")
    detail = f"HTTP {response.status_code}"
    with suppress(LookupError, TypeError, ValueError):
        detail = str(response.json()["errors"][0]["message"]).rstrip(".")
    return RegistryError(f"{image.host} said: {detail}.")
