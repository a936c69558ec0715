"""Lists, copies and removes the files that jobs have written, where those files are.

This is what `--from`, `--keep_outputs` and `prune` need of a platform. It is not part of the
plug-in protocol: a plug-in whose jobs write to `JobRef.output_dir` gets `FolderStorage`, and any
other can only be read from.
"""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from caliban._os import files
from caliban.errors import CalibanError
from caliban.image.entry import WORKDIR
from caliban.platform.api import Backend, JobRef

# Where a job in a container can find its outputs.
_FOLDERS_IN_CONTAINERS = (WORKDIR, "/caliban/outputs")


class StoredFile(NamedTuple):
    path: str  # Relative to the job's outputs.
    size: int
    modified: float  # Seconds since the epoch.
    link: str | None = None  # Where it points, if it is a symbolic link.
    points_at: str | None = None  # The path of that among the outputs, if it is there.


class OutputStorage(ABC):
    """Where a launch's jobs keep their outputs. No method ever follows a symbolic link.

    Each is safe to repeat, and raises CalibanError or OSError.
    """

    # Jobs whose storages have equal locations can be given each other's files directly.
    location: Hashable = None

    def kept_open(self) -> AbstractContextManager[None]:
        """Calls within the block may share a connection that is slow to make."""
        return nullcontext()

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


def list_folder(folder: Path, paths: Iterable[str] | None = None) -> list[StoredFile]:
    """The files and links in a folder; or only those at `paths`."""
    if folder.is_symlink():  # The job has put a link in the place of its own folder.
        return []
    found = []
    for name in files.walk(folder) if paths is None else paths:
        status = (folder / name).lstat()
        file = StoredFile(name, status.st_size, status.st_mtime)
        if (folder / name).is_symlink():
            file = file._replace(link=os.readlink(folder / name), points_at=_target(folder, name))
        found.append(file)
    return found


def matches_any(path: str, patterns: Sequence[str]) -> bool:
    """Whether an output matches one of the patterns of `Backend.fetch_matching`."""
    return any(
        fnmatchcase(f"./{path}" if "/" in pattern else os.path.basename(path), pattern)
        for pattern in patterns
    )


def target_within(path: str, link: str, roots: Iterable[str] = ()) -> str | None:
    """The output that the link at `path` points at. None if it leads elsewhere.

    `roots` are the paths by which the job knew its folder, besides the usual ones of containers.
    """
    target = PurePosixPath(os.path.normpath(os.path.join(os.path.dirname(path), link)))
    if not target.is_absolute():
        return None if target.parts[:1] == ("..",) else str(target)
    root = next(filter(target.is_relative_to, (*roots, *_FOLDERS_IN_CONTAINERS)), None)
    return str(target.relative_to(root)) if root else None


def _target(folder: Path, name: str) -> str | None:
    link = os.readlink(folder / name)
    if os.path.isabs(link):  # It may name the folder by way of another link.
        link = os.path.join(os.path.realpath(os.path.dirname(link)), os.path.basename(link))
    return target_within(name, link, [os.path.realpath(folder)])


def portable_link(folder: Path, name: str) -> str:
    """What a copy of the link should point at. One to another output becomes relative.

    Otherwise a job could write through it into the folder that it was copied from.
    """
    target = _target(folder, name)
    if target is None:
        return os.readlink(folder / name)
    return os.path.relpath(f"/{target}", os.path.dirname(f"/{name}"))


def make_links_relative(folder: Path, paths: Iterable[str]) -> None:
    for name in paths:
        if (folder / name).is_symlink():
            link = portable_link(folder, name)
            (folder / name).unlink()
            (folder / name).symlink_to(link)


def copy_files(source: Path, paths: Sequence[str], target: Path) -> None:
    """Copy files with their times, as reflinks where the filesystem can. Links stay links."""
    for name in paths:
        new = target / name
        new.parent.mkdir(parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        if (source / name).is_symlink():
            new.symlink_to(portable_link(source, name))
        else:
            files.clone(source / name, new)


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
