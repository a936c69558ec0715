"""Finds and signals a job's processes, and never anybody else's.

psutil is imported only when there is a process to look for, which most jobs never need.
"""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from psutil import Process

# Tells a shim to look for a stop request now. Programs ignore this signal by default.
WAKE_SHIM = signal.SIGURG
_JOB_NAME_VARIABLE = "CALIBAN_JOB_NAME"
# From <linux/prctl.h>.
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class ProcessIdentity(NamedTuple):
    """A pid, with what tells its process from a later one that is given the same pid."""

    pid: int
    start_time: str | None  # None if the process had ended already.


def identify(pid: int) -> ProcessIdentity:
    status = _status(pid)  # A child that has ended already is still known by its start.
    return ProcessIdentity(pid, status.start_time if status else _start_time(pid))


def is_alive(identity: ProcessIdentity | None) -> bool:
    if identity is None or identity.start_time is None:
        return False
    return _start_time(identity.pid) == identity.start_time


def _start_time(pid: int) -> str | None:
    """When the process started, in a form that is only good for comparing. None if it has ended."""
    if _boot_id() is None:
        return _start_time_without_proc(pid)
    status = _status(pid)
    return None if status is None or status.is_zombie else status.start_time


class _Status(NamedTuple):
    is_zombie: bool  # It has ended, and its parent has yet to collect its exit code.
    is_suspended: bool
    parent: int
    start_time: str


def _status(pid: int) -> _Status | None:
    """None if there is no such process, or no /proc."""
    if _boot_id() is None:
        return None
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The fields that follow the program's name, which is in brackets and may hold spaces.
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # Clock ticks since boot, unlike a time of day, stay the same when the clock is set.
    start_time = f"{_boot_id()}:{fields[19].decode()}"
    return _Status(fields[0] == b"Z", fields[0] == b"T", int(fields[1]), start_time)


def is_suspended(pid: int) -> bool:
    """Only Linux tells."""
    status = _status(pid)
    return status is not None and status.is_suspended


def parent_of_zombie(identity: ProcessIdentity) -> int | None:
    """The pid that can collect this process's exit code, if it has ended and none has yet."""
    status = _status(identity.pid)
    is_the_same = status is not None and status.start_time == identity.start_time
    return status.parent if status and is_the_same and status.is_zombie else None


def _start_time_without_proc(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # On macOS, `create_time()` is shifted by however far the clock has moved since psutil was
        # imported, so two processes can disagree on it. psutil's own identity of a process holds
        # the kernel's unshifted time, and it has no public accessor.
        _, start_time = process._ident  # type: ignore[attr-defined]
        return str(start_time)
    except psutil.Error:
        return None


@cache
def _boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def become_subreaper() -> bool:
    """Become the parent of every descendant that loses its own. Returns False except on Linux."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends. Does nothing except on Linux."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> bool:
    if sys.platform == "linux":
        with suppress(ImportError):  # Python can be built without ctypes.
            import ctypes

            return bool(ctypes.CDLL(None).prctl(option, value, 0, 0, 0) == 0)
    return False


def descendants() -> list["Process"]:
    import psutil

    return psutil.Process().children(recursive=True)


def find_job(name: str, first: ProcessIdentity | None, log: Path | None) -> list["Process"]:
    """Search the machine for a job's processes, for when no subreaper has them as descendants.

    They are its `first` process, any that have the job's name in their environment, any whose
    output is `log`, and the descendants of all those.
    """
    import psutil

    found = set()
    first_pid = first.pid if first and is_alive(first) else None
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # It has just ended, or is another user's.
            process = psutil.Process(pid)
            if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if pid == first_pid or job_name(process) == name or (log and _prints_to(process, log)):
                found.update([process, *process.children(recursive=True)])
    return list(found)


def job_name(process: "Process") -> str | None:
    """The name of the job that a process belongs to, going by its environment."""
    return process.environ().get(_JOB_NAME_VARIABLE)


def has_job_name(pid: int, name: str) -> bool:
    import psutil

    try:
        return job_name(psutil.Process(pid)) == name
    except psutil.Error:  # It has just ended, or is another user's.
        return False


def _prints_to(process: "Process", log: Path) -> bool:
    path = os.path.realpath(log)
    # A program that only reads the log, such as `tail -f`, has it open on another descriptor.
    return any(file.path == path and file.fd in (1, 2) for file in process.open_files())


def terminate(processes: Sequence["Process"]) -> None:
    _send(processes, signal.SIGTERM)
    _send(processes, signal.SIGCONT)  # A suspended process could not act on SIGTERM.


def kill(processes: Sequence["Process"]) -> None:
    _send(processes, signal.SIGKILL)


def _send(processes: Iterable["Process"], number: int) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):  # psutil checks that the pid has not been reused.
            process.send_signal(number)
