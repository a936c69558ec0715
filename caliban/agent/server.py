"""Answers a laptop's requests on standard input and output, until the connection ends."""

import os
import select
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from caliban._os import interpreter
from caliban.agent import logout
from caliban.errors import CalibanError, UsageError
from caliban.hosts import wire

_HEARTBEAT_SECONDS = 1.0
# A laptop that is closed may never end its connection. One that is not simply connects again.
_IDLE_SECONDS = 600


class _Channel:
    """The process's standard input and output, which nothing else can then read or write to."""

    def __init__(self) -> None:
        self._input = os.dup(0)
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self.is_busy = False  # While it is set, heartbeats are sent.
        threading.Thread(target=self._beat, daemon=True).start()

    def receive(self) -> wire.Frame:
        """Raises EOFError once the laptop has gone."""
        self.is_busy = False
        while True:
            frame = wire.read(self._read_exactly)
            if frame:
                return frame

    def send(self, message: object) -> None:
        """If the laptop has gone, the work goes on, and the next `receive` finds out."""
        self._write(wire.encode(message))

    def _read_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            is_readable, _, _ = select.select([self._input], [], [], _IDLE_SECONDS)
            piece = os.read(self._input, size - len(data)) if is_readable else b""
            if not piece:
                raise EOFError
            data += piece
            self.is_busy = True  # A large request may take long to arrive.
        return bytes(data)

    def _write(self, data: bytes) -> None:
        with self._lock, suppress(OSError):
            self._output.write(data)
            self._output.flush()

    def _beat(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            if self.is_busy:
                self._write(wire.HEARTBEAT)


def main() -> None:
    """The first argument is the name of the laptop's history."""
    logout.leave_session_if_allowed()
    interpreter.tune()
    channel = _Channel()
    channel.is_busy = wire.FIRST_START in sys.argv
    # These load the history's libraries, which takes a while the first time.
    from caliban.agent import routes
    from caliban.agent.session import Session
    from caliban.hosts import protocol

    session = Session(sys.argv[1], notify=lambda text: channel.send(protocol.Notice(text)))
    handlers = {kind.__name__: (kind, handler) for kind, handler in routes.of(session).items()}
    with suppress(EOFError):
        while True:
            frame = channel.receive()
            request_class, handler = handlers[frame.kind]
            channel.is_busy = request_class.may_take_long
            channel.send(_answer(handler, frame.decode(request_class)))
    session.close()


def _answer(handler: Callable[[Any], object], request: object) -> object:
    from caliban.hosts.protocol import Failure

    try:
        return handler(request)
    except CalibanError as error:
        return Failure(str(error), is_usage_error=isinstance(error, UsageError))
    except OSError as error:
        return Failure(f"{error}. Put that right there, and try again.", is_usage_error=False)
    except Exception:  # The laptop's user could not see it otherwise.
        return Failure(f"Caliban failed there.\n{traceback.format_exc()}", is_usage_error=False)
