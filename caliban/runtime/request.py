"""`JobRequest`: all that it takes to run one job on this machine, and to clean up after it."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from caliban._os import files
from caliban.errors import CalibanError
from caliban.runtime import parent_files
from caliban.runtime.journal import JournalRecord
from caliban.runtime.paths import JobPaths
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import Snapshot
from caliban.snapshot.workdir import Workdir

_BLOCK_SIZE = 4096  # What a file may take on disk beyond its length.


class CodeSource(str, Enum):
    """Where a job finds its code."""

    COPY = "copy"  # In its own working folder, copied there from the snapshot.
    PROJECT = "project"  # In the project folder itself, as with --in_place.
    IMAGE = "image"  # In its container image.


class JobRequest(NamedTuple):
    """What a shim is asked to do.

    It is sent to shims, and stored for Slurm jobs, as a JSON list of these fields. The sender may
    be an earlier release, so their order must not change, and a new one needs a default.
    """

    name: str
    command: Sequence[str]  # The job's own command.
    folder: Path
    output_dir: Path
    snapshot: Snapshot
    code: CodeSource
    timeout: float | None
    grace: float  # Seconds from SIGTERM to SIGKILL.
    # For a job in a container: the fields of its `image.engine.Engine`, and the folders in the
    # working folder that something is mounted on.
    engine: Sequence[Any] | None = None
    mount_points: Sequence[str] = ()
    # What the shim spawns, and its environment. That is `command` itself, or something that runs
    # it: the container engine's client, or the replica runner.
    spawn: Sequence[str] = ()
    env: Mapping[str, str] | None = None
    # The signal that warns the script of its time limit, such as "USR1", and the seconds after its
    # start at which to send it. With no time, the shim passes the signal on when Slurm sends it.
    warn_signal: str | None = None
    warn_after: float | None = None

    def to_json(self) -> list[Any]:
        values = self._asdict()
        values["folder"] = str(self.folder)
        values["output_dir"] = str(self.output_dir)
        values["snapshot"] = [str(part) for part in self.snapshot]
        return list(values.values())

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "JobRequest":
        name, command, folder, output_dir, snapshot_fields, code, *rest = values
        snapshot = _snapshot(*snapshot_fields)
        return cls(name, command, Path(folder), Path(output_dir), snapshot, CodeSource(code), *rest)

    def encode(self) -> bytes:
        """One line, for a shim's socket."""
        return json.dumps(self.to_json()).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "JobRequest":
        return cls.from_json(json.loads(line))

    @property
    def paths(self) -> JobPaths:
        return JobPaths(self.folder)

    @property
    def workdir(self) -> Path:
        """The path by which the running job knows `output_dir`. See `parent_files`."""
        if self._has_own_parents:
            return parent_files.working_folder(self.output_dir)
        return self.output_dir

    @property
    def _has_own_parents(self) -> bool:
        return self.code is CodeSource.COPY and not self.engine

    @property
    def cwd(self) -> Path:
        """The folder that the job starts in."""
        if self.code is CodeSource.PROJECT:
            return self.snapshot.project
        if self.code is CodeSource.COPY and self.snapshot.subfolder:
            return self.workdir / self.snapshot.subfolder
        return self.workdir

    def in_copy(self, folder: str) -> str:
        """The job's own copy of a frozen folder of the live project. Any other is unchanged."""
        path = _frozen_folder(self.snapshot, folder)
        return folder if path is None else str(self.workdir / path)

    def size_of_copy(self) -> int:
        """How many bytes the job's copy of the code will take."""
        if self.code is not CodeSource.COPY:
            return 0
        try:
            manifest = _manifest(self.snapshot)
        except CalibanError:
            return 0  # The snapshot is gone. The job will fail to start, and say so.
        return sum(file.size + _BLOCK_SIZE for file in manifest.files.values())

    def fill_workdir(self) -> None:
        """Make the working folder ready for the job. Raises OSError or CalibanError."""
        if self._has_own_parents:
            parent_files.enter(self.output_dir)
            if parent_files.FOLDER not in _manifest(self.snapshot).folders:
                parent_files.restore(self.output_dir)
        else:
            self.output_dir.mkdir(parents=True, exist_ok=True)
        if self.code is not CodeSource.COPY:
            return
        self._workdir().fill()
        # If we left these to the container engine, they would belong to root.
        for relative_path in self.mount_points:
            mount_point = self.output_dir / relative_path
            if not os.path.lexists(mount_point):
                mount_point.mkdir(parents=True)

    def linked_writes(self, since_ns: int) -> JournalRecord:
        """A record of the linked paths that have changed since then."""
        if self.code is not CodeSource.COPY:
            return JournalRecord()
        try:
            linked = [path for path in _manifest(self.snapshot).linked if path != ".git"]
        except CalibanError:
            return JournalRecord()
        if not linked:
            return JournalRecord()
        from caliban.snapshot import linked_writes

        root, project = self.snapshot.root, self.snapshot.project
        found = linked_writes.changed_since(root, linked, since_ns, time.time() - since_ns / 1e9)
        changed, unchecked = (
            [os.path.relpath(root / path, project) for path in paths] for paths in found
        )
        return JournalRecord(changed_links=changed or None, unchecked_links=unchecked or None)

    def clear_workdir(self) -> list[str]:
        """Leave only what the job wrote in its working folder. Safe to repeat.

        What it wrote to `../` or above is moved in there too. Returns those paths, from `../`.
        """
        if os.path.lexists(self.paths.environment):
            with suppress(OSError):
                files.remove_tree(self.paths.environment)
        with suppress(CalibanError):  # The snapshot is gone, so its files cannot be told apart.
            if self.code is CodeSource.IMAGE:
                from caliban.image import entry

                entry.clear_code(self.output_dir)
            elif self.code is CodeSource.COPY:
                self._remove_mount_points()
                self._workdir().clear()
        return parent_files.collect(self.output_dir) if self._has_own_parents else []

    def copy_outputs(self, target: Path) -> None:
        """Copy what the job has written so far."""
        if self.code is CodeSource.COPY:
            self._workdir().copy_outputs(target)
        else:
            files.copy_tree(self.output_dir, target)

    def _remove_mount_points(self) -> None:
        for relative_path in map(Path, self.mount_points):
            for folder in (relative_path, *relative_path.parents[:-1]):
                files.remove_if_empty(self.output_dir / folder)

    def _workdir(self) -> Workdir:
        return Workdir(self.output_dir, self.snapshot, _manifest(self.snapshot), self.command[1:])


# The jobs of a launch share one snapshot, so these two need do their work only once.


@lru_cache(maxsize=1)
def _snapshot(store: str, digest: str, project: str, *added_later: str) -> Snapshot:
    return Snapshot(Path(store), digest, Path(project), *added_later)


@lru_cache(maxsize=1)
def _manifest(snapshot: Snapshot) -> Manifest:
    return snapshot.manifest()


@lru_cache(maxsize=256)
def _frozen_folder(snapshot: Snapshot, folder: str) -> str | None:
    """The path in the snapshot of an absolute `folder`, or None if it is not among its folders."""
    if not os.path.isabs(folder):
        return None
    path = os.path.relpath(os.path.realpath(folder), snapshot.root)
    if path.partition("/")[0] == "..":
        return None
    try:
        return path if path == "." or path in _manifest(snapshot).folders else None
    except CalibanError:
        return None  # The snapshot is gone. The job will fail to start, and say so.
