"""Tells the user what a command is waiting for, once that has taken two seconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_REPORTS = 5.0
# Waits happen far below the code that talks to the user, so this is not passed down as an argument.
_notify: ContextVar[Callable[[str], None] | None] = ContextVar("notify", default=None)


@contextmanager
def reported_to(notify: Callable[[str], None]) -> Iterator[None]:
    """Report this thread's long waits until the block ends. Each message is given only once."""
    said = set()

    def say_once(message: str) -> None:
        if message not in said:
            said.add(message)
            notify(message)

    token = _notify.set(say_once)
    try:
        yield
    finally:
        _notify.reset(token)


@contextmanager
def announced(activity: str | Callable[[], str]) -> Iterator[None]:
    """`activity` completes a sentence that begins with "Still", as in "waiting for Slurm".

    It also serves as a decorator.
    """
    notify = _notify.get()
    if notify is None:
        yield
        return
    import threading

    def say() -> None:
        notify(f"Still {activity if isinstance(activity, str) else activity()}.")

    timer = threading.Timer(_QUIET_SECONDS, say)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Progress:
    """How far a piece of work is. Whoever does the work sets these, in any unit."""

    done = 0
    total = 0


@contextmanager
def with_progress(activity: str) -> Iterator[Progress]:
    """As `announced`, but it also says what share is done, and repeats that every few seconds."""
    progress = Progress()
    notify = _notify.get()
    if notify is None:
        yield progress
        return
    import threading

    has_ended = threading.Event()

    def report() -> None:
        pause = _QUIET_SECONDS
        while not has_ended.wait(pause):
            done, total = progress.done, progress.total
            share = f": {100 * done // total}% done" if done and total else ""
            notify(f"Still {activity}{share}.")
            pause = _SECONDS_BETWEEN_REPORTS

    threading.Thread(target=report, daemon=True).start()
    try:
        yield progress
    finally:
        has_ended.set()
