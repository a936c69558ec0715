"""What the batch script runs on the node, after the set-up lines. It becomes the job's shim.

Its arguments are the job's folder, the array's name and, only if a set-up line failed, that line's
exit code. Slurm keeps the scripts of pending jobs through an upgrade, so neither those arguments
nor this module's name may change. It never opens the history.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from caliban._os import locks
from caliban.errors import CalibanError
from caliban.platform.api import Unreachable
from caliban.platform.shim_backend import Placement, distributed_command
from caliban.platform.slurm.client import Slurm, TaskKey
from caliban.platform.slurm.node_request import NodeRequest
from caliban.platform.slurm.script import SETUP_SECONDS
from caliban.platform.slurm.tickets import Ticket
from caliban.runtime import journal, shim
from caliban.runtime.journal import JournalRecord
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import JobRequest
from caliban.snapshot import probe

# Followed by a file and a command, this runs the command with its output appended to the file.
# Left to itself, srun would pass a replica's lines on in pieces, mixed with its own messages.
_APPEND_OUTPUT_TO = ("/bin/sh", "-c", 'exec "$@" >>"$0" 2>&1')
_EARLIEST_WARNING = 1.0  # Seconds after the script's start, since it must first set its handler.


def main() -> int:
    paths = JobPaths(Path(sys.argv[1]))
    task = TaskKey(array=sys.argv[2], position=int(os.environ["SLURM_ARRAY_TASK_ID"]))
    setup_exit_code = sys.argv[3] if len(sys.argv) > 3 else None
    if not Ticket(paths.folder, task).take():
        return 0  # This task was given up for lost, and another one runs the job.

    journal_descriptor = _start_journal(paths)
    if setup_exit_code is not None:
        now = time.time()
        error = f"a --setup line exited with code {setup_exit_code}"
        record = JournalRecord(started=now, ended=now, error=error, closed=True)
        journal.append(journal_descriptor, record)
        return 1
    stored = NodeRequest.read(paths)
    request = _complete_request(stored)
    if stored.python:
        _record_environment(stored.python, request, journal_descriptor)
    shim.run_single_job(request, journal_descriptor)
    record = journal.read(paths)
    runs_in_steps = stored.replica_group or request.spawn[0] == "srun"
    if record.is_success and runs_in_steps and _was_preempted_since(record.started or 0):
        journal.append(journal_descriptor, JournalRecord(was_signalled=True))
    return 0 if journal.read(paths).is_success else 1


def _was_preempted_since(start: float) -> bool:
    """A preemption's grace time begins with a SIGTERM that only srun's steps get, and not we."""
    task_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        preempted = Slurm(os.environ).preemption_time(task_id)
    except Unreachable as error:
        sys.stderr.write(f"[caliban: cannot tell whether Slurm preempted this job. {error}]\n")
        return False
    return preempted is not None and preempted >= int(start)


def _start_journal(paths: JobPaths) -> int:
    """Open a new journal. If Slurm requeued the job, the last run's journal is moved aside."""
    if paths.journal.exists():
        paths.journal.rename(paths.earlier_journal(time.time_ns()))
        with open(paths.log, "ab") as log:
            log.write(b"\n[caliban: restarted, as Slurm requeued it]\n")
    descriptor = locks.open_lock(paths.journal)
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    journal.append(descriptor, JournalRecord(restarts=restarts, node=os.uname().nodename))
    return descriptor


def _complete_request(stored: NodeRequest) -> JobRequest:
    """Add what only the node knows: the environment after the set-up, and the replicas' hosts."""
    request = stored.job
    env = {**os.environ, **(request.env or {})}
    stored.isolation.apply(env, request)
    setup_seconds = int(env.pop(SETUP_SECONDS, 0))
    if request.warn_after is not None:  # Slurm's time limit has been running during the set-up.
        request = request._replace(
            warn_after=max(_EARLIEST_WARNING, request.warn_after - setup_seconds)
        )
    request = request._replace(spawn=_with_existing_python(request.spawn, env), env=env)

    group = stored.replica_group
    if not group:
        return request
    names = [str(replica) for replica in group.replicas()]
    placements = []
    for name, host in zip(names, _task_hosts(env), strict=True):
        log = request.paths.replica_log(name, lead=names[0])
        prefix = [*stored.srun, f"--nodelist={host}", *_APPEND_OUTPUT_TO, str(log)]
        placements.append(Placement(host, env={}, prefix=prefix))
    return request._replace(spawn=distributed_command(group, request, placements))


def _with_existing_python(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    if command[0] == "python" and not shutil.which("python", path=env.get("PATH")):
        return ["python3", *command[1:]]
    return list(command)


def _record_environment(
    python: Sequence[str], request: JobRequest, journal_descriptor: int
) -> None:
    """Write the version and packages of the job's Python to the journal, if it has a Python."""
    env = request.env or {}
    request.cwd.mkdir(parents=True, exist_ok=True)  # A container is started in it.
    with suppress(CalibanError):
        report = probe.ask(_with_existing_python(python, env), request.cwd, env)
        environment = {"python": report.version, "packages": report.packages}
        journal.append(journal_descriptor, JournalRecord(environment=environment))


def _task_hosts(env: dict[str, str]) -> list[str]:
    """The host of each of the job's tasks, in order."""
    nodes = subprocess.check_output(
        ["scontrol", "show", "hostnames", env["SLURM_JOB_NODELIST"]], text=True
    ).split()
    # "2(x3),1" means that each of three nodes has two tasks, and that a fourth node has one.
    tasks_per_node = []
    for tasks, repeats in re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", env["SLURM_TASKS_PER_NODE"]):
        tasks_per_node += [int(tasks)] * int(repeats or 1)
    hosts = []
    for node, task_count in zip(nodes, tasks_per_node, strict=True):
        hosts += [node] * task_count
    return hosts
