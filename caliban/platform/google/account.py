"""Calls Google's APIs with the user's credentials, and never repeats a call unless that is safe."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple

import google.auth
import httplib2
import requests
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.auth.transport.requests import AuthorizedSession, Request
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from caliban.errors import UsageError
from caliban.platform.api import Unreachable
from caliban.platform.google import Json
from caliban.platform.google.errors import (
    DEFAULT_THROTTLE_WAIT,
    HOW_TO_LOG_IN,
    GoogleError,
    LoggedOut,
    Throttled,
    from_response,
)

# For tests and private gateways: every API is then at ENDPOINT/API/.
ENDPOINT_ENV = "CALIBAN_GOOGLE_ENDPOINT"
_SCOPES = [
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
]
_TIMEOUT = (10, 60)  # Seconds to connect, and to read.
_RETRY_DELAYS = (0.1, 0.4, 1.5)
_SERVICE_PATHS = {"storage": "storage/v1/"}


class _Identity(NamedTuple):
    credentials: Any
    project: str | None


class _Backoff(NamedTuple):
    until: float  # By `time.monotonic`.
    error: Throttled


class Account:
    """`key` is the path of a key file. Without one, Google's default credentials are used."""

    def __init__(self, key: str | None, environ: Mapping[str, str]) -> None:
        self._key = key
        self._endpoint = environ.get(ENDPOINT_ENV)
        self._services: dict[tuple[str, str | None], Any] = {}
        self._backoffs: dict[str, _Backoff] = {}  # By the id of the API method that was throttled.
        self._refresh_lock = threading.Lock()

    def project(self, project_id: str | None) -> str:
        """The project that the user named, or else that of the credentials."""
        project = project_id or self._identity.project
        if not project:
            raise UsageError("Say which Google Cloud project: --project_id ID, or set PROJECT_ID.")
        return project

    def token(self) -> str:
        """An access token that is valid now."""
        credentials = self._identity.credentials
        with self._refresh_lock:
            if not credentials.valid:
                try:
                    credentials.refresh(partial(Request(), timeout=_TIMEOUT))
                except GoogleAuthError as error:
                    raise _auth_failure(error) from error
        return str(credentials.token)

    def api(self, name: str, version: str, region: str | None = None) -> Any:
        """A builder of requests for one API. Pass its requests to `call` or `call_with_retries`."""
        if (name, region) not in self._services:
            endpoint = self._endpoint_of(name, region)
            self._services[name, region] = discovery.build(
                name,
                version,
                http=_Transport(self._session),
                static_discovery=True,
                client_options={"api_endpoint": endpoint} if endpoint else None,
            )
        return self._services[name, region]

    def call(self, request: Any) -> Json:
        """Send a request once. Raises GoogleError, or Unreachable if the outcome may be unknown."""
        backoff = self._backoffs.get(request.methodId)
        if backoff and time.monotonic() < backoff.until:
            raise backoff.error
        try:
            self.token()  # Get this first, so that a failure to is not taken for a lost reply.
            return dict(request.execute() or {})
        except HttpError as error:
            problem = from_response(error.resp.status, error.resp, error.content)
            if isinstance(problem, Throttled):
                until = time.monotonic() + problem.wait
                self._backoffs[request.methodId] = _Backoff(until, problem)
            raise problem from error
        except GoogleAuthError as error:
            raise _auth_failure(error) from error
        except (requests.RequestException, ValueError) as error:
            raise _no_answer(error) from error

    def call_with_retries(self, request: Any) -> Json:
        """Send a request that is safe to repeat, and try again a few times on temporary errors."""
        for delay in _RETRY_DELAYS:
            try:
                return self.call(request)
            except LoggedOut:
                raise
            except Throttled as error:
                if error.wait > DEFAULT_THROTTLE_WAIT:
                    raise
                time.sleep(error.wait)
            except Unreachable:
                time.sleep(delay)
        return self.call(request)

    def get_or_none(self, request: Any) -> Json | None:
        """Like `call_with_retries`, but returns None if the thing asked for does not exist."""
        try:
            return self.call_with_retries(request)
        except GoogleError as error:
            if error.status != 404:
                raise
            return None

    def download(self, request: Any, file: BinaryIO) -> None:
        try:
            with self._session.get(request.uri, stream=True, timeout=_TIMEOUT) as response:
                if not response.ok:
                    raise from_response(response.status_code, response.headers, response.content)
                file.writelines(response.iter_content(2**20))
        except (requests.RequestException, GoogleAuthError) as error:
            raise _no_answer(error) from error

    def upload(self, url: str, file: BinaryIO) -> None:
        try:
            response = self._session.post(url, data=file, timeout=_TIMEOUT)
        except (requests.RequestException, GoogleAuthError) as error:
            raise _no_answer(error) from error
        if not response.ok:
            raise from_response(response.status_code, response.headers, response.content)

    def pages(self, method: Any, **arguments: Any) -> Iterator[Json]:
        """Yield every page of a list method. An empty page need not be the last."""
        token = None
        while True:
            page = self.call_with_retries(method(**arguments, pageToken=token))
            yield page
            token = page.get("nextPageToken")
            if not token:
                return

    def _endpoint_of(self, name: str, region: str | None) -> str | None:
        """None means the API's default endpoint."""
        host = f"{region}-{name}" if region else name
        if self._endpoint:
            return f"{self._endpoint.rstrip('/')}/{host}/{_SERVICE_PATHS.get(name, '')}"
        return f"https://{host}.googleapis.com/" if region else None

    @cached_property
    def _session(self) -> requests.Session:
        return AuthorizedSession(self._identity.credentials)

    @cached_property
    def _identity(self) -> _Identity:
        logging.getLogger("google.auth").setLevel(logging.ERROR)
        if self._key and not os.path.isfile(self._key):
            raise LoggedOut(f"The key {self._key} does not exist. Put it back, or name another.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self._key:
                    return _Identity(*google.auth.load_credentials_from_file(self._key, _SCOPES))
                return _Identity(*google.auth.default(_SCOPES))
        except (GoogleAuthError, ValueError, AttributeError):
            # The library's own message is not shown, because it can quote the key.
            if self._key:
                raise LoggedOut(f"{self._key} is not a Google key. {HOW_TO_LOG_IN}") from None
            raise LoggedOut(f"There are no Google credentials. {HOW_TO_LOG_IN}") from None


class _Transport:
    """Sends the API client's requests through `requests`.

    The client's default, httplib2, resends a POST that got no answer, and is not thread-safe.
    """

    def __init__(self, session: requests.Session) -> None:
        self._session = session

    def request(
        self, uri: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> tuple[httplib2.Response, bytes]:
        reply = self._session.request(method, uri, data=body, headers=headers, timeout=_TIMEOUT)
        return httplib2.Response({**reply.headers, "status": reply.status_code}), reply.content


def _no_answer(error: Exception) -> Unreachable:
    return Unreachable(f"Google did not answer ({type(error).__name__}).")


def _auth_failure(error: GoogleAuthError) -> Unreachable:
    if isinstance(error, RefreshError) and not error.retryable:
        return LoggedOut(f"Your Google credentials have expired or been revoked. {HOW_TO_LOG_IN}")
    return Unreachable(f"Google's token service did not answer ({type(error).__name__}).")
