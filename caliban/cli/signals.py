"""Catches the signals that mean something while jobs are being followed."""

import signal
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Signals:
    """From its making until the program exits, signals queue here instead of acting."""

    def __init__(self) -> None:
        self.received: deque[int] = deque()
        self._released = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup a hang-up is meant to go unnoticed.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._released:
            raise KeyboardInterrupt
        self.received.append(number)

    @contextmanager
    def released(self) -> Iterator[None]:
        """A signal ends this block, which may be waiting for input."""
        self._released = True
        try:
            yield
        except KeyboardInterrupt:
            return
        finally:
            self._released = False

    def raise_if_interrupted(self) -> None:
        if signal.SIGINT in self.received:
            raise KeyboardInterrupt
