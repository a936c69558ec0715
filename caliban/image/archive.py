"""Packs files into a tar.gz. The same files always give the same bytes."""

import gzip
import hashlib
import io
import os
import tarfile
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, NamedTuple

from caliban.errors import UsageError
from caliban.image.sources import FOLDER, File, FileKind, Files

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_YEAR_2000 = 946_684_800
_TWENTY_YEARS = 20 * 365 * 86400


class TooLarge(UsageError):
    """The archive grew past the limit that it was given."""


class Archive(NamedTuple):
    size: int
    digest: str  # Of its bytes.
    tar_digest: str  # Of its bytes before compression.


def write(files: Files, output: IO[bytes], max_size: int | None = None) -> Archive:
    """Raises TooLarge as soon as `max_size` bytes are passed, and UsageError for a missing file."""
    compressed = _Digester(output, max_size)
    with gzip.GzipFile(fileobj=compressed, mode="wb", compresslevel=6, mtime=0) as compressor:
        plain = _Digester(compressor, max_size=None)
        modified = _modification_time(files)
        with tarfile.open(fileobj=plain, mode="w|", format=tarfile.GNU_FORMAT) as tar:
            for path, file in sorted(files.items()):
                member = tarfile.TarInfo(path)
                member.mode, member.mtime = file.mode, modified
                _add(tar, member, file)
    return Archive(compressed.size, compressed.digest(), plain.digest())


def with_folders(files: Files) -> dict[str, File]:
    """The files, and an entry for each folder above one, so that every user may write there."""
    parents = {str(parent) for path in files for parent in PurePosixPath(path).parents[:-1]}
    return {**dict.fromkeys(parents, FOLDER), **files}


def _modification_time(files: Files) -> int:
    """A time in the past that depends on the content.

    Python trusts a cached .pyc if its source's size and time are unchanged, so one fixed time could
    make a job that inherits another's folder run old code.
    """
    identities = "\0".join(file.identity for _, file in sorted(files.items()))
    digest = hashlib.sha256(os.fsencode(identities)).hexdigest()
    return _YEAR_2000 + int(digest, 16) % _TWENTY_YEARS


def _add(tar: tarfile.TarFile, member: tarfile.TarInfo, file: File) -> None:
    if file.kind is FileKind.FOLDER:
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    elif file.kind is FileKind.LINK:
        member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(file.origin)
        tar.addfile(member)
    else:
        try:
            with _open(file) as content:
                member.size = content.seek(0, os.SEEK_END)
                content.seek(0)
                tar.addfile(member, content)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(f"Cannot pack {member.name}: {error.strerror}.") from error


def _open(file: File) -> IO[bytes]:
    return io.BytesIO(file.origin) if isinstance(file.origin, bytes) else open(file.origin, "rb")


class _Digester(io.RawIOBase):
    """Passes what is written on to another stream, and measures it."""

    def __init__(self, target: "IO[bytes] | gzip.GzipFile", max_size: int | None) -> None:
        self.size = 0
        self._target = target
        self._max_size = max_size
        self._hash = hashlib.sha256()

    def write(self, data: "ReadableBuffer") -> int:
        written = self._target.write(data)
        self._hash.update(data)
        self.size += written
        if self._max_size is not None and self.size > self._max_size:
            self._max_size = None  # The streams above this one write again as they close.
            raise TooLarge("The archive is too large.")
        return written

    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"
