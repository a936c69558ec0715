"""File locks. The kernel releases a lock when its holder dies, so a held lock proves it is alive.

The *holder* of a lock takes it exclusively. A process that only checks for a holder takes it
shared, so two such checks never mistake each other for one.

A lock is a file descriptor. Close it to release the lock, or send it to another process to hand the
lock over.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from caliban._os import waiting


def open_lock(path: Path) -> int:
    """Open a lock's file, creating it if it is missing. This does not take the lock."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Take the lock without waiting. Returns whether that succeeded."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def acquire(path: Path) -> int | None:
    """Become the holder, and return the descriptor. Returns None if there is a holder already.

    If other processes are only checking the lock, this waits for them to finish.
    """
    descriptor = open_lock(path)
    while not try_lock(descriptor):
        if not try_lock(descriptor, fcntl.LOCK_SH):
            os.close(descriptor)
            return None
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        time.sleep(0.002)
    return descriptor


@contextmanager
def keep_free(path: Path) -> Iterator[bool]:
    """Yield whether the lock has no holder.

    If its file exists and it has none, nobody can become the holder until the block ends.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        descriptor = None
    try:
        yield descriptor is None or try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_held(path: Path) -> bool:
    with keep_free(path) as free:
        return not free


@contextmanager
def holding(path: Path, *, shared: bool = False, waits_for: str = "") -> Iterator[None]:
    """Wait for the lock, and hold it until the block ends.

    A long wait is reported as "Still waiting for", then `waits_for`, and then the holder's name.
    """
    waits_for = waits_for or f"{path}, held by"
    descriptor = open_lock(path)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not try_lock(descriptor, mode):
            with waiting.announced(lambda: f"waiting for {waits_for} {describe_holder(path)}"):
                fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def describe_holder(path: Path) -> str:
    from caliban._os import lock_holders

    return str(lock_holders.find(path) or "another process")


def is_holder_suspended(path: Path) -> bool:
    if not is_held(path):
        return False
    from caliban._os import lock_holders

    holder = lock_holders.find(path)
    return holder is not None and holder.is_suspended
