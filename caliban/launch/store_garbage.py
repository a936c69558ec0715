"""The part of `gc` that cleans artifact stores."""

import time
from collections.abc import Sequence

from caliban.artifacts.bucket import Bucket
from caliban.artifacts.code import StoredCode
from caliban.errors import CalibanError
from caliban.launch import leftovers
from caliban.store import uploads
from caliban.store.history import History
from caliban.store.leftovers import Leftover

# It stops long before its lease ends, since machines' clocks differ and a request may be slow.
_MAX_SECONDS = uploads.COLLECTION_LEASE.total_seconds() / 3
_KEYS_AT_ONCE = 200


def collect(history: History, store: str, found: Sequence[Leftover], dry_run: bool) -> int:
    """Remove these leftovers, and the code that no member's launch uses.

    Returns their size in bytes. Raises CalibanError.
    """
    bucket = Bucket(store)
    size = leftovers.remove_from_store(bucket, found, dry_run)
    if dry_run:
        with history.read() as connection:
            in_use = uploads.code_in_use(connection)
        unused = StoredCode(bucket, history.token).unused(in_use)
    else:
        unused = _remove_unused_code(history, bucket)
    return size + sum(unused.values())


def _remove_unused_code(history: History, bucket: Bucket) -> dict[str, int]:
    deadline = time.monotonic() + _MAX_SECONDS
    with history.write() as connection:
        in_use = uploads.begin_collection(connection, bucket.url)
    if in_use is None:
        raise CalibanError(f"Another caliban gc is at work in {bucket.url}. Try again later.")
    try:
        unused = StoredCode(bucket, history.token).unused(in_use)
        keys = list(unused)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            if time.monotonic() > deadline:
                raise CalibanError(f"There is more to remove from {bucket.url}. Run gc again.")
            bucket.delete(keys[start : start + _KEYS_AT_ONCE])
        return unused
    finally:
        with history.write() as connection:
            uploads.end_collection(connection, bucket.url)
