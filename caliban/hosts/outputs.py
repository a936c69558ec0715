"""Copies a job's outputs from its host. A copy that is cut short goes on where it stopped."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Set
from pathlib import Path, PurePosixPath

from caliban._os import locks
from caliban._os.files import is_plain_path
from caliban.errors import CalibanError
from caliban.hosts import protocol
from caliban.hosts.connection import Connection
from caliban.hosts.protocol import FileRange, OutputFile
from caliban.platform.api import Unreachable
from caliban.runtime.paths import JobPaths
from caliban.text import phrases

_BATCH_BYTES = 2**23
_BATCH_FILES = 1000


def listing(connection: Connection, number: int) -> list[OutputFile]:
    return _checked(connection.call(protocol.ListOutputs(number)))


def download(
    connection: Connection,
    number: int,
    job_folder: Path,
    target: Path,
    only: Set[str] | None = None,
) -> None:
    """Copy the outputs, or `only` those with these paths, into the folder `target`.

    They gather in the job's folder on this machine until all of them have arrived.
    """
    partial = JobPaths(job_folder).partial_download
    partial.mkdir(parents=True, exist_ok=True)
    with locks.holding(partial / "lock"):
        request = protocol.OpenOutputs(number, None if only is None else sorted(only))
        opened = _checked(connection.call(request))
        wanted = [file for file in opened if only is None or file.path in only]
        pieces = {file: partial / _name_of(file) for file in wanted if file.link_target is None}
        try:
            _fill(connection, number, pieces)
            connection.call(protocol.CloseOutputs(number))
        except Unreachable as error:
            kept = phrases.size(sum(path.stat().st_size for path in pieces.values()))
            raise Unreachable(f"{error} Fetch again to go on from the {kept} copied.") from error
        _move_into_place(pieces, target)
        # Links come last. Where names that differ only in case are one name, a link could otherwise
        # take the place of a folder.
        _make_links({target / file.path: file.link_target for file in wanted if file.link_target})
        if only is None:  # What is left is of files that have changed since.
            for path in partial.glob("piece-*"):
                path.unlink()


def _checked(listed: protocol.Listing) -> list[OutputFile]:
    """Raises CalibanError if writing these files could change anything outside their folder."""
    paths = {file.path for file in listed.files}
    for file in listed.files:
        # A file that is also the folder of another could be a link, which leads anywhere.
        is_below_a_file = not paths.isdisjoint(map(str, PurePosixPath(file.path).parents))
        if not is_plain_path(file.path) or is_below_a_file or "\0" in (file.link_target or ""):
            raise CalibanError(
                f"It named an output {file.path!r}, which could lead out of the folder."
            )
    if len(paths) < len(listed.files):
        raise CalibanError("It named an output twice.")
    return listed.files


def _move_into_place(pieces: dict[OutputFile, Path], target: Path) -> None:
    for file, piece in pieces.items():
        (target / file.path).parent.mkdir(parents=True, exist_ok=True)
        if file.is_executable:
            piece.chmod(piece.stat().st_mode | 0o100)
        os.utime(piece, ns=(file.modified, file.modified))
        shutil.move(piece, target / file.path)


def _make_links(links: dict[Path, str]) -> None:
    """Every folder is made before any link, so that none is made through one."""
    for path in links:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, link_target in links.items():
        path.unlink(missing_ok=True)
        path.symlink_to(link_target)


def _name_of(file: OutputFile) -> str:
    """It changes with the file, so that the parts of two versions are never joined."""
    identity = os.fsencode(f"{file.path}\0{file.size}\0{file.modified}")
    return f"piece-{hashlib.sha256(identity).hexdigest()[:32]}"


def _fill(connection: Connection, number: int, pieces: dict[OutputFile, Path]) -> None:
    for piece in pieces.values():
        piece.touch()
    by_path = {file.path: piece for file, piece in pieces.items()}
    for ranges in _batches(pieces):
        received = connection.call(protocol.ReadOutputs(number, ranges)).pieces
        if list(map(len, received)) != [wanted.size for wanted in ranges]:
            raise CalibanError("The job changed its files while they were copied. Fetch again.")
        for wanted, data in zip(ranges, received, strict=True):
            with open(by_path[wanted.path], "ab") as piece_file:
                piece_file.write(data)


def _batches(pieces: dict[OutputFile, Path]) -> Iterator[list[FileRange]]:
    """The ranges that are still to be copied, with small files put together."""
    batch: list[FileRange] = []
    room = _BATCH_BYTES
    for file, piece in pieces.items():
        offset = piece.stat().st_size
        while offset < file.size:
            size = min(room, file.size - offset)
            batch.append(FileRange(file.path, offset, size))
            offset += size
            room -= size
            if room == 0 or len(batch) == _BATCH_FILES:
                yield batch
                batch, room = [], _BATCH_BYTES
    if batch:
        yield batch
