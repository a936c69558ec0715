"""Lists, copies and removes the files that jobs have written, where those files are.

This is what `--from`, `--keep_outputs` and `prune` need of a platform. It is not part of the
plug-in protocol: a plug-in whose jobs write to `JobRef.output_dir` gets `FolderStorage`, and any
other can only be read from.
"""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from caliban._os import files
from caliban.errors import CalibanError
from caliban.platform.api import Backend, JobRef


class StoredFile(NamedTuple):
    path: str  # Relative to the job's outputs.
    size: int
    modified: float  # Seconds since the epoch.
    link: str | None = None  # Where it points, if it is a symbolic link.


class OutputStorage(ABC):
    """Where a launch's jobs keep their outputs. No method ever follows a symbolic link.

    Each is safe to repeat, and raises CalibanError or OSError.
    """

    # Jobs whose storages have equal locations can be given each other's files directly.
    location: Hashable = None

    @abstractmethod
    def list(self, job: JobRef) -> Sequence[StoredFile]:
        """What an ended job wrote, without its copy of the code."""

    @abstractmethod
    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        """Copy these of the job's files into a folder on this machine."""

    @abstractmethod
    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        """Put files in the folder of a job that has not started. They come before its code."""

    @abstractmethod
    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        """As `upload`, from another job of this storage. No file passes through this machine."""

    @abstractmethod
    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        """Remove these of an ended job's files, and the folders that this leaves empty."""

    @abstractmethod
    def remove_code(self, job: JobRef) -> None:
        """Remove the code that an earlier attempt left, so that this one gets its own."""


class HasRemoteStorage(ABC):
    """A built-in backend whose jobs write somewhere other than `JobRef.output_dir`."""

    @abstractmethod
    def output_storage(self) -> OutputStorage:
        """Only for a backend whose `keeps_outputs` is true. It touches nothing."""

    @abstractmethod
    def runs_entry_point(self) -> bool:
        """Whether jobs start through `caliban.image.entry`, which can write a `--params_file`."""


def storage_of(backend: Backend) -> OutputStorage:
    if backend.on_this_host or backend.shares_files:
        return FolderStorage()
    if isinstance(backend, HasRemoteStorage):
        return backend.output_storage()
    return ReadOnlyStorage(backend)


def list_folder(folder: Path) -> list[StoredFile]:
    if folder.is_symlink():  # The job has put a link in the place of its own folder.
        return []
    found = []
    for name in files.walk(folder):
        path = folder / name
        status = path.lstat()
        link = os.readlink(path) if path.is_symlink() else None
        found.append(StoredFile(name, status.st_size, status.st_mtime, link))
    return found


def copy_files(source: Path, paths: Sequence[str], target: Path) -> None:
    """Copy files with their times, as reflinks where the filesystem can. Links stay links.

    A link to a file in `source` is made to point at the copy, so nothing can write through it.
    """
    real_source = os.path.realpath(source)
    for name in paths:
        old, new = source / name, target / name
        new.parent.mkdir(parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        if not old.is_symlink():
            files.clone(old, new)
            continue
        destination = Path(os.path.realpath(old))
        if destination.is_relative_to(real_source):
            new.symlink_to(
                os.path.relpath(target / destination.relative_to(real_source), new.parent)
            )
        else:
            new.symlink_to(os.readlink(old))


class FolderStorage(OutputStorage):
    """Folders that this machine can reach, as for local and Slurm jobs."""

    location = "folders"

    def list(self, job: JobRef) -> Sequence[StoredFile]:
        return list_folder(job.output_dir)

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        copy_files(job.output_dir, paths, folder)

    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        copy_files(folder, paths, job.output_dir)

    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        copy_files(source.output_dir, paths, job.output_dir)

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        for name in paths:
            (job.output_dir / name).unlink(missing_ok=True)
        folders = {parent for name in paths for parent in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):  # Children before their parents.
            files.remove_if_empty(job.output_dir / folder)

    def remove_code(self, job: JobRef) -> None:
        """A job's code is cleared from its folder when it ends."""


class ReadOnlyStorage(OutputStorage):
    """A plug-in's platform, of which we know only `Backend.fetch_outputs`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(self, job: JobRef) -> Sequence[StoredFile]:
        with tempfile.TemporaryDirectory() as folder:
            self._backend.fetch_outputs(job, Path(folder))
            return list_folder(Path(folder))

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        with tempfile.TemporaryDirectory() as everything:
            self._backend.fetch_outputs(job, Path(everything))
            copy_files(Path(everything), paths, folder)

    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        raise self._refusal(job)

    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        raise self._refusal(job)

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        raise self._refusal(job)

    def remove_code(self, job: JobRef) -> None:
        raise self._refusal(job)

    def _refusal(self, job: JobRef) -> CalibanError:
        return CalibanError(f"Caliban cannot change the files of job {job.id} on its platform.")
