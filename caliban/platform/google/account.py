"""A user's access to Google's APIs: credentials, and a transport that is safe."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, BinaryIO

import google.auth
import httplib2
import requests
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.auth.transport.requests import AuthorizedSession, Request
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from caliban.errors import UsageError
from caliban.platform.api import Unreachable
from caliban.platform.google.errors import LOG_IN, USUAL_WAIT, LoggedOut, Throttled, explain

Json = dict[str, Any]

# For tests and private gateways: every API is then at ENDPOINT/API/.
ENDPOINT_ENV = "CALIBAN_GOOGLE_ENDPOINT"
_SCOPES = [
    f"https://www.googleapis.com/auth/{name}" for name in ("cloud-platform", "userinfo.email")
]
_TIMEOUT = (10, 60)
_PAUSES = (0.1, 0.4, 1.5)
_SERVICE_PATHS = {"storage": "storage/v1/"}


class Account:
    def __init__(self, key: str | None, environ: Mapping[str, str]) -> None:
        self._key = key
        self._endpoint = environ.get(ENDPOINT_ENV)
        self._services: dict[tuple[str, str | None], Any] = {}
        self._held: dict[str, tuple[float, Throttled | None]] = {}
        self._renewing = threading.Lock()

    def project(self, given: str | None) -> str:
        if project := given or self._identity[1]:
            return project
        raise UsageError("Say which Google Cloud project: --project_id ID, or set PROJECT_ID.")

    def token(self) -> str:
        credentials = self._identity[0]
        with self._renewing:
            if not credentials.valid:
                try:
                    credentials.refresh(partial(Request(), timeout=_TIMEOUT))
                except GoogleAuthError as error:
                    raise _auth_failure(error) from error
        return str(credentials.token)

    def api(self, name: str, version: str, region: str | None = None) -> Any:
        """From the discovery document that comes with the library."""
        if (name, region) not in self._services:
            endpoint = region and f"https://{region}-{name}.googleapis.com/"
            if self._endpoint:
                host = f"{region}-{name}" if region else name
                endpoint = f"{self._endpoint.rstrip('/')}/{host}/{_SERVICE_PATHS.get(name, '')}"
            self._services[name, region] = discovery.build(
                name,
                version,
                http=_Transport(self.session),
                static_discovery=True,
                client_options={"api_endpoint": endpoint} if endpoint else None,
            )
        return self._services[name, region]

    def call(self, request: Any) -> Json:
        """Send it once. Raises GoogleError, or Unreachable if the outcome may be unknown."""
        until, throttled = self._held.get(request.methodId, (0, None))
        if throttled and time.monotonic() < until:
            raise throttled
        try:
            self.token()  # First, so that failing to get one is not taken for a lost reply.
            return dict(request.execute())
        except HttpError as error:
            problem = explain(error.resp.status, error.resp, error.content)
            if isinstance(problem, Throttled):
                self._held[request.methodId] = (time.monotonic() + problem.wait, problem)
            raise problem from error
        except GoogleAuthError as error:
            raise _auth_failure(error) from error
        except (requests.RequestException, ValueError) as error:
            raise Unreachable(f"Google did not answer ({type(error).__name__}).") from error

    def read(self, request: Any) -> Json:
        """For a request that is safe to repeat. It is, a few times, through passing trouble."""
        for pause in _PAUSES:
            try:
                return self.call(request)
            except LoggedOut:
                raise
            except Unreachable as error:
                if isinstance(error, Throttled) and error.wait > USUAL_WAIT:
                    raise
                time.sleep(error.wait if isinstance(error, Throttled) else pause)
        return self.call(request)

    def download(self, request: Any, file: BinaryIO) -> None:
        try:
            with self.session.get(request.uri, stream=True, timeout=_TIMEOUT) as reply:
                if not reply.ok:
                    raise explain(reply.status_code, reply.headers, reply.content)
                file.writelines(reply.iter_content(2**20))
        except (requests.RequestException, GoogleAuthError) as error:
            raise Unreachable(f"Google did not answer ({type(error).__name__}).") from error

    def pages(self, method: Any, **arguments: Any) -> Iterator[Json]:
        """An empty page need not be the last."""
        token = None
        while True:
            page = self.read(method(**arguments, pageToken=token))
            yield page
            if not (token := page.get("nextPageToken")):
                return

    @cached_property
    def session(self) -> requests.Session:
        return AuthorizedSession(self._identity[0])

    @cached_property
    def _identity(self) -> tuple[Any, str | None]:
        logging.getLogger("google.auth").setLevel(logging.ERROR)
        if self._key and not os.path.isfile(self._key):
            raise LoggedOut(f"The key {self._key} does not exist. Put it back, or name another.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self._key:
                    return google.auth.load_credentials_from_file(self._key, _SCOPES)  # type: ignore[no-any-return]
                return google.auth.default(_SCOPES)
        except (GoogleAuthError, ValueError, AttributeError):
            # The library's message can quote the file.
            problem = "There are no Google credentials"
            if self._key:
                problem = f"{self._key} is not a Google key"
            raise LoggedOut(f"{problem}. {LOG_IN}") from None


class _Transport:
    """In place of httplib2, which resends an unanswered POST, and mixes up threads' replies."""

    def __init__(self, session: requests.Session) -> None:
        self._session = session

    def request(
        self, uri: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> tuple[httplib2.Response, bytes]:
        reply = self._session.request(method, uri, data=body, headers=headers, timeout=_TIMEOUT)
        return httplib2.Response({**reply.headers, "status": reply.status_code}), reply.content


def _auth_failure(error: GoogleAuthError) -> Unreachable:
    if isinstance(error, RefreshError) and not error.retryable:
        return LoggedOut(f"Your Google credentials have expired or been revoked. {LOG_IN}")
    return Unreachable(f"Google's token service did not answer ({type(error).__name__}).")
