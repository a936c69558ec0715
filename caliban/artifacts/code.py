"""Frozen code in the store. As on disk, files with the same content share one copy."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from caliban.artifacts.bucket import Bucket, StoreError, in_parallel
from caliban.snapshot.manifest import FrozenFile, Manifest
from caliban.snapshot.store import SnapshotStore


class StoredCode:
    """The snapshots of one history. Its methods raise StoreError.

    A manifest is uploaded before its contents, so that `unused` knows them to be needed while they
    are on their way. So it is the history that says whether a snapshot is complete.
    """

    def __init__(self, bucket: Bucket, history_token: str) -> None:
        self._bucket = bucket
        self._manifests = f"code/{history_token}/manifests"
        self._contents = f"code/{history_token}/contents"

    def has_manifest(self, digest: str) -> bool:
        return self._bucket.get(f"{self._manifests}/{digest}") is not None

    def upload_manifest(self, manifest: Manifest) -> None:
        self._bucket.put(f"{self._manifests}/{manifest.digest()}", manifest.encode())

    def upload_contents(self, manifest: Manifest, source: SnapshotStore) -> None:
        """Only those that the store lacks."""
        stored = self._bucket.sizes(self._contents)
        missing = {f.digest for f in manifest.files.values() if stored.get(f.digest) != f.size}

        def put(digest: str) -> None:
            self._bucket.put(f"{self._contents}/{digest}", Path(source.content_path(digest)))

        in_parallel(put, sorted(missing))

    def download(self, digest: str, target: SnapshotStore) -> None:
        """Copy a snapshot to this machine. Each file is checked against its digest."""
        manifest = self._manifest(digest)
        if manifest is None:
            raise self._incomplete(digest)

        def get(file: FrozenFile) -> None:
            data = self._checked(f"{self._contents}/{file.digest}", file.size)
            if data is None:
                raise self._incomplete(digest)
            target.save_content(file.digest, data)

        with target.lock():
            missing = set(target.missing_contents(manifest))
            wanted = {f.digest: f for f in manifest.files.values() if f.digest in missing}
            in_parallel(get, list(wanted.values()))
            target.save_manifest(manifest)

    def unused(self, in_use: Collection[str]) -> dict[str, int]:
        """The size of each object that the snapshots with these digests do not need, by its key."""
        needed: set[str] = set()
        sizes = {}
        for digest, size in self._bucket.sizes(self._manifests).items():
            manifest = self._manifest(digest) if digest in in_use else None
            if manifest:
                needed.update(file.digest for file in manifest.files.values())
            else:
                sizes[f"{self._manifests}/{digest}"] = size
        for digest, size in self._bucket.sizes(self._contents).items():
            if digest not in needed:
                sizes[f"{self._contents}/{digest}"] = size
        return sizes

    def _manifest(self, digest: str) -> Manifest | None:
        data = self._checked(f"{self._manifests}/{digest}")
        return None if data is None else Manifest.decode_untrusted(data)

    def _checked(self, key: str, size: int = 0) -> bytes | None:
        data = self._bucket.get(key, size)
        if data is not None and hashlib.sha256(data).hexdigest() != key.rpartition("/")[2]:
            raise StoreError(
                f"{self._bucket.url}/{key} does not match its digest, so it has been changed or "
                "damaged. It was not used."
            )
        return None if data is None else bytes(data)

    def _incomplete(self, digest: str) -> StoreError:
        return StoreError(
            f"The frozen code {digest[:12]} is not all in {self._bucket.url} yet. Its owner's next "
            "caliban status uploads it."
        )
