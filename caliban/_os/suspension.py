"""Keeps Ctrl-Z from suspending a process while every other one would have to wait for it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred() -> Iterator[None]:
    """A Ctrl-Z during the block takes effect at its end. A program's own handler is left alone."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return
    received = []
    signal.signal(signal.SIGTSTP, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTSTP)
