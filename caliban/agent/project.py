"""The host's copy of a laptop's project, and the data that its jobs are linked to.

Each job runs in its own copy of the frozen code, as anywhere. But preparing a launch needs a
project folder too, such as for an editable install to point at. So the host keeps one for each
project, and brings it up to the snapshot of the launch that is being prepared.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from caliban._os import files, locks
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import SnapshotStore


class ProjectFolder:
    """Holds `code/NAME`, the manifest that this was filled from, and the project's environments."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.root = folder / "code" / name
        self.environments = folder / "environments"
        self._manifest = folder / "manifest"

    @classmethod
    def for_laptop_folder(cls, parent: Path, laptop_root: Path) -> "ProjectFolder":
        digest = hashlib.sha256(os.fsencode(laptop_root)).hexdigest()[:12]
        return cls(parent.resolve() / digest, laptop_root.name or "project")

    @classmethod
    def with_root(cls, root: Path) -> "ProjectFolder":
        return cls(root.parents[1], root.name)

    @contextmanager
    def holding(self, manifest: Manifest, store: SnapshotStore) -> Iterator[None]:
        """The folder has this snapshot's files until the block ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locks.holding(self.folder / "lock"):
            self._update(manifest, store)
            yield

    def _update(self, manifest: Manifest, store: SnapshotStore) -> None:
        """What a build has added, such as `*.egg-info`, stays."""
        before = (
            Manifest.decode(self._manifest.read_bytes()).files if self._manifest.exists() else {}
        )
        self._manifest.unlink(missing_ok=True)  # If this is cut short, all is written again.
        for path, file in before.items():
            if manifest.files.get(path) != file:
                (self.root / path).unlink(missing_ok=True)
        for path in ("", *manifest.folders):
            os.makedirs(f"{self.root}/{path}", exist_ok=True)
        for path, file in manifest.files.items():
            if before.get(path) != file:
                target = self.root / path
                if target.is_dir():
                    files.remove_tree(target)
                shutil.copyfile(store.content_path(file.digest), target)
                target.chmod(0o700 if file.executable else 0o600)
        files.write_atomically(self._manifest, manifest.encode())


def on_this_host(path: str, laptop_home: str) -> str:
    """A path that the user typed on the laptop, whose shell has replaced any `~` with its own home.

    If it is under that home and this host has no such path, it is taken to be under the home here.
    """
    if os.path.exists(path) or not Path(path).is_relative_to(laptop_home):
        return os.path.expanduser(path)
    return str(Path.home() / Path(path).relative_to(laptop_home))


def with_links(manifest: Manifest, links: Mapping[str, str]) -> Manifest:
    """The manifest with links to these absolute paths, in place of its links to the project.

    As a mount would, each link hides whatever the snapshot has at its path.
    """
    prefixes = tuple(f"{path}/" for path in links)

    def is_visible(path: str) -> bool:
        return not f"{path}/".startswith(prefixes)

    parents = {str(parent) for path in links for parent in Path(path).parents} - {"."}
    aliases = {path: target for path, target in manifest.aliases.items() if is_visible(path)}
    return Manifest(
        files={path: file for path, file in manifest.files.items() if is_visible(path)},
        folders=sorted(parents.union(filter(is_visible, manifest.folders))),
        aliases={**aliases, **links},
        linked=[],
        outputs=list(filter(is_visible, manifest.outputs)),
    )
