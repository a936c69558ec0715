"""Lists and opens the files in a folder of outputs, and never anything outside it.

A job decides what is in its folder, and may change it at any moment. So a name is checked when it
is opened, and it is opened one part at a time, in a way that follows no link.
"""

import os
import stat
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from caliban.errors import UsageError

# These hold a repository or installed packages, which are no job's results.
_SKIPPED_FOLDERS = frozenset({".git", ".pixi", ".venv", "__pycache__"})


class OutputEntry(NamedTuple):
    path: str  # Relative to the folder.
    size: int
    modified: float


def is_in_skipped_folder(path: str | Path) -> bool:
    return not _SKIPPED_FOLDERS.isdisjoint(Path(path).parts)


class NoSuchOutputError(UsageError):
    def __init__(self, path: str) -> None:
        super().__init__(f"There is no file {path!r} among the job's outputs.")


class OutputFolder:
    """A link counts as a file only if it leads to another of the outputs."""

    def __init__(self, root: Path, not_outputs: Container[str] = ()) -> None:
        """`root` has no links in it. `not_outputs` are the paths of the job's code and inputs."""
        self._root = root
        self._not_outputs = not_outputs

    def entries(self) -> Iterator[OutputEntry]:
        """Each folder's own files come before those of its subfolders."""
        for parent, folders, names in os.walk(self._root):
            folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
            for name in sorted(names):
                path = os.path.relpath(os.path.join(parent, name), self._root)
                with suppress(NoSuchOutputError, OSError):
                    status = (self._root / self._target_of(path)).lstat()
                    if stat.S_ISREG(status.st_mode):
                        yield OutputEntry(path, status.st_size, status.st_mtime)

    def open(self, path: str) -> BinaryIO:
        """Raises NoSuchOutputError for anything that `entries` would not list."""
        try:
            descriptor = self._open_without_links(self._target_of(path))
        except (OSError, ValueError):
            raise NoSuchOutputError(path) from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise NoSuchOutputError(path)
        return open(descriptor, "rb")

    def _target_of(self, path: str) -> Path:
        """Where a path leads, relative to the root."""
        real = Path(os.path.realpath(self._root / path))
        if self._root not in real.parents:
            raise NoSuchOutputError(path)
        target = real.relative_to(self._root)
        if str(target) in self._not_outputs or is_in_skipped_folder(target):
            raise NoSuchOutputError(path)
        return target

    def _open_without_links(self, target: Path) -> int:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with ExitStack() as open_folders:
            folder = None
            for part in (str(self._root), *target.parts[:-1]):
                folder = os.open(part, flags | os.O_DIRECTORY, dir_fd=folder)
                open_folders.callback(os.close, folder)
            return os.open(target.name, flags, dir_fd=folder)
