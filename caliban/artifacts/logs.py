"""A log in the store. Objects cannot be appended to, so it is a series of pieces.

A piece is named by its offset in the log, and by who wrote it. An empty piece named `end` comes
last, once the job has ended and its outputs are in the store as well.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from caliban.artifacts.bucket import Bucket, StoreError

LAUNCHER = "launcher"  # The writer that is the machine from which the job was launched.
NOTICE = "notice"  # The writer of a line that says that the job was restarted.
_END = "end"
_MAX_PIECE = 8 * 2**20
_NAME = re.compile(r"(?P<offset>[0-9]{16})-(?P<writer>[0-9a-z-]+)")


class Piece(NamedTuple):
    offset: int
    writer: str  # LAUNCHER, NOTICE, or the uid of a pod.
    size: int

    @property
    def name(self) -> str:
        return f"{self.offset:016}-{self.writer}"

    @property
    def stop(self) -> int:
        return self.offset + self.size


class StoredLog:
    """It lists the pieces once, when it is made. Its methods raise StoreError."""

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket = bucket
        self._key = key
        names = [(_NAME.fullmatch(name), size) for name, size in bucket.sizes(key).items()]
        found = [Piece(int(name["offset"]), name["writer"], size) for name, size in names if name]
        self.pieces = [piece for piece in found if piece.writer != _END]
        self.is_whole = any(piece.writer == _END and piece.offset == self.size for piece in found)

    @property
    def size(self) -> int:
        return max((piece.stop for piece in self.pieces), default=0)

    def append(self, data: bytes, writer: str) -> None:
        piece = Piece(self.size, writer, len(data))
        self._bucket.put(f"{self._key}/{piece.name}", data)
        self.pieces.append(piece)

    def append_file(self, path: Path, start: int, writer: str) -> None:
        """Add what the file has now, from `start` on."""
        with open(path, "rb") as file:
            remaining = file.seek(0, 2) - file.seek(start)
            while remaining > 0 and (data := file.read(min(remaining, _MAX_PIECE))):
                self.append(data, writer)
                remaining -= len(data)

    def finish(self) -> None:
        self._bucket.put(f"{self._key}/{Piece(self.size, _END, 0).name}", b"")
        self.is_whole = True

    def clear(self) -> None:
        self._bucket.delete_under(self._key)
        self.pieces, self.is_whole = [], False

    def read(self, start: int = 0) -> Iterator[tuple[Piece, memoryview]]:
        """The log from `start` on. A write that was repeated may have left pieces that overlap."""
        for piece in self.pieces:
            if piece.stop <= start:
                continue
            data = self._bucket.get(f"{self._key}/{piece.name}", piece.size)
            if data is None or piece.offset > start:
                raise StoreError(f"A part of the log is missing from {self._bucket.url}.")
            yield piece, data[start - piece.offset :]
            start = piece.offset + len(data)


def upload_interval(age: float) -> float:
    """The seconds between uploads of a log that has been growing for `age` seconds.

    It lengthens, so that a job of several days makes thousands of pieces and not millions.
    """
    return min(2 + age / 30, 60)
