"""The first process of a distributed job. It starts the replicas, and decides how the job ends.

    python -IS replica_runner.py PLAN COMMAND...

PLAN is a `Plan` in JSON, and each replica runs COMMAND. The runner's exit code is the job's.

It has the job's environment, in which Caliban may not be importable. So it is run as a script, and
uses only the standard library. `caliban.runtime.replicas` is the other side of it.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

# A replica's command can read its index from the first variable, and the free port that has been
# chosen for the replica with index N from the second with N appended.
INDEX_VARIABLE = "CALIBAN_REPLICA"
PORT_VARIABLE_PREFIX = "CALIBAN_PORT_"

# The states of a replica in the report. One that is "removed" was ended because the job was over.
RUNNING = "Running"
SUCCEEDED = "Succeeded"
FAILED = "Failed"
REMOVED = "Removed"


class ReplicaPlan(NamedTuple):
    name: str
    log: str  # The file that its output is appended to.
    env: Mapping[str, str]  # Added to the job's environment.
    prefix: Sequence[str]  # Goes before the command, such as `srun` to start it on another node.


class Plan(NamedTuple):
    replicas: Sequence[ReplicaPlan]  # The lead is first.
    report: str  # The file to keep the replicas' states in.
    required_successes: int  # The job has succeeded once this many of the first replicas have.
    restart_policy: str
    max_restarts: int  # For all replicas together.
    grace: float

    def encode(self) -> str:
        replicas = [replica._asdict() for replica in self.replicas]
        return json.dumps({**self._asdict(), "replicas": replicas})

    @classmethod
    def decode(cls, text: str) -> "Plan":
        values = json.loads(text)
        values["replicas"] = [ReplicaPlan(**replica) for replica in values["replicas"]]
        return cls(**values)


class _Runner:
    def __init__(self, plan: Plan, command: Sequence[str]) -> None:
        self._plan = plan
        self._command = command
        self._port_variables = _choose_ports(len(plan.replicas))
        self._got_sigterm = False
        # These two lists have an item for each replica, in the plan's order.
        self._processes: list[subprocess.Popen[bytes]] = []
        self._restarts = [0 for _ in plan.replicas]

    def run(self) -> int:
        """Run the replicas until the job has succeeded or failed, and return its exit code."""
        # The shim sends SIGTERM to the replicas itself. We only need to stop restarting them.
        signal.signal(signal.SIGTERM, self._note_sigterm)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, self._pass_on)
        self._processes = [self._spawn(index) for index in range(len(self._plan.replicas))]
        while True:
            self._write_report()
            index, returncode = self._wait_for_a_replica()
            wants_restart = self._wants_restart(index, returncode)
            if wants_restart and sum(self._restarts) < self._plan.max_restarts:
                self._restarts[index] += 1
                self._processes[index] = self._spawn(index)
            elif returncode != 0:
                name = self._plan.replicas[index].name
                # These keys are a stored format. `is_loop` means that it ran out of restarts.
                self._finish({"returncode": returncode, "culprit": name, "is_loop": wants_restart})
                return _exit_code(returncode)
            elif self._has_succeeded():
                self._finish({"returncode": 0})
                return 0

    def _note_sigterm(self, _number: int, _frame: object) -> None:
        self._got_sigterm = True

    def _pass_on(self, number: int, _frame: object) -> None:
        for process in self._processes:
            if process.returncode is None:
                # Popen.send_signal would reap a replica that has ended, and hide it from os.wait.
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def _spawn(self, index: int) -> "subprocess.Popen[bytes]":
        replica = self._plan.replicas[index]
        env = {**os.environ, **self._port_variables, **replica.env, INDEX_VARIABLE: str(index)}
        with open(replica.log, "ab", buffering=0) as log:
            if self._restarts[index]:
                with suppress(OSError):  # The disk may be full.
                    log.write(b"\n[caliban: restarted]\n")
            command = [*replica.prefix, *self._command]
            return subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def _wait_for_a_replica(self) -> tuple[int, int]:
        """The index and the return code of the next replica to exit."""
        pid, status = os.wait()
        index = [process.pid for process in self._processes].index(pid)
        returncode = os.waitstatus_to_exitcode(status)
        self._processes[index].returncode = returncode
        return index, returncode

    def _wants_restart(self, index: int, returncode: int) -> bool:
        if self._got_sigterm:
            return False
        policy = self._plan.restart_policy
        if policy == "Always":
            # A replica whose success the job waits for must be allowed to finish.
            return returncode != 0 or index >= self._plan.required_successes
        if policy == "OnFailure":
            return returncode != 0
        if policy == "ExitCode":
            return _exit_code(returncode) >= 128
        return False

    def _has_succeeded(self) -> bool:
        required = self._processes[: self._plan.required_successes]
        return all(process.returncode == 0 for process in required)

    def _finish(self, result: Mapping[str, Any]) -> None:
        """Report the job's result, and end the replicas that are still running."""
        running = [process for process in self._processes if process.poll() is None]
        self._write_report(removed=running, result=result)
        if not self._got_sigterm:
            for process in running:
                process.terminate()
        deadline = time.monotonic() + self._plan.grace
        for process in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()

    def _write_report(
        self,
        removed: "Collection[subprocess.Popen[bytes]]" = (),
        result: Mapping[str, Any] | None = None,
    ) -> None:
        replicas = []
        for index, process in enumerate(self._processes):
            returncode = process.returncode
            replicas.append(
                {
                    "name": self._plan.replicas[index].name,
                    "state": REMOVED if process in removed else _state(returncode),
                    "exit_code": None if returncode is None else _exit_code(returncode),
                    "restarts": self._restarts[index],
                }
            )
        draft = f"{self._plan.report}.new"
        try:
            with open(draft, "w") as file:
                json.dump({"replicas": replicas, **(result or {})}, file)
            os.replace(draft, self._plan.report)
        except OSError:
            # The report only adds detail to the exit code, so a full disk must not end the job.
            with suppress(OSError):
                os.unlink(draft)


def _state(returncode: int | None) -> str:
    if returncode is None:
        return RUNNING
    return SUCCEEDED if returncode == 0 else FAILED


def _exit_code(returncode: int) -> int:
    """As a shell reports it: a signal is 128 plus its number."""
    return 128 - returncode if returncode < 0 else returncode


def _choose_ports(count: int) -> dict[str, str]:
    """The variables that name a free port for each replica."""
    variables = {}
    with ExitStack() as servers:  # They are all open at once, so that the ports differ.
        for index in range(count):
            server = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
            variables[f"{PORT_VARIABLE_PREFIX}{index}"] = str(server.getsockname()[1])
    return variables


if __name__ == "__main__":
    sys.exit(_Runner(Plan.decode(sys.argv[1]), command=sys.argv[2:]).run())
