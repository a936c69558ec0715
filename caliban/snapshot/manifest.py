"""The manifest: the list of everything in a snapshot. Its SHA-256 is the snapshot's name."""

import hashlib
import json
import posixpath
import re
from collections.abc import Collection
from typing import NamedTuple

from caliban._os.files import is_plain_path
from caliban.errors import CalibanError

# The version of the stored JSON. Any change to that JSON, even to the name of a field or to its
# spacing, would change the digest of every snapshot.
FORMAT = 1


class FrozenFile(NamedTuple):
    """A file whose content is in the store. It is encoded as a JSON list, in this order."""

    digest: str  # The SHA-256 of the content.
    size: int
    executable: bool


class Manifest(NamedTuple):
    """What a job finds in its working folder. Paths are relative to the project."""

    # The files of which each job gets a copy.
    files: dict[str, FrozenFile]
    # The folders to create, with parents before their children.
    folders: list[str]
    # Symbolic links from one path of the project to another, with their relative targets.
    aliases: dict[str, str]
    # The paths at which a job gets a symbolic link to the live project, such as data sets.
    linked: list[str]
    # The paths that jobs write to. A job does not get what the project has there now.
    outputs: list[str]

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._asdict()}, sort_keys=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        """Raises ValueError if the data is not JSON, and CalibanError if its format is newer."""
        fields = json.loads(data)
        if fields.pop("format") != FORMAT:
            raise CalibanError("This code was frozen by a newer Caliban. Upgrade to use it.")
        fields["files"] = {path: FrozenFile._make(entry) for path, entry in fields["files"].items()}
        return cls(**fields)

    @classmethod
    def decode_untrusted(cls, data: bytes) -> "Manifest":
        """For one from another machine. Raises CalibanError if a copy could leave its folder."""
        try:
            manifest = cls.decode(data)
            is_safe = manifest._stays_in_its_folder()
        except (ValueError, TypeError, KeyError, AttributeError):
            is_safe = False
        if not is_safe:
            raise CalibanError("The frozen code has paths that lead out of the project.")
        return manifest

    def _stays_in_its_folder(self) -> bool:
        folders = {"", *self.folders}
        links = [*self.aliases, *self.linked]
        created = [*self.files, *self.folders, *links]
        return (
            all(map(is_plain_path, (*created, *self.outputs)))
            # Everything lies in a real folder, so nothing is written through a link.
            and folders.isdisjoint(links)
            and all(posixpath.dirname(path) in folders for path in created)
            and all(re.fullmatch("[0-9a-f]{64}", file.digest) for file in self.files.values())
        )

    def digest(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()

    def code(
        self, excluding: Collection[str], named: Collection[str]
    ) -> dict[str, FrozenFile | str]:
        """The entries that can affect what a job does. Two snapshots are compared by these.

        They are the files and aliases, apart from the paths in `excluding`. Pictures, documents and
        notebooks are left out too, unless a job's arguments have `named` them.
        """
        from caliban.snapshot import kinds  # A job's shim imports this module, and never compares.

        entries: dict[str, FrozenFile | str] = {**self.files, **self.aliases}
        prefixes = tuple(f"{path}/" for path in named)
        return {
            path: entry
            for path, entry in entries.items()
            if path not in excluding
            and (not kinds.is_report(path) or f"{path}/".startswith(prefixes))
        }
