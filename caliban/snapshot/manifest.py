"""A manifest lists a snapshot. Its digest is the snapshot's name."""

import hashlib
import json
from collections.abc import Collection
from typing import NamedTuple

from caliban.errors import CalibanError

FORMAT = 1


class Manifest(NamedTuple):
    """Paths are relative to the project."""

    files: dict[str, tuple[str, int, bool]]  # The content's digest, its size, and if executable.
    folders: list[str]  # Parents come before their children.
    aliases: dict[str, str]  # Symbolic links within the project, with their relative targets.
    linked: list[str]
    outputs: list[str]  # Paths whose present contents jobs do not get.

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._asdict()}, sort_keys=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        fields = json.loads(data)
        if fields.pop("format") != FORMAT:
            raise CalibanError("This code was frozen by a newer Caliban. Upgrade to use it.")
        fields["files"] = {path: tuple(entry) for path, entry in fields["files"].items()}
        return cls(**fields)

    def digest(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()

    def code(self, excluding: Collection[str]) -> dict[str, object]:
        """The part that decides what a job does, for comparing two snapshots."""
        entries: dict[str, object] = {**self.files, **self.aliases}
        return {
            path: entry
            for path, entry in entries.items()
            if path not in excluding and not path.lower().endswith(".md")
        }
