"""Slurm's own commands. Any that fails to answer raises Unreachable."""

import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from caliban.platform.api import Busy, Reason, Refused, Unreachable

Place = tuple[str, int]  # An array's name, and an index in it.

_TIMEOUT = 180  # With a full queue, sbatch itself tries for two minutes.
_FULL = re.compile(r"MaxSubmit|submit limit|temporarily un|MaxJobCount|queue full", re.IGNORECASE)
_SILENT = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Communication|Connection", re.IGNORECASE
)


class Task(NamedTuple):
    id: str  # Such as 41_3.
    state: str
    reason: str = ""
    exit: str = ""  # CODE:SIGNAL, which only accounting has.


class Slurm:
    def __init__(self, environ: Mapping[str, str]) -> None:
        # These are defaults for the user's own commands, and would hide jobs from ours.
        self._environ = {
            k: v for k, v in environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))
        }

    @cached_property
    def config(self) -> dict[str, str]:
        return dict(re.findall(r"(?m)^(\w+) *= (.*)", self._ask("scontrol", "show", "config")))

    def submit(self, arguments: Sequence[str], script: str, folder: Path) -> str:
        """The array's id. Raises Busy or Refused only if nothing was made."""
        done = self._run(["sbatch", "--parsable", *arguments], script, folder)
        said = " ".join(re.sub(r"(?m)^sbatch: (error: )?", "", done.stderr).split())
        if done.returncode == 0:
            return (done.stdout.split() or [""])[-1].partition(";")[0]
        if _SILENT.search(said) or done.returncode < 0:
            raise Unreachable(f"Slurm did not answer: {said}")
        if _FULL.search(said):
            raise Busy(f"Waiting for room in Slurm's queue: {said}", Reason.OVER_QUOTA)
        raise Refused(f"Slurm said: {said}")

    def queue(self, names: Collection[str]) -> dict[Place, Task]:
        flags = ("--noheader", "--array", "--all", "--states=all", "--format=%j|%i|%T|%r")
        rows = self._table("squeue", *flags, f"--name={','.join(names)}")
        return {place: Task(row[1], row[2], row[3]) for row in rows for place in _places(row)}

    def accounts(self, names: Collection[str], since: str) -> dict[Place, Task]:
        """Nothing if the site keeps none."""
        if "slurmdbd" not in self.config.get("AccountingStorageType", ""):
            return {}
        flags = (
            "--noheader",
            "--parsable2",
            "--allocations",
            "--format=JobName,JobID,State,ExitCode",
        )
        rows = self._table("sacct", *flags, f"--starttime={since}", f"--name={','.join(names)}")
        return {
            place: Task(
                f"{row[1].partition('_')[0]}_{place[1]}", row[2].split()[0].rstrip("+"), exit=row[3]
            )
            for row in rows
            for place in _places(row)
        }

    def cancel(self, ids: Sequence[str]) -> None:
        self._ask("scancel", "--quiet", *ids)

    def _table(self, *words: str) -> list[list[str]]:
        rows = (line.split("|") for line in self._ask(*words).splitlines())
        return [row for row in rows if len(row) == 4 and "_" in row[1]]

    def _ask(self, *words: str) -> str:
        done = self._run(words, "", Path("/"))
        if done.returncode:
            raise Unreachable(f"{words[0]} failed: {' '.join(done.stderr.split()[-30:])}")
        return done.stdout

    def _run(
        self, words: Sequence[str], script: str, folder: Path
    ) -> "subprocess.CompletedProcess[str]":
        try:
            return subprocess.run(
                words,
                input=script,
                cwd=folder,
                env=self._environ,
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=_TIMEOUT,
            )
        except FileNotFoundError:
            raise Unreachable(f"There is no {words[0]} here. Use a login node.") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unreachable(f"{words[0]} did not answer ({type(error).__name__}).") from None


def _places(row: list[str]) -> list[Place]:
    """Tasks that never started may stand together, as in 41_[0-3,7%2]."""
    spans = re.findall(r"([0-9]+)(?:-([0-9]+))?", row[1].partition("_")[2].partition("%")[0])
    return [
        (row[0], index) for low, high in spans for index in range(int(low), int(high or low) + 1)
    ]
