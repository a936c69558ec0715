"""Calls the agent on a host, starting it, and installing it, whenever that is needed."""

import atexit
import contextvars
import inspect
import json
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

from caliban._os import waiting
from caliban.errors import CalibanError, UsageError
from caliban.hosts import bootstrap, protocol, release, ssh, wire
from caliban.hosts.protocol import Reply, Request
from caliban.hosts.release import Feature
from caliban.platform.api import Unreachable
from caliban.store.launch_hosts import Remote
from caliban.text.terminal_codes import printable

_T = TypeVar("_T")
_ResultT = TypeVar("_ResultT")
Notify = Callable[[str], None]

_PYTHONS = (
    '"$CALIBAN_PYTHON" python3 python python3.15 python3.14 python3.13 python3.12 python3.11 '
    'python3.10 "$HOME"/miniforge3/bin/python "$HOME"/miniconda3/bin/python '
    '"$HOME"/anaconda3/bin/python /opt/conda/bin/python'
)
# This is all that the user's login shell ever sees. It is one line in single quotes, with no `!`
# or backslash, so that csh and fish read it as sh does. It runs the first line of its input.
_START_PYTHON = (
    f"sh -c 'for python in {_PYTHONS}; do "
    '"$python" -ISc "import sys; sys.exit(sys.version_info < (3, 10))" </dev/null 2>/dev/null && '
    'exec "$python" -ISc "import sys; exec(eval(sys.stdin.buffer.raw.readline()))"; done; '
    "echo It has no Python 3.10 or later on the PATH. Install one, or set CALIBAN_PYTHON to one in "
    "a start-up file of your shell there. >&2; exit 1'"
)
_MAX_LOGIN_OUTPUT = 2**22
# For this many seconds after a host has hung, calls to it fail at once.
_REMEMBER_SILENCE = 120


class Connection:
    """One history's agent on one host. Threads may share it, and then take turns."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._lock = threading.Lock()
        self._features = {Feature.CORE}
        self._agent: ssh.RemoteCommand | None = None
        self._has_greeted = False  # Whether the answer of `bootstrap` has been read.
        self._may_log_in = True
        self._silence: ssh.HostSilent | None = None
        self._silent_at = 0.0

    def require(self, features: Collection[Feature]) -> None:
        """Have these installed before the next call."""
        if not self._features.issuperset(features):
            with self._lock:
                self._features.update(features)
                self.close()

    def open(self) -> None:
        """Start connecting, without waiting, so that the first call is answered sooner."""
        with self._lock, suppress(CalibanError):  # The first call will report any problem.
            self._agent = self._agent or self._start()

    def call(self, request: Request[Reply], notify: Notify = lambda notice: None) -> Reply:
        """Send a request and wait for its reply. `notify` gets the agent's notices.

        Raises Unreachable if it is unknown whether the agent carried the request out. Any other
        CalibanError is the agent's own.
        """
        silence = self._silence
        if silence and time.monotonic() - self._silent_at < _REMEMBER_SILENCE:
            # Nobody waits for this attempt. If it succeeds, the next call goes through.
            if not self._lock.locked():
                in_background(self._call, protocol.Ping(), notify)
            raise silence
        with waiting.announced(f"waiting for {self.remote.destination} to answer"):
            return self._call(request, notify)

    def close(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.close()

    def _call(self, request: Request[Reply], notify: Notify) -> Reply:
        with self._lock:
            try:
                reply = self._exchange_or_reconnect(request, notify)
            except ssh.HostSilent as error:
                self._silence, self._silent_at = error, time.monotonic()
                raise
            self._silence = None
            return reply

    def _exchange_or_reconnect(self, request: Request[Reply], notify: Notify) -> Reply:
        """Every request is safe to repeat, so one that was cut short is sent once more."""
        try:
            return self._exchange(request, notify)
        except ssh.Disconnected as error:
            if error.needs_the_user and not self._log_in():
                advice = f"Check that this works: ssh {self.remote.destination}"
                raise Unreachable(f"{error} {advice}") from None
        return self._exchange(request, notify)

    def _log_in(self) -> bool:
        """A user who has given up at ssh's prompt is not asked again."""
        self._may_log_in = self._may_log_in and ssh.log_in(self.remote.destination)
        return self._may_log_in

    def _exchange(self, request: Request[Reply], notify: Notify) -> Reply:
        try:
            agent = self._send(wire.encode(request), notify)
            outcome = _read_outcome(agent, request, notify)
        except BaseException as error:
            # A reply may still be on its way, and the next call would take it for its own.
            agent_to_end, self._agent = self._agent, None
            if agent_to_end:
                agent_to_end.abandon()
            if isinstance(error, wire.BadFrame):
                raise Unreachable(f"Its answer makes no sense: {printable(str(error))}.") from error
            raise
        if isinstance(outcome, protocol.Failure):
            error_class = UsageError if outcome.is_usage_error else CalibanError
            raise error_class(_printable_lines(outcome.message))
        return outcome

    def _send(self, frame: bytes, notify: Notify) -> ssh.RemoteCommand:
        """The frame does not wait for the greeting, which saves a round trip."""
        self._agent = self._agent or self._start()
        self._agent.send(frame)
        if self._has_greeted:
            return self._agent
        greeting = _read_greeting(self._agent)
        if greeting.missing:
            self._install(greeting, notify)
            self._agent = self._start(is_first_start=True)
            self._agent.send(frame)
            if _read_greeting(self._agent).missing:
                raise CalibanError("Caliban was installed there, and is gone again.")
        self._has_greeted = True
        return self._agent

    def _install(self, greeting: protocol.Greeting, notify: Notify) -> None:
        from caliban.hosts import bundle  # It is slow to import, and seldom needed.

        self.close()
        machine = wire.Frame("", greeting.machine, b"").decode(bundle.Machine)
        subject = "Caliban" if Feature.CORE in greeting.missing else "more of Caliban's libraries"
        notify(f"Installing {subject} in your home folder there. This is done once.")
        packages = bundle.pack(greeting.missing, machine)
        self._agent = self._start(packages=packages)
        _read_greeting(self._agent)
        self.close()

    def _start(self, *, packages: bytes = b"", is_first_start: bool = False) -> ssh.RemoteCommand:
        arguments = [self.remote.history]
        if is_first_start:
            arguments.append(wire.FIRST_START)
        wanted = {
            "release": release.name(),
            "features": sorted(self._features),
            "install": len(packages),
            "arguments": arguments,
        }
        command = ssh.RemoteCommand(self.remote.destination, _START_PYTHON)
        command.send(f"{inspect.getsource(bootstrap)!a}\n{json.dumps(wanted)}\n".encode())
        command.send(packages)
        self._has_greeted = False
        return command


def _read_greeting(command: ssh.RemoteCommand) -> protocol.Greeting:
    command.read_until(bootstrap.MARKER, _MAX_LOGIN_OUTPUT)
    line = command.read_until(b"\n", _MAX_LOGIN_OUTPUT)
    try:
        return wire.Frame("", json.loads(line), b"").decode(protocol.Greeting)
    except ValueError as error:
        raise wire.BadFrame(str(error)) from error


def _read_outcome(
    agent: ssh.RemoteCommand, request: Request[Reply], notify: Notify
) -> Reply | protocol.Failure:
    while True:
        frame = wire.read(agent.read_exactly)
        if frame is None:
            continue
        if frame.kind == protocol.Notice.__name__:
            notify(_printable_lines(frame.decode(protocol.Notice).message))
        elif frame.kind == protocol.Failure.__name__:
            return frame.decode(protocol.Failure)
        else:
            return frame.decode(request.reply_class())


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.splitlines()))


# Connections belong to the process, so that a dashboard's or a notebook's clients share them.
_connections: dict[Remote, Connection] = {}


def connect(remote: Remote, features: Collection[Feature] = ()) -> Connection:
    """The process's connection for this host and history. Nothing is sent until it is used.

    The features are installed there before its next call.
    """
    connection = _connections.setdefault(remote, Connection(remote))
    connection.require(features)
    return connection


def own_remote(destination: str, history_token: str) -> Remote:
    """The history on a host for the launches that are made from this one.

    Its name holds the host's too, since several hosts may share one home folder.
    """
    return Remote(destination, f"{history_token}-{re.sub(r'[^A-Za-z0-9.-]', '_', destination)}")


@contextmanager
def naming_errors(destination: str) -> Iterator[None]:
    """Put the host's name before the message of any error in the block."""
    try:
        yield
    except CalibanError as error:
        error_class = next(
            known for known in (Unreachable, UsageError, CalibanError) if isinstance(error, known)
        )
        raise error_class(f"{destination}: {error}") from error


def naming_notices(destination: str, notify: Notify) -> Notify:
    """Put the host's name before each notice."""
    return lambda message: notify(f"{destination}: {message}")


@atexit.register
def _close_all() -> None:
    for connection in _connections.values():
        connection.close()


def in_background(function: Callable[..., _ResultT], *arguments: object) -> "Future[_ResultT]":
    """Unlike an executor's, this thread does not keep the process from exiting after Ctrl-C."""
    future: Future[_ResultT] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    # With the caller's context, long waits in the thread are announced too.
    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def on_each(
    function: Callable[[_T], _ResultT], items: Iterable[_T]
) -> list[_ResultT | CalibanError]:
    """Call the function for all items at once. Each gives its result, or the error it raised."""
    outcomes: list[_ResultT | CalibanError] = []
    for future in [in_background(function, item) for item in items]:
        try:
            outcomes.append(future.result())
        except CalibanError as error:
            outcomes.append(error)
    return outcomes
