"""A ticket in a job's folder says which task of which array may run it.

It is written before sbatch is called. A task must take it to run, and whoever finds that Slurm has
no such task withdraws it. Only one of those can succeed, so a task that turns up late does nothing.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_WAITING, _TAKEN = "ticket", "taken"


class Ticket(NamedTuple):
    folder: Path
    array: str
    position: int

    @classmethod
    def find(cls, folder: Path) -> "Ticket | None":
        with suppress(FileNotFoundError):
            for name in sorted(os.listdir(folder)):  # One that is taken comes first.
                if name.startswith((f"{_WAITING}.", f"{_TAKEN}.")):
                    _, array, position = name.split(".")
                    return cls(folder, array, int(position))
        return None

    @property
    def place(self) -> tuple[str, int]:
        return self.array, self.position

    @property
    def is_taken(self) -> bool:
        return self._path(_TAKEN).exists()

    def issue(self) -> None:
        self._path(_WAITING).touch()

    def take(self) -> bool:
        """A task that is requeued still has it."""
        with suppress(FileNotFoundError):
            self._path(_WAITING).rename(self._path(_TAKEN))
        return self.is_taken

    def withdraw(self) -> bool:
        self._path(_WAITING).unlink(missing_ok=True)
        return not self.is_taken

    def _path(self, state: str) -> Path:
        return self.folder / f"{state}.{self.array}.{self.position}"
