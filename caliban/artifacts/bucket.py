"""Reads and writes the objects of a store, through obstore.

An object appears whole or not at all, in a folder as in a bucket.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from caliban.errors import CalibanError

_Item = TypeVar("_Item")
SMALL_OBJECT = 2**20  # In bytes.
THREADS = 16  # For small objects, whose time goes on waiting for replies.
# The longest that one request may take. A store that hangs is noticed by the first small one.
_SHORT_TIMEOUT = timedelta(seconds=15)
_LONG_TIMEOUT = timedelta(minutes=10)
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
_FORBIDDEN = re.compile(r"code: 40[13]|Permission denied|Read-only file system")
_CAUSES = {
    "NoSuchBucket": "there is no such bucket. Create it",
    "No space left|Disk quota|QuotaExceeded|StorageFull|code: 507": "it is full. Free some space",
    "without LOCATION|code: 301": "the bucket is in another region. Set AWS_REGION",
    "timed out|Timeout|error sending request": "it does not answer",
}


class StoreError(CalibanError):
    """The artifact store cannot be read or written. It may be worth trying again later."""


class StoreForbidden(StoreError):
    """Trying again is of no use, unless with other credentials or another installation."""


class Bucket:
    """`url` is `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX`, or the absolute path of a folder.

    Making one touches nothing. Its methods raise StoreError, and may be called from any thread.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._is_folder = url.startswith("/")

    def put(self, key: str, data: bytes | Path) -> None:
        """Bytes go in one request. A file is streamed, so it may be of any size."""
        with self._translating_errors():
            if isinstance(data, bytes):
                self._client(len(data)).put(key, data, use_multipart=False)
            else:
                self._client(data.stat().st_size).put(key, data)

    def get(self, key: str, size: int = 0) -> memoryview | None:
        """None if there is no such object. Give the `size` of one that may be large."""
        with self._translating_errors():
            try:
                return memoryview(self._client(size).get(key).bytes())
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                return None

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of each object under the prefix, by the rest of its key, in order."""
        with self._translating_errors():
            found = [each for page in self._client().list(prefix) for each in page]
        return dict(sorted((each["path"][len(prefix) + 1 :], each["size"]) for each in found))

    def copy(self, source: str, target: str, size: int) -> None:
        """The data does not pass through this machine."""
        with self._translating_errors():
            self._client(size).copy(source, target)

    def delete(self, keys: Iterable[str]) -> None:
        """Those that do not exist are passed over."""

        def delete_one(key: str) -> None:
            with self._translating_errors():
                try:
                    self._client().delete(key)
                except FileNotFoundError:
                    return

        in_parallel(delete_one, list(keys))

    def delete_under(self, prefix: str) -> None:
        self.delete(f"{prefix}/{name}" for name in self.sizes(prefix))

    def _client(self, size: int = 0) -> Any:
        return self._for_small_objects if size <= SMALL_OBJECT else self._for_large_objects

    @cached_property
    def _for_small_objects(self) -> Any:
        return self._connect(_SHORT_TIMEOUT)

    @cached_property
    def _for_large_objects(self) -> Any:
        return self._connect(_LONG_TIMEOUT)

    def _connect(self, timeout: timedelta) -> Any:
        try:
            from obstore import store
        except ImportError:
            raise StoreForbidden(
                "An artifact store needs obstore. Install Caliban with its extra `artifacts`."
            ) from None
        if self._is_folder:
            if not os.path.isdir(self.url):
                raise self._error("there is no such folder. Create it, or mount its disk")
            return store.LocalStore(self.url, automatic_cleanup=True)
        # An endpoint is plain HTTP only if the user has named one that is.
        options: dict[str, Any] = {
            "client_options": {"timeout": timeout, "allow_http": True},
            "retry_config": _RETRIES,
        }
        if self.url.startswith("s3://"):
            options |= self._aws_options()
        return store.from_url(self.url, **options)

    def _aws_options(self) -> dict[str, Any]:
        """obstore reads AWS's variables and a machine's own role. botocore reads AWS's files."""
        environ = os.environ
        files = (
            environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        )
        if any(os.path.isfile(os.path.expanduser(path)) for path in files):
            return self._from_aws_profile()
        variables = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_CREDENTIALS_")
        may_ask_machine = environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"
        if not may_ask_machine and not any(name.startswith(variables) for name in environ):
            raise self._lacks_credentials()
        return {}

    def _from_aws_profile(self) -> dict[str, Any]:
        try:
            from botocore.exceptions import BotoCoreError
            from botocore.session import Session
        except ImportError:  # As in a pod, whose credentials are in variables.
            return {}
        try:
            session = Session()
            profile, credentials = session.get_scoped_config(), session.get_credentials()
        except BotoCoreError as error:
            raise self._error(str(error).rstrip("."), StoreForbidden) from None
        if credentials is None:
            raise self._lacks_credentials()

        def provide() -> dict[str, Any]:
            current = credentials.get_frozen_credentials()  # It renews those that expire.
            return {
                "access_key_id": current.access_key,
                "secret_access_key": current.secret_key,
                "token": current.token,
                "expires_at": datetime.now(timezone.utc) + timedelta(minutes=10),
            }

        options: dict[str, Any] = {"credential_provider": provide}
        if "region" in profile and not os.environ.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}:
            options["region"] = profile["region"]
        if "endpoint_url" in profile and "AWS_ENDPOINT_URL" not in os.environ:
            options["endpoint"] = profile["endpoint_url"]
        return options

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """The library's messages may quote a request with its key id, so they are not passed on."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # obstore's errors have no common base with the built-in ones.
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        text = str(error)
        name = type(error).__name__
        if name in ("PermissionDeniedError", "UnauthenticatedError") or _FORBIDDEN.search(text):
            advice = "Check your credentials, and their rights to the bucket"
            if self._is_folder:
                advice = "All members need to write to it: give it their group, and use umask 002"
            return self._error(f"access is denied. {advice}", StoreForbidden)
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, text):
                return self._error(cause)
        code = re.search(r"<Code>(\w+)</Code>|status code: (\d+ [\w ]+)|([\w ]+) \(os error", text)
        return self._error(f"it failed with {code[code.lastindex or 0].strip() if code else name}")

    def _lacks_credentials(self) -> StoreError:
        return self._error(
            "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run "
            "aws configure",
            StoreForbidden,
        )

    def _error(self, cause: str, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"Cannot use the artifact store {self.url}: {cause}.")


def in_parallel(
    action: Callable[[_Item], None], items: Sequence[_Item], threads: int = THREADS
) -> None:
    """After the first error, no more are begun, and that error is raised."""
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)
