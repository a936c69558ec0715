"""A small client for a cluster's API. Every call has a timeout, and none is sent twice.

We do not use the generated methods of the `kubernetes` package, because they are slow and differ
from one release to the next.
"""

import json
import re
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any
from urllib.parse import urlencode

import urllib3

from caliban.errors import CalibanError
from caliban.platform.api import Unreachable
from caliban.platform.kubernetes import Json
from caliban.platform.kubernetes.transport import Transport

_CONNECT_TIMEOUT = 10
_READ_TIMEOUT = 60
_PAGE_SIZE = 500
_STRICT = {"fieldValidation": "Strict"}  # Otherwise a misspelt field is dropped with a warning.
_ACCESS_REVIEWS = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# In the output of `exec`, the first byte of each websocket frame says which stream it belongs to.
_STDIN, _STDOUT, _STDERR, _EXEC_RESULT = 0, 1, 2, 3
_MAX_ERROR_BYTES = 4000
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')  # The value of a Warning header.


class ApiError(CalibanError):
    """The server understood the request, and refused it."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            server_message = json.loads(body)["message"]
        except (ValueError, KeyError, TypeError):
            server_message = body.decode(errors="replace").strip()[:300]
        super().__init__(f"The cluster said: {server_message.rstrip('.')}.")
        self.status = status
        self.server_message: str = server_message
        # The server answers in JSON for a missing object, but in plain text for an unknown kind.
        self.is_unknown_kind = status == 404 and not body.lstrip().startswith(b"{")
        self.is_over_quota = "exceeded quota" in server_message
        self.is_permanent = status == 403 and not self.is_over_quota


class Throttled(Unreachable):
    """The server is busy, and did not act on the request."""


class Client:
    """Calls to one namespace of a cluster, or to all of them if `namespace` is None.

    A `resource` is an API version and a plural, such as `v1/pods` or `batch/v1/jobs`. Methods raise
    ApiError if the server refuses, and Unreachable if it does not answer.
    """

    def __init__(self, transport: Transport, namespace: str | None) -> None:
        self.namespace = namespace
        self._transport = transport

    @property
    def location(self) -> str:
        """Tells this namespace of this cluster from all others."""
        return f"{self._transport.host} {self.namespace}"

    def get(self, resource: str, name: str) -> Json | None:
        """The object, or None if there is none."""
        with ignore_not_found():
            return self._call("GET", resource, name)
        return None

    def find(self, resource: str, **selectors: str) -> list[Json]:
        """Every object that the selectors match, from all pages of the list."""
        items: list[Json] = []
        token = None
        while True:
            query: Json = {"limit": _PAGE_SIZE, **selectors}
            if token:
                query["continue"] = token
            try:
                page = self._call("GET", resource, query=query)
            except ApiError as error:
                if error.status != 410 or not token:
                    raise
                items, token = [], None  # The token has expired, so start from the first page.
                continue
            items += page.get("items") or ()
            token = page["metadata"].get("continue")
            if not token:
                return items

    def create(self, resource: str, body: Json) -> Json:
        return self._call("POST", resource, body=body, query=_STRICT)

    def dry_run(self, resource: str, body: Json) -> tuple[Json, list[str]]:
        """The object as the server would create it, and the server's warnings about it."""
        url = self._url(resource, "", {**_STRICT, "dryRun": "All"})
        with self._request("POST", url, body) as response:
            warnings = _WARNING.findall(response.headers.get("Warning", ""))
            return self._parse(response), [text.replace('\\"', '"') for text in warnings]

    def may(self, verb: str, resource: str) -> bool:
        """False only if the server says that we may not. A subresource is like `v1/pods:log`."""
        version, _, name = resource.rpartition("/")
        plural, _, subresource = name.partition(":")
        attributes = {
            "namespace": self.namespace,
            "verb": verb,
            "group": version.rpartition("/")[0],
            "resource": plural,
            "subresource": subresource,
        }
        review = {"spec": {"resourceAttributes": attributes}}
        url = f"{self._transport.host.rstrip('/')}/{_ACCESS_REVIEWS}"
        try:
            with self._request("POST", url, review) as response:
                return bool(self._parse(response)["status"]["allowed"])
        except ApiError:  # We may not even ask.
            return True

    def patch(self, resource: str, name: str, changes: Json) -> None:
        self._call("PATCH", resource, name, body=changes)

    def delete(self, resource: str, name: str = "", **query: object) -> None:
        """Delete the named object, or else all that the query selects. Safe to repeat."""
        with ignore_not_found():
            # Unless a policy is given, Kubernetes leaves a Job's pods behind.
            self._call("DELETE", resource, name, query={"propagationPolicy": "Background", **query})

    def log_lines(self, pod: str, **query: str) -> Generator[bytes, None, None]:
        """The lines of a pod's log. The last has no newline if it is still being written."""
        with self._request("GET", self._url("v1/pods", f"{pod}/log", query)) as response:
            yield from response

    def run_in(
        self, pod: str, container: str, command: list[str], stdin: IO[bytes] | None = None
    ) -> Iterator[bytes]:
        """Run a command in a pod, and yield its output. Raises CalibanError if it fails.

        The command never sees the end of `stdin`, so it must know how much to read.
        """
        import websocket

        query = {"container": container, "command": command, "stdout": "true", "stderr": "true"}
        if stdin:
            query["stdin"] = "true"
        url = re.sub("^http", "ws", self._url("v1/pods", f"{pod}/exec", query))
        headers = {**self._transport.authorization(), "sec-websocket-protocol": "v4.channel.k8s.io"}
        websocket.setdefaulttimeout(_READ_TIMEOUT)
        stderr = result = b""
        try:
            with closing(self._transport.open_websocket(url, headers)) as connection:
                if stdin:  # A thread sends it, since the command may write before it has read all.
                    sender = threading.Thread(target=_send, args=(connection, stdin), daemon=True)
                    sender.start()
                while frame := connection.recv():
                    stream, data = frame[0], frame[1:]
                    if stream == _STDOUT:
                        yield data
                    elif stream == _STDERR:
                        stderr = (stderr + data)[-_MAX_ERROR_BYTES:]
                    elif stream == _EXEC_RESULT:
                        result = (result + data)[-_MAX_ERROR_BYTES:]
        except (websocket.WebSocketException, OSError) as error:
            if (
                isinstance(error, websocket.WebSocketBadStatusException)
                and error.status_code == 403
            ):
                raise ApiError(403, b"you may not execute commands in pods") from error
            if not result:
                raise Unreachable(f"Lost the connection to the pod {pod}: {error}") from error
        if json.loads(result or "{}").get("status") != "Success":
            problem = (stderr or result).decode(errors="replace").strip() or "it was cut off"
            raise CalibanError(f"{command[0]} failed in the pod {pod}: {problem}")

    def close(self) -> None:
        self._transport.close()

    def _call(
        self,
        method: str,
        resource: str,
        name: str = "",
        *,
        body: Json | None = None,
        query: Json | None = None,
    ) -> Json:
        with self._request(method, self._url(resource, name, query or {}), body) as response:
            return self._parse(response)

    def _parse(self, response: Any) -> Json:
        data = response.read()
        try:
            return dict(json.loads(data))
        except ValueError:
            raise Unreachable(f"{self._transport.host} does not answer as a cluster.") from None

    def _url(self, resource: str, name: str, query: Json) -> str:
        version, _, plural = resource.rpartition("/")
        # Core resources are under /api, and those of a named group are under /apis.
        root = "apis" if "/" in version else "api"
        parts = [self._transport.host.rstrip("/"), root, version]
        if self.namespace:
            parts += ["namespaces", self.namespace]
        parts.append(plural)
        if name:
            parts.append(name)
        return f"{'/'.join(parts)}?{urlencode(query, doseq=True)}"

    @contextmanager
    def _request(self, method: str, url: str, body: Json | None = None) -> Iterator[Any]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type, "Accept-Encoding": "gzip"}
        try:
            response = self._transport.pool.request(
                method,
                url,
                body=json.dumps(body) if body else None,
                headers=headers | self._transport.authorization(),
                timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=_READ_TIMEOUT),
                retries=False,
                preload_content=False,
            )
            with closing(response):
                self._raise_for_status(response)
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            host = self._transport.host
            raise Unreachable(f"Cannot reach {host}: {_root_cause(error)}.") from error

    def _raise_for_status(self, response: Any) -> None:
        host = self._transport.host
        if response.status == 401:
            raise Unreachable(f"{host} does not accept your credentials. Log in again.")
        if response.status == 429:
            raise Throttled(f"{host} is getting too many requests.")
        if response.status >= 500:
            raise Unreachable(str(ApiError(response.status, response.read())))
        if response.status >= 300:
            raise ApiError(response.status, response.read())


@contextmanager
def ignore_not_found() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def _root_cause(error: BaseException) -> str:
    """Describe the innermost exception, such as "Connection refused"."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error)


def _send(connection: Any, stdin: IO[bytes]) -> None:
    import websocket

    with suppress(websocket.WebSocketException, OSError, ValueError):  # The reader reports these.
        while piece := stdin.read(2**16):
            connection.send_binary(bytes([_STDIN]) + piece)
