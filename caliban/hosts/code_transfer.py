"""Copies frozen code between a laptop and a host. Only what the other side lacks is sent."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from caliban.errors import CalibanError
from caliban.hosts import protocol, visits
from caliban.hosts.connection import Connection, Notify
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import SnapshotStore

_BATCH_BYTES = 2**25
_SIZE = struct.Struct(">I")
_NO_FILES = Manifest(files={}, folders=[], aliases={}, linked=[], outputs=[])


def send(
    connection: Connection,
    store: SnapshotStore,
    digest: str,
    *,
    project: str,
    work_dir: str | None,
    notify: Notify,
) -> None:
    """Give the host a snapshot. After a small edit, this takes one small exchange.

    It guesses that the host still has the last snapshot that was sent there from this project.
    """
    manifest = store.manifest(digest)
    base = _last_sent(store, connection, project)
    wanted = _digests(manifest) - _digests(base) if base else set()
    while True:
        receipt = connection.call(
            protocol.PutCode(
                work_dir=work_dir,
                laptop_home=str(Path.home()),
                base=base.digest() if base else None,
                changes=manifest_changes(base, manifest),
                contents=pack_contents(store, wanted),
            ),
            notify,
        )
        if receipt.lacks_base:
            base, wanted = None, set()
            continue
        if not receipt.missing:
            break
        # The host names the files to send, so it must not be able to name any other.
        still_wanted = _digests(manifest).intersection(receipt.missing)
        if still_wanted in (wanted, set()):
            raise CalibanError(
                f"The frozen code in {store.root} is damaged. Run with today's code."
            )
        wanted = still_wanted
    visits.note_sent(connection.remote, project, digest)


def receive(connection: Connection, token: str, store: SnapshotStore) -> str:
    """Copy a launch's snapshot from the host, and return its digest. Hold the store's lock."""
    manifest = Manifest.decode_untrusted(
        connection.call(protocol.GetCode(token, digests=[])).manifest
    )
    missing = store.missing_contents(manifest)
    while missing:
        unpack_contents(store, connection.call(protocol.GetCode(token, missing)).contents)
        still_missing = store.missing_contents(manifest)
        if still_missing == missing:
            raise CalibanError(f"The frozen code of the launch {token} is damaged there.")
        missing = still_missing
    store.save_manifest(manifest)
    return manifest.digest()


def manifest_changes(base: Manifest | None, manifest: Manifest) -> dict[str, Any]:
    """The fields that differ. Of `files`, only the entries that do, with None for removed ones."""
    base = base or _NO_FILES
    changes = {
        name: value for name, value in manifest._asdict().items() if value != getattr(base, name)
    }
    changes["files"] = {
        path: manifest.files.get(path)
        for path in base.files.keys() | manifest.files.keys()
        if base.files.get(path) != manifest.files.get(path)
    }
    return changes


def apply_changes(base: Manifest | None, changes: dict[str, Any]) -> Manifest:
    stored = json.loads((base or _NO_FILES).encode())
    entries = stored["files"] | changes["files"]
    stored |= changes | {"files": {path: entry for path, entry in entries.items() if entry}}
    return Manifest.decode(json.dumps(stored).encode())


def pack_contents(store: SnapshotStore, digests: Iterable[str]) -> bytes:
    """As many of these contents as make one batch, each after its size, and all compressed."""
    packed = bytearray()
    for digest in sorted(digests):
        if len(packed) >= _BATCH_BYTES:
            break
        content = Path(store.content_path(digest)).read_bytes()
        packed += _SIZE.pack(len(content)) + content
    return zlib.compress(packed, level=3)


def unpack_contents(store: SnapshotStore, packed: bytes) -> None:
    """Each content is stored under the digest that it really has."""
    for content in _contents(zlib.decompress(packed)):
        store.save_content(hashlib.sha256(content).hexdigest(), content)


def _contents(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        (size,) = _SIZE.unpack_from(data, position)
        position += _SIZE.size + size
        yield data[position - size : position]


def _digests(manifest: Manifest) -> set[str]:
    return {file.digest for file in manifest.files.values()}


def _last_sent(store: SnapshotStore, connection: Connection, project: str) -> Manifest | None:
    digest = visits.last_sent(connection.remote, project)
    return store.manifest(digest) if digest and store.has_manifest(digest) else None
