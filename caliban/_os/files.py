"""File operations that are safe to interrupt and to repeat."""

import errno
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

FICLONE = 0x40049409  # Linux's request for a copy-on-write clone of a file.
# NFS and FUSE give such a name to a file that is deleted while it is open.
_KEPT_WHILE_OPEN = (".nfs", ".fuse_hidden")


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file that readers see whole or not at all. By default it is owner-only."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def is_plain_path(path: str) -> bool:
    """Whether it is relative, and cannot lead out of the folder that it starts from."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def walk(folder: Path) -> Iterator[str]:
    """The files and links under a folder, relative to it. Links are never followed."""
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for path in (Path(parent, name) for name in sorted(folders + names)):
            if path.is_symlink() or path.is_file():
                yield str(path.relative_to(folder))


def copy_tree(source: Path, target: Path, leave_out: Container[str] = ()) -> None:
    """Copy files, and links as links. Any that are deleted during the copy are skipped."""
    for name in walk(source):
        if name not in leave_out:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(source / name, target / name, follow_symlinks=False)


def clone(source: Path, target: Path) -> None:
    """Copy a file with its mode and times. It is a reflink, which takes no space, if it can be."""
    is_cloned = False
    if sys.platform == "linux":
        with open(source, "rb") as old, open(target, "wb") as new, suppress(OSError):
            fcntl.ioctl(new, FICLONE, old.fileno())
            is_cloned = True
    if not is_cloned:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)


class StillOpen(OSError):
    """A folder on a network filesystem cannot go until a program has closed a file in it."""


def remove_tree(folder: Path) -> None:
    """Remove a folder if it exists, read-only parts included. Links are never followed.

    Raises StillOpen once all that can be removed is gone, or another OSError.
    """
    if folder.is_symlink():
        folder.unlink()
    if not folder.exists():
        return
    try:
        _remove_folder(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
            raise
        shutil.rmtree(folder, ignore_errors=True)
        if any(os.path.basename(name).startswith(_KEPT_WHILE_OPEN) for name in walk(folder)):
            message = "A program still has a file open in this folder"
            raise StillOpen(errno.EBUSY, message, str(folder)) from None
        if folder.exists():
            _remove_folder(folder)


def _remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:
        folder.chmod(stat.S_IRWXU)
        for parent, children, _ in os.walk(folder):
            for child in children:
                path = Path(parent, child)
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)


def remove_if_empty(folder: Path | str) -> None:
    with suppress(OSError):  # It is not empty, or is gone already.
        os.rmdir(folder)


def read_end(path: Path, size: int) -> bytes:
    """The last `size` bytes of a file; nothing if it does not exist."""
    try:
        with open(path, "rb") as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - size))
            return file.read(size)
    except FileNotFoundError:
        return b""
