"""The files that a build may use, and how they are copied into a build context."""

import hashlib
import os
import posixpath
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from caliban.config.documents.text import read_file, read_stream
from caliban.errors import UsageError
from caliban.image import dockerignore
from caliban.snapshot import kinds
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import Snapshot, SnapshotStore

# Everything is open to all users, because the image may be run as any user.
_PLAIN_MODE = 0o666
_EXECUTABLE_MODE = 0o777


class FileKind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()


class File(NamedTuple):
    """One entry of a build context."""

    identity: str  # Changes whenever the content does.
    # The path to copy it from, or the content itself as bytes. For a link, this is its target.
    origin: str | bytes = b""
    mode: int = _PLAIN_MODE
    kind: FileKind = FileKind.FILE

    def size(self) -> int:
        if self.kind is not FileKind.FILE:
            return 0
        return len(self.origin) if isinstance(self.origin, bytes) else os.path.getsize(self.origin)


Files = Mapping[str, File]  # By relative path.
FOLDER = File(identity="folder", mode=_EXECUTABLE_MODE, kind=FileKind.FOLDER)


def text_file(text: str) -> File:
    content = text.encode()
    return File(identity=hashlib.sha256(content).hexdigest(), origin=content)


class Sources:
    """A project's files, as a build sees them.

    `frozen` is the code of a snapshot. `linked` lists the paths that the snapshot left out, such as
    data; those enter an image only when a build names them. `secrets` never enter one.

    Paths are relative to the project. With `--root`, those of the code beside it start with `../`.

    Without a `store`, code is read from the project, so that a dry run does not have to freeze it.
    """

    def __init__(
        self,
        project: Path,
        manifest: Manifest,
        store: SnapshotStore | None = None,
        secrets: Collection[str] = (),
        subfolder: str = "",
    ) -> None:
        self.project = project
        self.subfolder = subfolder
        self.linked = [self._from_project(path) for path in manifest.linked]
        self._secrets = {os.path.realpath(secret) for secret in secrets}
        folders = (path for path in manifest.folders if not is_under(subfolder, path))
        self.frozen: dict[str, File] = dict.fromkeys(map(self._from_project, folders), FOLDER)
        for path, file in manifest.files.items():
            name = self._from_project(path)
            origin = store.content_path(file.digest) if store else f"{project}/{name}"
            self.frozen[name] = File(file.digest, origin, _mode(file.executable))
        for path, target in manifest.aliases.items():
            link = File(identity=target, origin=target, kind=FileKind.LINK)
            self.frozen[self._from_project(path)] = link

    @classmethod
    def of(cls, snapshot: Snapshot, secrets: Collection[str] = ()) -> "Sources":
        return cls(
            snapshot.project, snapshot.manifest(), snapshot.store, secrets, snapshot.subfolder
        )

    def from_root(self, path: str) -> str:
        """The path from the top of the frozen code, which is its path in an image too."""
        return posixpath.normpath(posixpath.join(self.subfolder, path))

    def placed(self, files: Files) -> dict[str, File]:
        """The same files, by their paths from the top of the frozen code."""
        return {self.from_root(path): file for path, file in files.items()}

    def _from_project(self, path: str) -> str:
        return posixpath.relpath(f"/{path}", f"/{self.subfolder}") if self.subfolder else path

    def text(self, path: str) -> str | None:
        """The text of a file, frozen or not. None if the project has no such file."""
        file = self.frozen.get(path)
        if file is None or file.kind is FileKind.LINK:
            return read_file(self.project / path).text if (self.project / path).is_file() else None
        if file.kind is FileKind.FOLDER:
            return None
        with open(file.origin, "rb") as stream:
            return read_stream(stream, path).text

    def named(self, paths: Iterable[str]) -> dict[str, File]:
        """Everything at or under these paths, frozen or not, except for credentials."""
        found: dict[str, File] = {}
        for from_root in map(self.from_root, paths):
            if not is_inside(from_root) or is_under(self.subfolder, from_root):
                continue
            path = self._from_project(from_root)
            entry = self._find_entry(path)
            if entry:
                found.update(self._walk_unfrozen(entry, path, parents=()))
            found |= {name: file for name, file in self.frozen.items() if is_under(name, path)}
        return found

    def without_ignored(self, files: Files) -> dict[str, File]:
        """The files that the project's .dockerignore does not exclude."""
        is_ignored = dockerignore.matcher(self.text(dockerignore.NAME))
        return {
            path: file for path, file in files.items() if not (is_inside(path) and is_ignored(path))
        }

    def _find_entry(self, path: str) -> os.DirEntry[str] | None:
        location = self.project / path
        if not location.exists():
            return None
        with os.scandir(location.parent) as listing:
            return next((entry for entry in listing if entry.name == location.name), None)

    def _walk_unfrozen(
        self, entry: os.DirEntry[str], path: str, parents: tuple[str, ...]
    ) -> Iterator[tuple[str, File]]:
        """Follows links. `parents` are the real paths of the folders above, to detect a cycle."""
        real_path = os.path.realpath(entry.path)
        if kinds.has_credential_name(entry.name) or kinds.is_clutter(entry.name):
            return
        if real_path in parents or real_path in self._secrets:
            return
        if path in self.frozen and self.frozen[path].kind is not FileKind.FOLDER:
            return
        if entry.is_dir():
            if parents and (kinds.belongs_to_a_tool(entry.name) or kinds.is_environment(entry)):
                return
            yield path, FOLDER
            for child in list(os.scandir(entry.path)):
                yield from self._walk_unfrozen(child, f"{path}/{child.name}", (*parents, real_path))
        elif entry.is_file() and not kinds.holds_key(entry):
            status = entry.stat()
            # Data can be too large to hash at every launch, so its size and time identify it.
            identity = f"{status.st_size}:{status.st_mtime_ns}"
            yield path, File(identity, real_path, _mode(bool(status.st_mode & 0o100)))


def _mode(executable: bool) -> int:
    return _EXECUTABLE_MODE if executable else _PLAIN_MODE


def is_inside(path: str) -> bool:
    """Whether a normalised path leads to something within the project, other than its root."""
    return path.partition("/")[0] not in ("", ".", "..")


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def stage(files: Files, folder: Path) -> None:
    """Copy the files into a folder, which becomes the build context."""
    for path, file in sorted(files.items()):
        for parent in reversed(Path(path).parents):
            if not (folder / parent).exists():
                _create(FOLDER, folder / parent)
        try:
            _create(file, folder / path)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(f"Cannot put {path} in the image: {error.strerror}.") from error


def _create(file: File, target: Path) -> None:
    if file.kind is FileKind.LINK:
        os.symlink(file.origin, target)
        return
    if file.kind is FileKind.FOLDER:
        target.mkdir(exist_ok=True)
    elif isinstance(file.origin, bytes):
        target.write_bytes(file.origin)
    else:
        shutil.copyfile(file.origin, target)
    target.chmod(file.mode)
