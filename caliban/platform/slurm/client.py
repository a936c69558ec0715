"""Runs Slurm's own commands. Any call that gets no answer raises Unreachable."""

import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from caliban.platform.api import Busy, Reason, Refused, Unreachable

_TIMEOUT = 180  # Seconds. With a full queue, sbatch itself keeps trying for two minutes.
# Slurm words every breach of a policy alike, as "job submit limit, user's size and/or time limits",
# and names the limit on a line of its own. Only a limit on submitted jobs lifts as others end.
_QUEUE_IS_FULL = re.compile(r"(Max|Grp)Submit|temporarily un|MaxJobCount|queue full", re.IGNORECASE)
_NO_ANSWER = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Communication|Connection", re.IGNORECASE
)

# Defaults for the user's own commands. The first three could hide jobs from ours, and the others
# stand for options that `--sbatch_arg` refuses. The backend passes SBATCH_SIGNAL on as an argument.
_UNWANTED_DEFAULTS = re.compile(
    r"(SQUEUE|SACCT|SCANCEL)_.*|SLURM_CLUSTERS|SLURM_TIME_FORMAT"
    r"|SBATCH_(ARRAY_INX|CLUSTERS|ERROR|JOB_NAME|OUTPUT|SIGNAL|WAIT)"
)
# Inside an allocation, Slurm's variables describe that job, and would leak into the new jobs' srun.
# These few say how to reach the cluster, or whom to charge.
_ALLOCATION_VARIABLE = re.compile(r"(SLURM|SLURMD|SRUN)_(?!CONF|JWT$|ACCOUNT$|QOS$|MPI_TYPE$).*")


class TaskKey(NamedTuple):
    """Identifies a task of a job array. Unlike Slurm's id, it is known before submission."""

    array: str  # The array's name.
    position: int


class ArrayTask(NamedTuple):
    """What Slurm says about a task."""

    id: str  # Such as 41_3.
    state: str
    reason: str = ""  # Why it is pending.


class _Row(NamedTuple):
    """A line of the output of squeue or sacct."""

    array: str
    id: str
    state: str
    detail: str

    def task_keys(self) -> list[TaskKey]:
        """One row may stand for several tasks that never started, with an id like 41_[0-3,7%2]."""
        _, _, positions = self.id.partition("_")
        positions, _, _ = positions.partition("%")
        keys = []
        for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", positions):
            keys += [TaskKey(self.array, n) for n in range(int(first), int(last or first) + 1)]
        return keys


class Slurm:
    def __init__(self, environ: Mapping[str, str]) -> None:
        is_in_allocation = "SLURM_JOB_ID" in environ
        self._environ = {
            name: value
            for name, value in environ.items()
            if not _UNWANTED_DEFAULTS.fullmatch(name)
            and not name.startswith("SLURM_MEM_PER_")
            and not (is_in_allocation and _ALLOCATION_VARIABLE.fullmatch(name))
        }

    @property
    def cluster_name(self) -> str | None:
        return self._config.get("ClusterName")

    @property
    def max_array_size(self) -> int:
        """The most tasks that one array may have. It is 0 where arrays are switched off."""
        size = int(self._config.get("MaxArraySize") or 1)
        tasks = re.search("max_array_tasks=([0-9]+)", self._config.get("SchedulerParameters", ""))
        return min(size, int(tasks[1])) if tasks else size

    def gpu_types(self) -> list[str]:
        """The site's names for its GPUs."""
        resources = self._output("sinfo", "--noheader", "--all", "--format=%G")
        return sorted(set(re.findall(r"\bgpu:([^:,(\s]+):[0-9]", resources)))

    def submit(self, arguments: Sequence[str], script: str, folder: Path) -> str:
        """Run sbatch in `folder`, and return the array's id.

        Raises Busy or Refused only if nothing was created.
        """
        result = self._run(["sbatch", "--parsable", *arguments], stdin=script, cwd=folder)
        if result.returncode == 0:
            # The last word is ID or ID;CLUSTER. With --test-only, there is no output.
            words = result.stdout.split()
            return words[-1].partition(";")[0] if words else ""
        error = " ".join(re.sub(r"(?m)^sbatch: (error: )?", "", result.stderr).split())
        if _NO_ANSWER.search(error) or result.returncode < 0:
            raise Unreachable(f"Slurm did not answer: {error}")
        if _QUEUE_IS_FULL.search(error):
            raise Busy(f"Waiting for room in Slurm's queue: {error}", Reason.OVER_QUOTA)
        raise Refused(f"Slurm said: {error}")

    def queue(self, arrays: Collection[str]) -> dict[TaskKey, ArrayTask]:
        """The tasks of these arrays that the controller still remembers."""
        flags = ("--noheader", "--array", "--all", "--states=all", "--format=%j|%i|%T|%r")
        tasks = {}
        for row in self._rows("squeue", *flags, f"--name={','.join(arrays)}"):
            for key in row.task_keys():
                tasks[key] = ArrayTask(row.id, row.state, reason=row.detail)
        return tasks

    def accounting(self, array_ids: Collection[str]) -> dict[TaskKey, ArrayTask]:
        """The tasks of these arrays in the accounting database, if the site has one.

        It is asked by id, because a site can limit the span of time that any other query covers.
        """
        if not array_ids or "slurmdbd" not in self._config.get("AccountingStorageType", ""):
            return {}
        flags = (
            "--noheader",
            "--parsable2",
            "--allocations",
            "--format=JobName,JobID,State,ExitCode",
        )
        tasks = {}
        for row in self._rows("sacct", *flags, f"--jobs={','.join(array_ids)}"):
            array_id, _, _ = row.id.partition("_")
            state = row.state.split()[0].rstrip("+")  # Such as "CANCELLED by 1000".
            for key in row.task_keys():
                tasks[key] = ArrayTask(f"{array_id}_{key.position}", state)
        return tasks

    def preemption_time(self, task_id: str) -> int | None:
        """When a task was last chosen for preemption, in seconds since the epoch. None if never."""
        flags = ("--noheader", "--all", f"--jobs={task_id}", "--Format=PreemptTime")
        text = self._output("squeue", *flags, SLURM_TIME_FORMAT="%s").strip()
        return int(text) if text.isdigit() else None

    def cancel(self, ids: Sequence[str]) -> None:
        self._output("scancel", "--quiet", *ids)

    @cached_property
    def _config(self) -> dict[str, str]:
        return dict(re.findall(r"(?m)^(\w+) *= (.*)", self._output("scontrol", "show", "config")))

    def _rows(self, *command: str) -> list[_Row]:
        """The lines of a command's output that are about array tasks."""
        lines = [line.split("|") for line in self._output(*command).splitlines()]
        rows = [_Row(*fields) for fields in lines if len(fields) == len(_Row._fields)]
        return [row for row in rows if "_" in row.id]

    def _output(self, *command: str, **variables: str) -> str:
        result = self._run(command, stdin="", cwd=Path("/"), **variables)
        if result.returncode:
            raise Unreachable(f"{command[0]} failed: {' '.join(result.stderr.split()[-30:])}")
        return result.stdout

    def _run(
        self, command: Sequence[str], stdin: str, cwd: Path, **variables: str
    ) -> "subprocess.CompletedProcess[str]":
        try:
            return subprocess.run(
                command,
                input=stdin,
                cwd=cwd,
                env=self._environ | variables,
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=_TIMEOUT,
            )
        except FileNotFoundError:
            raise Unreachable(f"There is no {command[0]} here. Use a login node.") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unreachable(f"{command[0]} did not answer ({type(error).__name__}).") from None
