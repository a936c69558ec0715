"""A job's outputs in the store: an index, and the parts of each file.

A part's name comes from its file's path, size and time, so its content never changes. An upload
that was cut short therefore goes on from the parts that are there, even within a large file. The
index is written last, so readers see either all of the old outputs or all of the new ones.
"""

import hashlib
import json
import os
import posixpath
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban._os import files
from caliban.artifacts.bucket import SMALL_OBJECT, Bucket, StoreError, in_parallel
from caliban.errors import CalibanError

FORMAT = 1
PART_SIZE = 16 * 2**20  # It is part of the format.
_LARGE_PARTS_AT_ONCE = 4  # This bounds the memory that a transfer takes.
_INDEX = "index"


class Entry(NamedTuple):
    """One file or link. It is encoded as a JSON list, in this order."""

    path: str
    size: int
    modified: float  # Seconds since the epoch.
    is_executable: bool
    points_at: str | None  # For a link, the path among the outputs that it leads to.

    @classmethod
    def of_file(cls, folder: Path, path: str) -> "Entry":
        status = (folder / path).lstat()
        return cls(path, status.st_size, status.st_mtime, bool(status.st_mode & 0o100), None)

    @property
    def link(self) -> str | None:
        """Its target as a copy of the link has it, which is relative."""
        if self.points_at is None:
            return None
        return posixpath.relpath(f"/{self.points_at}", posixpath.dirname(f"/{self.path}"))


class _Part(NamedTuple):
    entry: Entry
    name: str
    offset: int
    size: int


def describe(folder: Path, paths: Sequence[str]) -> list[Entry]:
    """The entries for these paths. Links that lead out of the folder are left out."""
    entries = []
    for path in paths:
        entry = Entry.of_file(folder, path)
        if (folder / path).is_symlink():
            target = os.path.relpath(os.path.realpath(folder / path), os.path.realpath(folder))
            if not files.is_plain_path(target):
                continue
            entry = entry._replace(size=0, points_at=target)
        entries.append(entry)
    return entries


class StoredOutputs:
    """Each method is safe to repeat, and raises StoreError or OSError."""

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket = bucket
        self._key = key

    def entries(self) -> list[Entry] | None:
        """None if no upload has been completed."""
        data = self._bucket.get(f"{self._key}/{_INDEX}")
        if data is None:
            return None
        try:
            index = json.loads(bytes(data))
            if index["format"] > FORMAT:
                raise CalibanError("These outputs were stored by a newer Caliban. Upgrade it.")
            entries = [Entry(*fields) for fields in index["entries"]]
            _check_stay_in_folder(entries)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise StoreError(f"{self._bucket.url}/{self._key}/{_INDEX} is damaged.") from None
        return entries

    def upload(self, folder: Path, entries: Sequence[Entry]) -> None:
        """Make these files of the folder the stored outputs, in place of any others."""

        def put(part: _Part) -> None:
            with open(folder / part.entry.path, "rb") as file:
                data = os.pread(file.fileno(), part.size, part.offset)
            if Entry.of_file(folder, part.entry.path) != part.entry:
                raise StoreError(f"{part.entry.path} changed while it was being uploaded.")
            self._bucket.put(self._key_of(part), data)

        self._replace(entries, put)

    def copy_from(self, source: "StoredOutputs", entries: Sequence[Entry]) -> None:
        """As `upload`, from other outputs in the same store."""
        self._replace(
            entries,
            lambda part: self._bucket.copy(source._key_of(part), self._key_of(part), part.size),
        )

    def remove(self, paths: Collection[str]) -> None:
        """It also removes the parts that an unfinished upload has left."""
        entries = self.entries()
        if entries is None:
            self._bucket.delete_under(self._key)
        else:
            self._replace([entry for entry in entries if entry.path not in paths], self._missing)

    def download(self, entries: Sequence[Entry], folder: Path) -> None:
        """Each file gets its name only once all of them are whole."""
        drafts = {entry: folder / f".caliban-download-{_file_id(entry)}" for entry in entries}

        def get(part: _Part) -> None:
            data = self._bucket.get(self._key_of(part), part.size)
            if data is None or len(data) != part.size:
                self._missing(part)
                return
            with open(drafts[part.entry], "r+b") as file:
                file.seek(part.offset)
                file.write(data)

        folder.mkdir(parents=True, exist_ok=True)
        try:
            for entry, draft in drafts.items():
                draft.unlink(missing_ok=True)
                if entry.link is None:
                    draft.touch(0o777 if entry.is_executable else 0o666)
                else:
                    draft.symlink_to(entry.link)
            _transfer(get, _parts(entries))
            for entry, draft in drafts.items():
                os.utime(draft, (entry.modified, entry.modified), follow_symlinks=False)
                (folder / entry.path).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(folder / entry.path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def _replace(self, entries: Sequence[Entry], add: Callable[[_Part], None]) -> None:
        stored = self._bucket.sizes(self._key)
        parts = _parts(entries)
        _transfer(add, [part for part in parts if stored.get(part.name) != part.size])
        index = {"format": FORMAT, "entries": entries}
        self._bucket.put(f"{self._key}/{_INDEX}", json.dumps(index).encode())
        unused = stored.keys() - {_INDEX, *(part.name for part in parts)}
        self._bucket.delete(f"{self._key}/{name}" for name in unused)

    def _key_of(self, part: _Part) -> str:
        return f"{self._key}/{part.name}"

    def _missing(self, part: _Part) -> None:
        raise StoreError(f"A part of {part.entry.path} is missing from {self._bucket.url}.")


def _file_id(entry: Entry) -> str:
    identity = json.dumps([entry.path, entry.size, f"{entry.modified:.4f}"])
    return hashlib.sha256(identity.encode()).hexdigest()[:24]


def _parts(entries: Sequence[Entry]) -> list[_Part]:
    return [
        _Part(entry, f"{_file_id(entry)}.{number}", offset, min(PART_SIZE, entry.size - offset))
        for entry in entries
        for number, offset in enumerate(range(0, entry.size, PART_SIZE))
    ]


def _transfer(action: Callable[[_Part], None], parts: Sequence[_Part]) -> None:
    in_parallel(action, [part for part in parts if part.size <= SMALL_OBJECT])
    in_parallel(action, [part for part in parts if part.size > SMALL_OBJECT], _LARGE_PARTS_AT_ONCE)


def _check_stay_in_folder(entries: Sequence[Entry]) -> None:
    """Raises ValueError if downloading them could write to, or link to, anything outside it."""
    paths = {entry.path for entry in entries}
    for entry in entries:
        is_plain = files.is_plain_path(entry.path) and files.is_plain_path(entry.points_at or "a")
        is_under_another = any(str(parent) in paths for parent in Path(entry.path).parents)
        if not is_plain or is_under_another:
            raise ValueError(entry.path)
