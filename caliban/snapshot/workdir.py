"""A job's working folder, which is filled from a snapshot before the job and cleared after it.

Clearing removes the copies that the job did not write to, so that only its outputs remain. To tell
the two apart, each copy is given a *marker time*: a modification time in the past that is computed
from the file's digest. A file that still has its marker time was not written to. Any process that
has the manifest can therefore clear the folder, even if the one that filled it has died.
"""

import fcntl
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from caliban._os import files
from caliban.snapshot import repositories
from caliban.snapshot.inputs import Use, named_outputs, parents_paths
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import Snapshot

_START_OF_2020 = 1_577_836_800
_FICLONE = 0x40049409  # Linux's request for a copy-on-write clone of a file.
_SMALLEST_CLONED = 2**20
_CHUNK_BYTES = 2**20


class Workdir:
    """The working folder of one job.

    `args` are the job's arguments. Output folders start empty, but a file or folder in one that an
    argument names, as in `--resume out/step-48`, is an input and is copied from the live project.

    Paths are kept as strings here, since `Path` objects would slow down the start of every job.
    """

    def __init__(
        self, folder: Path, snapshot: Snapshot, manifest: Manifest, args: Iterable[str]
    ) -> None:
        self._folder = str(folder)
        self._project = str(snapshot.root)
        self._subfolder = snapshot.subfolder
        self._store = snapshot.store
        self._manifest = manifest
        self._inputs = named_outputs(manifest.outputs, snapshot.subfolder, args)
        if self._inputs:
            for path in parents_paths(folder):
                self._inputs.pop(path, None)
        self._repositories = repositories.list_templates(snapshot.git_templates)

    def fill(self) -> None:
        """Add the code, the links and the inputs. What an earlier attempt wrote here is kept."""
        os.makedirs(self._folder, exist_ok=True)
        for path in self._manifest.folders:
            with suppress(FileExistsError):
                os.mkdir(self._absolute(path))
        for path, file in self._manifest.files.items():
            _copy_if_missing(
                self._store.content_path(file.digest),
                self._absolute(path),
                size=file.size,
                mtime=_marker_time(file.digest),
                executable=file.executable,
            )
        for path, target in self._links():
            with suppress(FileExistsError):
                os.symlink(target, self._absolute(path))
        for path, template in self._repositories.items():
            template.copy_to(self._absolute(path))
        for path in self._input_files(self._project):
            # An input is copied and not linked, since a job often saves over the checkpoint that
            # it resumed from. It has no digest, so its marker time is computed from its path.
            source = f"{self._project}/{path}"
            os.makedirs(os.path.dirname(self._absolute(path)), exist_ok=True)
            _copy_if_missing(
                source,
                self._absolute(path),
                size=os.path.getsize(source),
                mtime=_marker_time(path),
                executable=False,
            )

    def untouched(self) -> Iterator[str]:
        """The files and links that are still as `fill` made them."""
        inputs = self._input_files(self._folder)
        return self._untouched(inputs, self._real_folders(inputs))

    def _untouched(self, inputs: list[str], folders: set[str]) -> Iterator[str]:
        for path, target in self._links():
            if os.path.dirname(path) in folders and _link_target(self._absolute(path)) == target:
                yield path
        markers = {path: _marker_time(file.digest) for path, file in self._manifest.files.items()}
        markers.update({path: _marker_time(path) for path in inputs})
        for path, marker in markers.items():
            if path.rpartition("/")[0] in folders and _mtime(self._absolute(path)) == marker:
                yield path

    def clear(self) -> None:
        """Remove everything except what the job wrote. It is safe to repeat."""
        inputs = self._input_files(self._folder)
        folders = self._real_folders(inputs)
        for path in self._untouched(inputs, folders):
            with suppress(OSError):
                os.unlink(self._absolute(path))
        for path, template in self._repositories.items():
            if os.path.dirname(path) in folders:
                template.remove_copy(self._absolute(path))
        projects = (path.rpartition("/")[0] for path in self._manifest.files if ".toml" in path)
        for path in folders & {"", self._subfolder, *projects}:
            self._remove_environments(path)
        for path in sorted(folders, reverse=True):  # Children before their parents.
            bytecode = self._absolute(path) + "/__pycache__"
            if os.path.isdir(bytecode):
                shutil.rmtree(bytecode, ignore_errors=True)
            if path:
                files.remove_if_empty(self._absolute(path))

    def copy_outputs(self, target: Path) -> None:
        """Copy what the job has written so far. The job may still be running."""
        leave_out = set(self.untouched())
        for path in self._repositories:
            leave_out.update(f"{path}/{name}" for name in files.walk(Path(self._absolute(path))))
        files.copy_tree(Path(self._folder), target, leave_out=leave_out)

    def _input_files(self, top: str) -> list[str]:
        """The files at the paths of the inputs, in the live project or in the working folder."""
        found = []
        for path, use in self._inputs.items():
            if os.path.isfile(f"{top}/{path}"):
                found.append(path)
            elif use is Use.READS:
                names = files.walk(Path(top, path))
                found += [
                    f"{path}/{name}" for name in names if os.path.isfile(f"{top}/{path}/{name}")
                ]
        return [path for path in found if path not in self._manifest.files and _may_be_input(path)]

    def _absolute(self, path: str) -> str:
        return f"{self._folder}/{path}"

    def _remove_environments(self, folder: str) -> None:
        """Remove what uv or pixi installed here, as the job's own environment."""
        for name in (".venv", ".pixi"):
            environment = f"{self._absolute(folder)}/{name}"
            if os.path.isdir(environment) and not os.path.islink(environment):
                shutil.rmtree(environment, ignore_errors=True)

    def _real_folders(self, inputs: list[str]) -> set[str]:
        """The folders that `fill` made, with "" for the working folder itself.

        One that the job has replaced with a symbolic link is left out, with all below it, so that
        clearing never removes a file outside the working folder.
        """
        created = set(self._manifest.folders)
        for path in inputs:
            created.update(str(parent) for parent in Path(path).parents)
        real = {""}
        for path in sorted(created - {"."}):
            if os.path.dirname(path) in real and not os.path.islink(self._absolute(path)):
                real.add(path)
        return real

    def _links(self) -> Iterator[tuple[str, str]]:
        """The path and the target of each symbolic link that the job gets."""
        yield from self._manifest.aliases.items()
        for path in self._manifest.linked:
            if path not in self._repositories:
                yield path, f"{self._project}/{path}"


def _copy_if_missing(source: str, target: str, *, size: int, mtime: int, executable: bool) -> None:
    """Raises OSError if the source does not have the expected size."""
    mode = 0o777 if executable else 0o666
    # For a small file, making Python's file objects would take as long as the copying does.
    source_fd = os.open(source, os.O_RDONLY)
    try:
        target_fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            if _copy_bytes(source_fd, target_fd, size) != size:
                raise OSError(f"{source} changed or is damaged")
        finally:
            # A failed copy gets its marker time too, or it would be taken for the job's output.
            os.close(target_fd)
            os.utime(target, (mtime, mtime))
    except FileExistsError:
        return
    finally:
        os.close(source_fd)


def _copy_bytes(source_fd: int, target_fd: int, expected_size: int) -> int:
    """Copy a whole file, and return its size. A large one is cloned if the filesystem can."""
    if expected_size >= _SMALLEST_CLONED and sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target_fd, _FICLONE, source_fd)
            return os.fstat(target_fd).st_size
    copied = 0
    while chunk := os.pread(source_fd, min(expected_size + 1, _CHUNK_BYTES), copied):
        copied += os.write(target_fd, chunk)
    return copied


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _mtime(path: str) -> float | None:
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return None


def _marker_time(key: str) -> int:
    """A time in 2020 or early 2021 that depends only on `key`.

    It is an even number of seconds, because some filesystems round times to two seconds.
    """
    return _START_OF_2020 + 2 * (zlib.crc32(os.fsencode(key)) >> 8)


def _may_be_input(path: str) -> bool:
    """A job that is told `--store mlflow.db` writes there, and must not find earlier runs."""
    from caliban.snapshot import kinds  # Most jobs start without needing its many patterns.

    return not any(kinds.holds_tracked_runs(str(part)) for part in (path, *Path(path).parents))
