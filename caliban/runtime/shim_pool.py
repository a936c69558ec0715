"""The submitter's side of local shims. It starts them, and reuses those that have finished a job.

`caliban.runtime.shim` describes the protocol.
"""

import os
import selectors
import socket
import subprocess

from caliban._os import interpreter
from caliban.runtime.request import JobRequest

_IDLE_TIMEOUT = 1.0  # If no job ends during a wait of this many seconds, idle shims are let go.


class ShimPool:
    """The shims of one submitter. Each is known by our end of its socket, its "channel"."""

    def __init__(self) -> None:
        self._processes: dict[socket.socket, subprocess.Popen[bytes]] = {}
        self._idle: list[socket.socket] = []
        self._selector = selectors.DefaultSelector()
        # Whether `run` noticed the end of a job, which `wait` has yet to report.
        self._has_unreported_event = False

    def run(self, request: JobRequest, journal_descriptor: int) -> None:
        """Give a shim the request, and a copy of the locked journal. Raises OSError."""
        if self._handle_events(timeout=0):
            self._has_unreported_event = True
        message = request.encode()
        channel = self._idle.pop() if self._idle else self._start_shim()
        try:
            # macOS refuses a descriptor that comes with more data than the socket's buffer holds.
            socket.send_fds(channel, [message[:1]], [journal_descriptor])
            channel.sendall(message[1:])
        except OSError:
            self._remove(channel)
            raise

    def wait(self, timeout: float) -> None:
        """Return when a job ends or a shim dies, or after `timeout` seconds."""
        had_event = self._handle_events(0 if self._has_unreported_event else timeout)
        if not had_event and timeout >= _IDLE_TIMEOUT:
            self._remove_idle()
        self._has_unreported_event = False

    def close(self) -> None:
        """Idle shims exit now, and the others exit when their jobs end."""
        self._handle_events(timeout=0)
        self._remove_idle()
        for channel in self._processes:
            channel.close()
        self._selector.close()

    def _start_shim(self) -> socket.socket:
        our_end, its_end = socket.socketpair()
        with its_end:
            self._processes[our_end] = subprocess.Popen(
                interpreter.command("caliban.runtime.shim", str(os.getpid())),
                cwd="/",
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._selector.register(our_end, selectors.EVENT_READ, data=our_end)
        return our_end

    def _handle_events(self, timeout: float) -> bool:
        """Take note of shims that have finished a job or died. Returns whether there were any."""
        events = self._selector.select(timeout)
        for key, _ in events:
            channel = key.data
            try:
                has_finished_job = bool(channel.recv(1))
            except ConnectionError:
                has_finished_job = False
            if has_finished_job:
                self._idle.append(channel)
            else:
                self._remove(channel)
        return bool(events)

    def _remove_idle(self) -> None:
        while self._idle:
            self._remove(self._idle[-1])

    def _remove(self, channel: socket.socket) -> None:
        """Close a shim's socket, which tells it to exit, and wait until it has."""
        if channel in self._idle:
            self._idle.remove(channel)
        self._selector.unregister(channel)
        channel.close()
        self._processes.pop(channel).wait()
