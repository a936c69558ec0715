"""Finds and signals a job's processes, and never anybody else's.

psutil is imported only when there is someone to look for, which most jobs never need.
"""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psutil import Process

MARKER = "CALIBAN_JOB_NAME"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def identify(pid: int) -> list[Any]:
    """The pid, with what tells this process from a later one that gets the same pid."""
    return [pid, _birth(pid)]


def is_alive(identity: Sequence[Any] | None) -> bool:
    return bool(identity and identity[1] and _birth(identity[0]) == identity[1])


def _birth(pid: int) -> str | None:
    if _boot_id() is None:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
        return None
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # Clock ticks since boot. Unlike a time of day, they hold when the clock is set.
    return None if fields[0] == b"Z" else f"{_boot_id()}:{fields[19].decode()}"


@cache
def _boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def adopt_orphans() -> bool:
    """Become the parent of every descendant that loses its own. Only Linux can."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> bool:
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            return bool(ctypes.CDLL(None).prctl(option, value, 0, 0, 0) == 0)
    return False


def descendants() -> list["Process"]:
    import psutil

    return psutil.Process().children(recursive=True)


def survivors(name: str, first: Sequence[Any] | None, log: Path | None) -> list["Process"]:
    """A job's processes, when there is no parent that has adopted them all.

    They are the first one, any with the job's name in their environment, any that write to `log`,
    and the descendants of those.
    """
    import psutil

    found = set()
    first_pid = first[0] if first and is_alive(first) else None
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if pid == first_pid or job_name(process) == name or (log and _writes(process, log)):
                found |= {process, *process.children(recursive=True)}
    return list(found)


def job_name(process: "Process") -> str | None:
    return process.environ().get(MARKER)


def _writes(process: "Process", log: Path) -> bool:
    path = os.path.realpath(log)
    # Someone who merely reads the log, with `tail -f` say, has it open on another descriptor.
    return any(file.path == path and file.fd in (1, 2) for file in process.open_files())


def send(processes: Iterable["Process"], number: int) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):  # psutil checks that the pid has not been reused.
            process.send_signal(number)
