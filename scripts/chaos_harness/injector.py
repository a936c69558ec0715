"""Keeps sweeps and competing commands running, while it kills processes and causes outages."""

import json
import math
import random
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from typing import IO, NamedTuple

import psutil

from chaos_harness import workloads
from chaos_harness.checker import Checker, Job, has_ended
from chaos_harness.environment import Environment, Outage
from script_support import CALIBAN

# The kinds of process to kill. Each is recognised by one of these texts in its command line.
_PROCESS_KINDS = {
    "command": [f"{CALIBAN} "],
    "supervisor": ["caliban.launch.supervisor"],
    "uploader": ["caliban.supervisor.uploader"],
    "shim": ["caliban.runtime.shim", "caliban.platform.slurm.node"],
    "client": ["docker run "],
    "job": ["/bin/bash job.sh"],
    "ssh": ["/usr/bin/ssh ", "[mux]"],
    "agent": ["caliban.agent.server"],
}
_ONLY_WITH_HOSTS = ("ssh", "agent")
_JOB_ID = re.compile(r"(?:CALIBAN_JOB_ID=|/jobs/[^/]+/)([0-9]+)")
_RUN_ANNOUNCEMENT = re.compile(r"Running [0-9]+ jobs in group (sweep-[0-9]+)")
# The commands that compete with the sweeps, and the relative odds of each.
_COMPETING_COMMANDS = {"resume": 6, "stop": 2, "resubmit": 2, "delete": 1, "prune": 1, "gc": 1}
_MAX_COMMANDS = 4
_MAX_UNFINISHED_JOBS = 20  # No new sweep starts while this many jobs have not ended.
_RECENT_JOBS = 400
_OUTAGE_CHANCE = 0.06  # In each round.
_SUSPENSION_CHANCE = 0.15
_CRASH_CHANCE = 0.005  # Of a whole machine.
_MAX_OUTAGE_SECONDS = 3  # And of a suspension.
_DRAIN_TIMEOUT = 300  # Seconds for everything to end, once the killing has stopped.


class _Command(NamedTuple):
    name: str  # Such as "run" or "status".
    process: subprocess.Popen
    stdout: IO[str]
    stderr: IO[str]


class _ActiveOutage(NamedTuple):
    outage: Outage
    began: float
    ends: float


class Injector:
    """It tells its `checker` everything that it does, and everything that Caliban reports."""

    def __init__(self, environment: Environment, seed: int, kill_interval: float) -> None:
        """`kill_interval` is the mean time between attempts to kill. Some find no process."""
        self.checker = Checker(environment.keeps_outputs)
        self._environment = environment
        self._random = random.Random(seed)
        self._kill_interval = kill_interval
        self._commands: list[_Command] = []
        self._active_outage: _ActiveOutage | None = None
        self._suspended: dict[psutil.Process, float] = {}  # Until when.

    def run(self, kills: int) -> None:
        """Cause trouble until this many processes have been killed."""
        first = self._start_sweep()
        first.process.wait()  # The first sweep is left alone, because it may build an image.
        if not self._environment.job_log.read_text():
            first.stderr.seek(0)
            raise SystemExit(f"No job ran.\n{first.stderr.read()}")
        while self.checker.kills.total() < kills:
            self._collect_finished_commands()
            self._start_commands()
            self._start_or_end_outage()
            time.sleep(self._random.expovariate(1 / self._kill_interval))
            self._resume_suspended(due_by=time.time())
            self._harm_a_process()

    def drain(self) -> list[Job]:
        """Stop causing trouble, let every job end, and return all jobs that the history has."""
        if self._active_outage:
            self._end_outage()
        self._resume_suspended(due_by=math.inf)
        for command in self._commands:
            command.process.kill()
        deadline = time.monotonic() + _DRAIN_TIMEOUT
        while True:
            self._start("resume", "--detach").process.wait()
            self._start("status", "--json").process.wait()
            jobs = self._collect_finished_commands()
            is_quiet = all(map(has_ended, jobs)) and not self._environment.leftovers()
            if is_quiet or time.monotonic() > deadline:
                return jobs
            for group in {job["xgroup"] for job in jobs if _runs_until_stopped(job)}:
                # If a stop hangs, the checker will report the jobs that it failed to end.
                with suppress(subprocess.TimeoutExpired):
                    self._start_stop(group).process.wait(60)
            time.sleep(1)

    def _start_commands(self) -> None:
        running = [command.name for command in self._commands]
        if "status" not in running:
            self._start("status", "--json", f"--max_jobs={_RECENT_JOBS}")
        if len(running) >= _MAX_COMMANDS:
            return
        recent = list(self.checker.jobs.values())[-_RECENT_JOBS:]
        unfinished = [job for job in recent if not has_ended(job)]
        if "run" not in running and len(unfinished) < _MAX_UNFINISHED_JOBS:
            self._start_sweep()
        elif recent:
            self._start_competing_command(recent, unfinished)

    def _start_sweep(self) -> _Command:
        recent = list(self.checker.jobs.values())[-40:]
        environment = self._environment
        sweep = workloads.choose(
            self._random, self.checker, recent, environment.run_flags, environment.is_local
        )
        return self._start("run", f"--xgroup={sweep.group}", *sweep.flags)

    def _start_competing_command(self, recent: list[Job], unfinished: list[Job]) -> None:
        (name,) = self._random.choices(
            list(_COMPETING_COMMANDS), list(_COMPETING_COMMANDS.values())
        )
        candidates = unfinished if name == "stop" and unfinished else recent[-40:]
        group = self._random.choice(candidates)["xgroup"]
        if name == "resume":
            self._start("resume", "--detach")
        elif name == "gc":
            self._start("gc")
        elif name == "prune":
            self.checker.pruned_groups.add(group)
            self._start("prune", "--yes", f"--xgroup={group}")
        elif name == "resubmit":
            self._start("resubmit", "--yes", f"--xgroup={group}")
        elif name == "stop":
            endless = [job["xgroup"] for job in unfinished if _runs_until_stopped(job)]
            self._start_stop(endless[0] if endless else group)
        else:
            # Jobs are deleted by id, so that the checker knows exactly which may disappear.
            ids = {job["id"] for job in recent if job["xgroup"] == group and has_ended(job)}
            ids -= self.checker.deleted_jobs
            self.checker.deleted_jobs |= ids
            self._start("delete", "--yes", *map(str, ids))

    def _start_stop(self, group: str) -> _Command:
        self.checker.stopped_groups.add(group)
        return self._start("stop", "--yes", f"--xgroup={group}", "--json")

    def _start(self, name: str, *arguments: str) -> _Command:
        stdout = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed when it is collected)
        stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115
        process = subprocess.Popen(
            [CALIBAN, name, *arguments],
            cwd=self._environment.project,
            env=self._environment.environ,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        command = _Command(name, process, stdout, stderr)
        self._commands.append(command)
        return command

    def _collect_finished_commands(self) -> list[Job]:
        """Pass their output to the checker. Returns the jobs of the last `status` among them."""
        jobs = []
        finished = [command for command in self._commands if command.process.poll() is not None]
        for command in finished:
            self._commands.remove(command)
            output = _read_and_close(command.stdout)
            errors = _read_and_close(command.stderr)
            if "Traceback" in errors:
                self.checker.record_fault(f"caliban {command.name} crashed:\n{errors}")
            self.checker.announced_groups.update(_RUN_ANNOUNCEMENT.findall(errors))
            if command.process.returncode != 0:
                continue
            if command.name == "status":
                jobs = json.loads(output)
                self.checker.record_status(jobs)
            elif command.name == "stop":
                self.checker.record_stop(json.loads(output))
        return jobs

    def _start_or_end_outage(self) -> None:
        outages = self._environment.outages
        if self._active_outage:
            if time.time() > self._active_outage.ends:
                self._end_outage()
        elif outages and self._random.random() < _OUTAGE_CHANCE:
            name = self._random.choice(sorted(outages))
            self.checker.outages[name] += 1
            now = time.time()
            ends = now + self._random.uniform(0, _MAX_OUTAGE_SECONDS)
            self._active_outage = _ActiveOutage(outages[name], began=now, ends=ends)
            outages[name].begin()

    def _end_outage(self) -> None:
        self._active_outage.outage.end()
        self.checker.outage_spans.append((self._active_outage.began, time.time()))
        self._active_outage = None

    def _harm_a_process(self) -> None:
        by_kind = defaultdict(list)
        for process, command_line in self._environment.processes():
            by_kind[_kind_of(command_line)].append(process)
        # Choose the kind first. Commands are always running, and would otherwise take most kills.
        has_hosts = self._environment.has_hosts
        kinds = [kind for kind in _PROCESS_KINDS if has_hosts or kind not in _ONLY_WITH_HOSTS]
        if not self._environment.has_store:
            kinds.remove("uploader")
        kind = self._random.choice(kinds)
        chance = self._random.random()
        if chance < _CRASH_CHANCE:
            self._crash({kind: by_kind[kind] for kind in ("supervisor", "shim", "job")})
        elif by_kind[kind]:
            process = self._random.choice(by_kind[kind])
            with suppress(psutil.Error):
                if chance < _SUSPENSION_CHANCE:
                    self._suspend(kind, process)
                else:
                    self._kill(kind, process)

    def _crash(self, by_kind: dict[str, list[psutil.Process]]) -> None:
        """Kill all that runs or watches jobs, as the failure of their machine would."""
        self.checker.outages["machine"] += 1
        for kind, processes in by_kind.items():
            for process in processes:
                with suppress(psutil.Error):
                    self._kill(kind, process)

    def _suspend(self, kind: str, process: psutil.Process) -> None:
        process.suspend()
        self._suspended[process] = time.time() + self._random.uniform(0, _MAX_OUTAGE_SECONDS)
        self.checker.suspensions[kind] += 1

    def _resume_suspended(self, due_by: float) -> None:
        for process in [each for each, until in self._suspended.items() if until <= due_by]:
            del self._suspended[process]
            with suppress(psutil.Error):
                process.resume()

    def _kill(self, kind: str, process: psutil.Process) -> None:
        """Kill a process, and record which jobs it was working on."""
        process.suspend()  # So that it cannot move on to another job while it is being examined.
        try:
            open_files = [file.path for file in process.open_files()]
            variables = [f"{name}={value}" for name, value in process.environ().items()]
            description = "\n".join([*process.cmdline(), *open_files, *variables])
        finally:
            process.kill()
        job_ids = {int(job_id) for job_id in _JOB_ID.findall(description)}
        self.checker.kills[kind] += 1
        if kind == "job":
            self.checker.killed_jobs |= job_ids
        elif kind in ("shim", "client"):
            self.checker.orphaned_jobs |= job_ids
            if not job_ids:
                self.checker.idle_shims_killed += 1


def _kind_of(command_line: str) -> str | None:
    for kind, markers in _PROCESS_KINDS.items():
        if any(marker in command_line for marker in markers):
            return kind
    return None


def _runs_until_stopped(job: Job) -> bool:
    return job["params"]["sleep"] == "forever" and not has_ended(job)


def _read_and_close(file: IO[str]) -> str:
    with file:
        file.seek(0)
        return file.read()
