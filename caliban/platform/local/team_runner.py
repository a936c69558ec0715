"""The first process of a distributed job here. It starts the replicas, and decides how it ends.

It is run as a script, with only the standard library, since it has the job's environment. Its
arguments are a roster in JSON, and then the replicas' command. The roster has:

    folder, replicas     where logs go; and each one's name, env and prefix, the lead's first
    deciders             how many of the first must succeed
    restart_policy, max_restarts, grace

`replicas.json` in the folder says how each is doing, and which one failed the job.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

REPORT = "replicas.json"
_STATES = {None: "Running", 0: "Succeeded"}


class _Team:
    def __init__(self, roster: dict[str, Any], command: list[str]) -> None:
        self._roster, self._command = roster, command
        self._names: list[str] = [replica["name"] for replica in roster["replicas"]]
        self._ports = _free_ports(len(self._names))
        self._restarts = [0] * len(self._names)
        self._is_stopping = False
        self._processes: list[subprocess.Popen[bytes]] = []

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._note_stop)  # The keeper signals the replicas itself.
        self._processes = list(map(self._spawn, range(len(self._names))))
        while True:
            self._report()
            pid, status = os.wait()
            position = [process.pid for process in self._processes].index(pid)
            code = self._processes[position].returncode = os.waitstatus_to_exitcode(status)
            wants_restart = self._wants_restart(position, code)
            if wants_restart and sum(self._restarts) < self._roster["max_restarts"]:
                self._restarts[position] += 1
                self._processes[position] = self._spawn(position)
            elif code:
                return self._end(code, culprit=self._names[position], is_loop=wants_restart)
            elif all(p.returncode == 0 for p in self._processes[: self._roster["deciders"]]):
                return self._end(0)

    def _note_stop(self, *_: object) -> None:
        self._is_stopping = True

    def _wants_restart(self, position: int, code: int) -> bool:
        wanted = {
            "Always": code != 0 or position >= self._roster["deciders"],
            "OnFailure": code != 0,
            "ExitCode": code < 0 or code >= 128,
        }
        return wanted.get(self._roster["restart_policy"], False) and not self._is_stopping

    def _spawn(self, position: int) -> "subprocess.Popen[bytes]":
        replica = self._roster["replicas"][position]
        name = f"log.{replica['name']}" if position else "log"
        env = {**os.environ, **self._ports, **replica["env"], "CALIBAN_REPLICA": str(position)}
        with open(os.path.join(self._roster["folder"], name), "ab", buffering=0) as log:
            if self._restarts[position]:
                log.write(b"\n[caliban: restarted]\n")
            return subprocess.Popen(
                [*replica["prefix"], *self._command], env=env, stdout=log, stderr=log
            )

    def _end(self, code: int, **cause: object) -> int:
        """Take the others down. The keeper kills any that outlast the grace."""
        left = [process for process in self._processes if process.poll() is None]
        self._report(left, returncode=code, **cause)
        for process in left if not self._is_stopping else ():
            process.terminate()
        deadline = time.monotonic() + self._roster["grace"]
        for process in left:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()
        return code if code >= 0 else 128 - code

    def _report(
        self, removed: "list[subprocess.Popen[bytes]] | None" = None, **more: object
    ) -> None:
        replicas = [
            {
                "name": name,
                "state": "Removed" if process in (removed or ()) else _STATES.get(code, "Failed"),
                "exit_code": code if code is None or code >= 0 else 128 - code,
                "restarts": restarts,
            }
            for name, process, restarts in zip(
                self._names, self._processes, self._restarts, strict=True
            )
            for code in [process.returncode]
        ]
        path = os.path.join(self._roster["folder"], REPORT)
        with open(f"{path}.new", "w") as file:
            json.dump({"replicas": replicas, **more}, file)
        os.replace(f"{path}.new", path)


def _free_ports(count: int) -> dict[str, str]:
    with ExitStack() as held:  # All at once, so that they differ.
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return {f"CALIBAN_PORT_{n}": str(each.getsockname()[1]) for n, each in enumerate(servers)}


if __name__ == "__main__":
    sys.exit(_Team(json.loads(sys.argv[1]), sys.argv[2:]).run())
