"""An order: all that it takes to run one job here, and to tidy up after it."""

import json
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from caliban import files
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.vault import Snapshot
from caliban.snapshot.workdir import Workdir


class Order(NamedTuple):
    name: str
    command: list[str]
    folder: str
    output_dir: str
    snapshot: list[str]  # Its vault, digest and project.
    in_place: bool
    timeout: float | None
    grace: float
    env: dict[str, str]

    def encode(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> "Order":
        return cls(*json.loads(line))

    @property
    def cwd(self) -> str:
        return self.snapshot[2] if self.in_place else self.output_dir

    def fill_workdir(self) -> None:
        Path(self.output_dir).mkdir(parents=True, exist_ok=True)
        if not self.in_place:
            self._workdir().fill()

    def clear_workdir(self) -> None:
        if not self.in_place:
            self._workdir().clear()

    def copy_outputs(self, target: Path) -> None:
        """Copy what the job has written so far."""
        ours = set() if self.in_place else set(self._workdir().untouched())
        files.copy_tree(Path(self.output_dir), target, leave_out=ours)

    def _workdir(self) -> Workdir:
        snapshot, manifest = _open_snapshot(*self.snapshot)
        return Workdir(Path(self.output_dir), snapshot, manifest, self.command[1:])


@lru_cache(maxsize=1)
def _open_snapshot(vault: str, digest: str, project: str) -> tuple[Snapshot, Manifest]:
    snapshot = Snapshot(Path(vault), digest, Path(project))
    return snapshot, snapshot.manifest()
