"""The connections to a cluster's API, and the credentials that go with each request.

The `kubernetes` package knows every way of logging in, but importing it takes longer than all the
rest of a launch. So it is left out where a kubeconfig simply holds a token or a certificate.
"""

import base64
import logging
import ssl
import tempfile
import threading
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar
from urllib.parse import urlsplit

import urllib3

from caliban.errors import CalibanError
from caliban.platform.api import Unreachable
from caliban.platform.kubernetes import Json

_Result = TypeVar("_Result")

MAX_CONNECTIONS = 8
_PLUG_IN_TIMEOUT = 60
# A kubeconfig's entries that have any other key are left to the package.
_PLAIN_CLUSTER_KEYS = {
    "server",
    "certificate-authority",
    "certificate-authority-data",
    "extensions",
}
_CERTIFICATE_KEYS = ("client-certificate", "client-key")
_PLAIN_USER_KEYS = {"token", *_CERTIFICATE_KEYS, *(f"{key}-data" for key in _CERTIFICATE_KEYS)}


class Transport(Protocol):
    host: str  # The server's URL.
    pool: urllib3.PoolManager

    def authorization(self) -> dict[str, str]:
        """The headers that say who we are. Raises Unreachable."""

    def open_websocket(self, url: str, headers: dict[str, str]) -> Any: ...

    def close(self) -> None: ...


class PackageTransport:
    """Uses a `Configuration` of the `kubernetes` package.

    `plug_in` is the program that supplies the credentials, if one does. `temporary_file` is one
    that the configuration refers to.
    """

    def __init__(
        self,
        configuration: Any,
        plug_in: str | None = None,
        temporary_file: IO[bytes] | None = None,
    ) -> None:
        from kubernetes.client.rest import RESTClientObject

        configuration.connection_pool_maxsize = MAX_CONNECTIONS
        self.host: str = configuration.host
        self.pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            self.pool.connection_pool_kw["ssl_context"] = _context_for_own_authority()
        self._configuration = configuration
        self._plug_in = plug_in
        self._temporary_file = temporary_file
        self._lock = threading.Lock()

    def authorization(self) -> dict[str, str]:
        with self._lock:  # Reading the settings renews a token that is about to expire.
            settings: Any = with_credentials(self._configuration.auth_settings, self._plug_in)
        return {entry["key"]: entry["value"] for entry in settings.values() if entry["value"]}

    def open_websocket(self, url: str, headers: dict[str, str]) -> Any:
        from kubernetes.stream.ws_client import create_websocket

        return create_websocket(self._configuration, url, headers)

    def close(self) -> None:
        self.pool.clear()
        if self._temporary_file:
            self._temporary_file.close()


class PlainTransport:
    """Uses a kubeconfig's `cluster` and `user`, whose paths must be absolute. Raises Unreachable.

    `through_package` makes a transport to the same cluster, for the rare use of a websocket.
    """

    @staticmethod
    def fits(cluster: Json, user: Json) -> bool:
        server = urlsplit(str(cluster.get("server")))
        has_authority = any(key.startswith("certificate-authority") for key in cluster)
        has_proxy = bool(urllib.request.getproxies_environment().keys() & {"http", "https", "all"})
        return (
            server.scheme == "https"
            and has_authority
            and cluster.keys() <= _PLAIN_CLUSTER_KEYS
            and user.keys() <= _PLAIN_USER_KEYS
            and (not has_proxy or bool(urllib.request.proxy_bypass(server.netloc)))
        )

    def __init__(self, cluster: Json, user: Json, through_package: Callable[[], Transport]) -> None:
        self.host: str = cluster["server"]
        try:
            context = _context_for_own_authority()
            context.load_verify_locations(
                cadata=_content(cluster, "certificate-authority").decode()
            )
            if user.keys() - {"token"}:
                with tempfile.NamedTemporaryFile(buffering=0) as chain:  # Only we can read it.
                    chain.write(b"\n".join(_content(user, key) for key in _CERTIFICATE_KEYS))
                    context.load_cert_chain(chain.name)
        except (OSError, KeyError, ValueError) as error:
            raise Unreachable(
                f"Cannot use your kubeconfig's certificates for {self.host}: {error}. "
                "Check it with kubectl."
            ) from None
        self.pool = urllib3.PoolManager(maxsize=MAX_CONNECTIONS, ssl_context=context)
        self._token = user.get("token")
        self._through_package = through_package

    def authorization(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._token}"} if self._token else {}

    def open_websocket(self, url: str, headers: dict[str, str]) -> Any:
        return self._package_transport.open_websocket(url, headers)

    def close(self) -> None:
        self.pool.clear()

    @cached_property
    def _package_transport(self) -> Transport:
        return self._through_package()


def _content(entry: Json, key: str) -> bytes:
    """A kubeconfig holds a certificate or a key either in base64, or as the path of a file."""
    if entry.get(f"{key}-data"):
        return base64.b64decode(entry[f"{key}-data"])
    return Path(entry[key]).read_bytes()


def with_credentials(action: Callable[[], _Result], plug_in: str | None) -> _Result:
    """Call a function that may run a credential plug-in. Raises Unreachable if the plug-in fails.

    The `kubernetes` package only logs such a failure, so this listens to its log. A plug-in can
    also hang, so the function runs in a daemon thread, which cannot keep the process from exiting.
    """
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    logged = _LastLoggedError(logging.ERROR)
    logging.root.addHandler(logged)
    try:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(_PLUG_IN_TIMEOUT)
    finally:
        logging.root.removeHandler(logged)

    problem = future.exception() if future.done() else "it did not answer"
    if isinstance(problem, CalibanError):
        raise problem
    if logged.message or problem:
        raise Unreachable(_credentials_problem(str(logged.message or problem), plug_in))
    return future.result()


def _credentials_problem(detail: str, plug_in: str | None) -> str:
    if not plug_in:
        return f"Cannot get credentials for the cluster: {detail}. Log in again."
    # On a terminal the plug-in prints its own error, and the package then trips over having none.
    cause = "" if "NoneType" in detail else f" ({detail.rstrip('.')})"
    return f"Your kubeconfig's credential plug-in, {plug_in}, failed{cause}. Log in again with it."


def _context_for_own_authority() -> ssl.SSLContext:
    """Python 3.13's strict checks refuse the authorities of older clusters, which lack key ids.

    The websocket library makes a context of its own, which does not have those checks.
    """
    context = urllib3.util.create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _LastLoggedError(logging.Handler):
    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage().strip()
