"""Stores snapshots on disk. Files with the same content share one copy, across all snapshots."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from caliban._os import files, locks
from caliban.config import home
from caliban.errors import CalibanError, UsageError
from caliban.snapshot import program
from caliban.snapshot.manifest import FrozenFile, Manifest

if TYPE_CHECKING:
    from caliban.snapshot.scan import ProjectScan

# The umask decides, since a `--work_dir` may be shared. The home is private as a whole.
_MODE = 0o666
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class UnusedFiles(NamedTuple):
    """The files of a store that no snapshot in use needs."""

    manifests: list[Path]
    contents: list[Path]


class SnapshotStore:
    """A folder that holds `manifests/DIGEST` for each snapshot and `contents/DIGEST` for each file.

    A manifest is written after its contents, so a snapshot that has a manifest is complete.
    Reading needs no lock. To add or remove files, hold the store's lock.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._manifests = root / "manifests"
        self._contents = root / "contents"

    @contextmanager
    def lock(self, *, exclusive: bool = False) -> Iterator[None]:
        """Create the store if it is missing, and hold its lock until the block ends.

        A launch holds the lock shared, from freezing its code until the history refers to the
        snapshot. Garbage collection holds it exclusively, so that it cannot remove a snapshot that
        is about to be used.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        self._manifests.mkdir(exist_ok=True)
        self._contents.mkdir(exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(locks.holding(self.root / "lock", shared=not exclusive))
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                # Lustre can be mounted without locks. Only this home uses the store, so its lock
                # can be kept there. Releases that lock the store itself cannot run on such a mount.
                in_home = home.path() / f"code-{self.root.name}.lock"
                held.enter_context(locks.holding(in_home, shared=not exclusive))
            yield

    def freeze(self, scan: "ProjectScan") -> Manifest:
        """Store the scanned project as it is now. Repeating this stores nothing twice."""
        manifest = build_manifest(scan, save_content=self.save_content)
        self.save_manifest(manifest)
        return manifest

    def save_manifest(self, manifest: Manifest) -> str:
        """Complete a snapshot whose contents have been saved, and return its digest."""
        digest = manifest.digest()
        files.write_atomically(self._manifests / digest, manifest.encode(), _MODE)
        return digest

    def has_manifest(self, digest: str) -> bool:
        return os.path.isfile(self._manifests / digest)

    def missing_contents(self, manifest: Manifest) -> list[str]:
        """The digests of the manifest's files that are not stored, or not whole."""
        sizes = {file.digest: file.size for file in manifest.files.values()}
        return [digest for digest, size in sizes.items() if not self._has_content(digest, size)]

    def copy_from(self, other: "SnapshotStore", digest: str) -> None:
        """Copy a snapshot from another store, unless this one has it already."""
        if self.has_manifest(digest):
            return
        manifest = other.manifest(digest)
        for file in manifest.files.values():
            self.save_content(file.digest, Path(other.content_path(file.digest)).read_bytes())
        self.save_manifest(manifest)

    def manifest(self, digest: str) -> Manifest:
        """Read a snapshot's manifest. Raises CalibanError if it is missing or damaged."""
        try:
            return Manifest.decode((self._manifests / digest).read_bytes())
        except (FileNotFoundError, ValueError):
            raise CalibanError(
                f"The frozen code {digest[:12]} is missing from {self.root}, or damaged. "
                "Restore that folder, or run again with today's code."
            ) from None

    def content_path(self, digest: str) -> str:
        """The path of a stored file's content.

        It is a string because each job asks for every file, and making a `Path` is slow.
        """
        return f"{self._contents}/{digest}"

    def unused_files(self, in_use: Collection[str]) -> UnusedFiles:
        """List the files that can be removed, given the digests of the snapshots in use."""
        unused_manifests = []
        needed_contents: set[str] = set()
        for path in self._manifests.glob("*"):
            if path.name in in_use:
                frozen_files = self.manifest(path.name).files.values()
                needed_contents.update(file.digest for file in frozen_files)
            else:
                unused_manifests.append(path)
        return UnusedFiles(
            manifests=unused_manifests,
            contents=[p for p in self._contents.glob("*") if p.name not in needed_contents],
        )

    def save_content(self, digest: str, data: bytes) -> None:
        if not self._has_content(digest, len(data)):
            files.write_atomically(self._contents / digest, data, _MODE)

    def _has_content(self, digest: str, size: int) -> bool:
        """A power cut can leave a truncated file behind, so its size is checked as well."""
        try:
            return os.stat(self.content_path(digest)).st_size == size
        except FileNotFoundError:
            return False


class Snapshot(NamedTuple):
    """A reference to frozen code."""

    store_root: Path  # The folder of the store that holds it.
    digest: str
    project: Path  # The live project.
    # With `--root`, the path from the folder that was frozen down to the project.
    subfolder: str = ""
    git_templates: str = ""  # The folder of its launch's templates. See `repositories`.

    @property
    def root(self) -> Path:
        """The live folder that was frozen. The manifest's paths are relative to it."""
        if not self.subfolder:
            return self.project
        return self.project.parents[self.subfolder.count("/")]

    @property
    def vault(self) -> Path:
        """The name by which plug-ins written for release 1.0 read `store_root`."""
        return self.store_root

    @property
    def store(self) -> SnapshotStore:
        return SnapshotStore(self.store_root)

    def manifest(self) -> Manifest:
        return self.store.manifest(self.digest)

    def frozen_file(self, path: str) -> Path:
        """Where the content of this file of the project is stored. Raises UsageError."""
        file = self.manifest().files.get(os.path.normpath(os.path.join(self.subfolder, path)))
        if file is None:
            raise UsageError(f"{path} is not among the frozen code.")
        return Path(self.store.content_path(file.digest))

    def find_program(self, module: str) -> program.Program | None:
        """As `program.find_program`, among the frozen files. None if it is not one of them."""
        import tempfile

        frozen = self.manifest().files
        for path in program.possible_files(module):
            file = frozen.get(os.path.normpath(os.path.join(self.subfolder, path)))
            if file is None or not files.is_plain_path(path):
                continue
            with tempfile.TemporaryDirectory() as project:
                copy = Path(project, path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self.frozen_file(path).read_bytes())
                copy.chmod(0o700 if file.executable else 0o600)
                return program.find_program(Path(project), module)
        return None


def build_manifest(
    scan: "ProjectScan", save_content: Callable[[str, bytes], None] | None = None
) -> Manifest:
    """Read the files that a scan chose to freeze, and return the snapshot's manifest.

    `save_content` is called with each file's digest and content. Without it nothing is written, as
    a dry run requires. Each file is read only once, so the digest matches the saved content even if
    the file is being edited.
    """
    # Processes that only fill working folders import this module, and do not need the scanner.
    from caliban.snapshot.scan import PathAction

    paths = scan.paths
    frozen_files = {}
    for path in paths[PathAction.FREEZE]:
        try:
            with open(f"{scan.root}/{path}", "rb") as file:
                data = file.read()
                executable = bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR)
        except FileNotFoundError:
            continue  # It was deleted after the scan, as an editor's temporary files often are.
        digest = hashlib.sha256(data).hexdigest()
        if save_content:
            save_content(digest, data)
        frozen_files[path] = FrozenFile(digest=digest, size=len(data), executable=executable)
    return Manifest(
        files=frozen_files,
        folders=sorted(paths[PathAction.ENTER] + paths[PathAction.EMPTY]),
        aliases={path: _relative_target(scan.root / path) for path in paths[PathAction.ALIAS]},
        linked=sorted(paths[PathAction.LINK] + paths[PathAction.SECRET]),
        outputs=sorted(paths[PathAction.EMPTY] + paths[PathAction.ABSENT]),
    )


def _relative_target(link: Path) -> str:
    return os.path.relpath(os.path.realpath(link), link.parent)
