"""Runs a command on a host through the `ssh` on the PATH, with the user's own configuration.

ssh alone decides which keys and jump hosts to use, and whether to trust the host's key.
"""

import hashlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from caliban._os import waiting
from caliban.config import hosts as host_config
from caliban.errors import CalibanError
from caliban.platform.api import Unreachable
from caliban.text.terminal_codes import printable

# These turn off what a user's configuration may set up for interactive sessions.
_OPTIONS = (
    "RequestTTY=no",
    "RemoteCommand=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    # A shared connection that a sleeping laptop has broken then ends by itself.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)
_KEEP_SHARED_CONNECTION = "10m"
_SSH_FAILED = 255  # The exit code that ssh keeps for its own errors.
# What ssh prints when it would have asked the user something, had it been allowed to.
_NEEDS_THE_USER = ("Permission denied", "Host key verification failed")
_PIECE_BYTES = 2**18
_MAX_ERROR_BYTES = 2000
_terminal_lock = threading.Lock()


class HostSilent(Unreachable):
    """The host sent nothing for too long. Asking it again would probably be as slow."""


class Disconnected(Unreachable):
    """ssh has exited."""

    def __init__(self, message: str, needs_the_user: bool) -> None:
        super().__init__(message)
        self.needs_the_user = needs_the_user


class RemoteCommand:
    """A command that is running on a host. It cannot prompt, and Ctrl-C does not reach it."""

    def __init__(self, destination: str, command: str) -> None:
        self._timeout = host_config.timeout()
        self._unsent = memoryview(b"")
        self._received = bytearray()
        # This is not a pipe, since a shared connection would keep a pipe open after ssh has exited.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._process = subprocess.Popen(
            _command_line(destination, command, may_prompt=False),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin.fileno()
        self._output = self._process.stdout.fileno()
        os.set_blocking(self._input, False)

    def send(self, data: bytes) -> None:
        """It never waits. What does not fit in the pipe is sent during later reads."""
        self._unsent = memoryview(bytes(self._unsent) + data)
        self._send_some()

    def read_exactly(self, size: int) -> bytes:
        """Raises HostSilent or Disconnected."""
        while len(self._received) < size:
            self._receive_some()
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def read_until(self, separator: bytes, limit: int) -> bytes:
        """The bytes before the separator, which is dropped. Raises as `read_exactly` does."""
        while separator not in self._received:
            if len(self._received) > limit:
                raise Unreachable("Its login scripts print without end. Make them quiet.")
            self._receive_some()
        data = self.read_exactly(self._received.index(separator))
        self.read_exactly(len(separator))
        return data

    def close(self) -> None:
        """The command sees the end of its input. A shared connection stays up."""
        with self._process, self._errors:
            self._process.kill()

    def abandon(self) -> None:
        """Also end any `ProxyCommand` or jump that it started, which may be what hangs."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.close()

    def _send_some(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent[:_PIECE_BYTES]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # The command has exited, and its output says why.
            self._unsent = memoryview(b"")

    def _receive_some(self) -> None:
        poller = select.poll()
        poller.register(self._output, select.POLLIN)
        if self._unsent:
            poller.register(self._input, select.POLLOUT)
        ready = dict(poller.poll(self._timeout * 1000))
        if not ready:
            raise HostSilent(f"It did not answer within {self._timeout:g} seconds.")
        if self._input in ready:
            self._send_some()
        if self._output in ready:
            data = os.read(self._output, _PIECE_BYTES)
            if not data:
                raise self._disconnection()
            self._received += data

    def _disconnection(self) -> Disconnected:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=1)
        size = os.fstat(self._errors.fileno()).st_size
        end = os.pread(self._errors.fileno(), _MAX_ERROR_BYTES, max(0, size - _MAX_ERROR_BYTES))
        lines = [line for line in end.decode(errors="replace").splitlines() if line.strip()]
        message = printable(" ".join(lines[-2:]).rstrip(".")) or "The connection was cut"
        has_ssh_failed = self._process.returncode == _SSH_FAILED
        needs_the_user = has_ssh_failed and any(text.encode() in end for text in _NEEDS_THE_USER)
        return Disconnected(f"{message}.", needs_the_user)


def log_in(destination: str) -> bool:
    """Let ssh ask for a password, a second factor or trust in a new key, if there is a terminal.

    Returns whether that opened a shared connection, which later commands then use.
    """
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    with _terminal_lock:  # The questions of two hosts must not be mixed.
        command = _command_line(destination, "true", may_prompt=True)
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return result.returncode == 0


def _command_line(destination: str, command: str, may_prompt: bool) -> list[str]:
    options = [*_OPTIONS, *_sharing_options(destination)]
    if not may_prompt:
        options.append("BatchMode=yes")
    return ["ssh", *(f"-o{option}" for option in options), "--", destination, command]


def _sharing_options(destination: str) -> list[str]:
    """Share one connection between commands. If the user has set that up, theirs is used."""
    try:
        with waiting.announced(f"waiting for ssh to read its configuration for {destination}"):
            result = subprocess.run(
                ["ssh", "-G", "--", destination],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=host_config.timeout(),
            )
    except FileNotFoundError:
        raise Unreachable("There is no ssh on the PATH. Install OpenSSH's client.") from None
    except subprocess.TimeoutExpired:
        raise HostSilent("ssh hangs while it reads its configuration.") from None
    configured = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
    options = ["ControlMaster=auto"]
    if configured.get("controlpersist", "no") == "no":
        options.append(f"ControlPersist={_KEEP_SHARED_CONNECTION}")
    if configured.get("controlpath", "none") == "none":
        # ssh's own %C would be the same for two machines with one address behind different jumps.
        name = hashlib.sha256(result.stdout.encode()).hexdigest()[:20]
        options.append(f"ControlPath={_sockets_folder()}/{name}")
    return options


def _sockets_folder() -> Path:
    """It is not in the home, which may be on NFS or have too long a path for a socket."""
    folder = Path(f"/tmp/caliban-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise CalibanError(f"Others could use {folder}, where ssh shares connections. Remove it.")
    return folder
