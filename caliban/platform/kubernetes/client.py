"""Calls to a cluster's API, each with a timeout, none sent twice, all in plain JSON.

The `kubernetes` package supplies the configuration, the credentials and the connections. Its
generated methods are passed over: they are slow, and differ from one release to the next.
"""

import json
import logging
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, TypeVar
from urllib.parse import urlencode

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from caliban.errors import CalibanError
from caliban.platform.api import Unreachable

Json = dict[str, Any]
_Result = TypeVar("_Result")

THREADS = 8
_CONNECT_TIMEOUT, _READ_TIMEOUT = 10, 60
_PAGE = 500
_FAULTS = (urllib3.exceptions.HTTPError, OSError)


class ApiError(CalibanError):
    """The server understood, and said no."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            said = json.loads(body)["message"]
        except (ValueError, KeyError, TypeError):
            said = body.decode(errors="replace").strip()[:300]
        super().__init__(f"The cluster said: {said.rstrip('.')}.")
        self.status = status
        self.lacks_kind = status == 404 and not body.lstrip().startswith(b"{")


class Throttled(Unreachable):
    """The request was turned away unread."""


class Client:
    """A `resource` is like `v1/pods` or `batch/v1/jobs`. A namespace of None means all of them."""

    def __init__(self, configuration: Configuration, namespace: str | None) -> None:
        configuration.connection_pool_maxsize = THREADS
        self.namespace = namespace
        self._configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._credentials = threading.Lock()
        self._files: list[IO[bytes]] = []

    def get(self, resource: str, name: str) -> Json | None:
        with absent_is_fine():
            return self._call("GET", resource, name)
        return None

    def find(self, resource: str, **selectors: str) -> list[Json]:
        items: list[Json] = []
        token: dict[str, str] = {}
        while True:
            try:
                page = self._call("GET", resource, limit=_PAGE, **selectors, **token)
            except ApiError as error:
                if error.status != 410 or not token:
                    raise
                items, token = [], {}  # The list has changed too much since its first page.
                continue
            items += page.get("items") or ()
            token = {"continue": page["metadata"].get("continue")}
            if not token["continue"]:
                return items

    def create(self, resource: str, body: Json, dry_run: bool = False) -> Json:
        # Without Strict, a misspelt field is dropped with only a warning.
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return self._call("POST", resource, "", body, **query)

    def patch(self, resource: str, name: str, changes: Json) -> None:
        self._call("PATCH", resource, name, changes)

    def delete(self, resource: str, name: str = "", **query: object) -> None:
        """With no name, all that the query selects. By default, what it owns would stay."""
        with absent_is_fine():
            self._call("DELETE", resource, name, **{"propagationPolicy": "Background", **query})

    def log_lines(self, pod: str, **query: str) -> Generator[bytes, None, None]:
        """The last may be unfinished."""
        with self._request("GET", self._url("v1/pods", f"{pod}/log", query)) as response:
            rest = b""
            for piece in response.stream(2**16):
                *lines, rest = (rest + piece).split(b"\n")
                yield from (line + b"\n" for line in lines)
            if rest:
                yield rest

    def run_in(self, pod: str, container: str, command: list[str]) -> Iterator[bytes]:
        """The command's standard output. Raises CalibanError if it fails."""
        import websocket
        from kubernetes.stream.ws_client import create_websocket

        query = {"container": container, "command": command, "stdout": "true", "stderr": "true"}
        url = re.sub("^http", "ws", self._url("v1/pods", f"{pod}/exec", query))
        headers = {**self._authorization(), "sec-websocket-protocol": "v4.channel.k8s.io"}
        websocket.setdefaulttimeout(_READ_TIMEOUT)
        said = {2: b"", 3: b""}  # Standard error, and the result.
        try:
            with closing(create_websocket(self._configuration, url, headers)) as channel:
                while frame := channel.recv():
                    if frame[0] == 1:
                        yield frame[1:]
                    else:
                        said[frame[0]] = (said[frame[0]] + frame[1:])[-4000:]
        except (websocket.WebSocketException, OSError) as error:
            if not said[3]:
                raise Unreachable(f"Lost the connection to the pod {pod}: {error}") from error
        if json.loads(said[3] or "{}").get("status") != "Success":
            problem = (said[2] or said[3]).decode(errors="replace").strip() or "it was cut off"
            raise CalibanError(f"{command[0]} failed in the pod {pod}: {problem}")

    def keep(self, file: IO[bytes]) -> None:
        """Hold a temporary file that the configuration names, until this closes."""
        self._files.append(file)

    def close(self) -> None:
        self._pool.clear()
        for file in self._files:
            file.close()

    def _call(
        self, method: str, resource: str, name: str = "", body: Json | None = None, /, **query: Any
    ) -> Json:
        with self._request(method, self._url(resource, name, query), body) as response:
            data = response.read()
        try:
            return dict(json.loads(data))
        except ValueError:
            raise Unreachable(f"{self._configuration.host} does not answer as a cluster.") from None

    def _url(self, resource: str, name: str, query: Json) -> str:
        version, _, plural = resource.rpartition("/")
        parts = [self._configuration.host.rstrip("/"), "apis" if "/" in version else "api", version]
        parts += ["namespaces", self.namespace] if self.namespace else []
        return f"{'/'.join(filter(None, [*parts, plural, name]))}?{urlencode(query, doseq=True)}"

    @contextmanager
    def _request(self, method: str, url: str, body: Json | None = None) -> Iterator[Any]:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        host = self._configuration.host
        try:
            response = self._pool.request(
                method,
                url,
                body=body and json.dumps(body),
                headers={"Content-Type": media, "Accept-Encoding": "gzip", **self._authorization()},
                timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=_READ_TIMEOUT),
                retries=False,
                preload_content=False,
            )
            with closing(response):
                if response.status == 401:
                    raise Unreachable(f"{host} does not accept your credentials. Log in again.")
                if response.status == 429:
                    raise Throttled(f"{host} is getting too many requests.")
                if response.status >= 300:
                    error = ApiError(response.status, response.read())
                    raise Unreachable(str(error)) if response.status >= 500 else error
                yield response
        except _FAULTS as error:
            raise Unreachable(f"Cannot reach {host}: {_plainly(error)}.") from error

    def _authorization(self) -> dict[str, str]:
        with self._credentials:  # Asking renews a token that is about to expire.
            settings: Any = with_credentials(self._configuration.auth_settings)
        return {entry["key"]: entry["value"] for entry in settings.values() if entry["value"]}


@contextmanager
def absent_is_fine() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def with_credentials(action: Callable[[], _Result]) -> _Result:
    """Do what may run a credential plug-in, whose failure the package only logs, and may hang."""
    outcome: list[Any] = []
    complaints = _Complaints(logging.ERROR)

    def attempt() -> None:
        try:
            outcome.append(action())
        except Exception as error:
            outcome.append(error)

    logging.root.addHandler(complaints)
    try:
        (thread := threading.Thread(target=attempt, daemon=True)).start()
        thread.join(_READ_TIMEOUT)
    finally:
        logging.root.removeHandler(complaints)
    if outcome and isinstance(outcome[0], CalibanError):
        raise outcome[0]
    problem = complaints.last or (outcome[0] if outcome else "its plug-in did not answer")
    if complaints.last or not outcome or isinstance(outcome[0], Exception):
        raise Unreachable(f"Cannot get credentials for the cluster: {problem}. Log in again.")
    return outcome[0]  # type: ignore[no-any-return]


class _Complaints(logging.Handler):
    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.last = record.getMessage().strip()


def _plainly(error: BaseException) -> str:
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error)
