"""Starts a supervisor before its launch exists, so that it loads its libraries while `run` does.

That takes a third of a second off each `run`. The process waits on a socket for its launch's id and
lease, and exits if the socket closes first. This module must import nothing heavy.
"""

import json
import os
import socket
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from caliban._os import interpreter

ENTRY_POINT = "caliban.launch.supervisor"


class Standby:
    def __init__(self) -> None:
        """Raises OSError."""
        self._channel, its_end = socket.socketpair()
        with its_end:
            self._process = subprocess.Popen(
                interpreter.command(ENTRY_POINT),
                cwd="/",
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._has_launch = False

    def hand_over(self, launch_id: int, environ: Mapping[str, str], log: Path, lease: int) -> bool:
        """Returns False if it has a launch already, or has died. The lease stays locked."""
        if self._channel.fileno() < 0:
            return False
        message = json.dumps([launch_id, dict(environ)]).encode()
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "ab") as output, self._channel:
            try:
                # macOS refuses descriptors that come with more data than the socket's buffer holds.
                socket.send_fds(self._channel, [message[:1]], [output.fileno(), lease])
                self._channel.sendall(message[1:])
            except OSError:
                return False
        self._has_launch = True
        threading.Thread(target=self._process.wait, daemon=True).start()
        return True

    def close(self) -> None:
        """End it, unless it has been given a launch."""
        if not self._has_launch:
            self._channel.close()
            self._process.kill()
            self._process.wait()


def wait_for_launch() -> int | None:
    """In the supervisor: take over the launch's environment and log, and return its id."""
    with socket.socket(fileno=os.dup(0)) as channel, channel.makefile("rb") as rest:
        first_byte, descriptors, _, _ = socket.recv_fds(channel, bufsize=1, maxfds=2)
        try:
            launch_id, environ = json.loads(first_byte + rest.read())
        except ValueError:  # The command has ended, or was killed as it wrote.
            return None
    log, _lease = descriptors  # The lease is held for as long as this process lives.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.environ.clear()
    os.environ.update(environ)
    return int(launch_id)
