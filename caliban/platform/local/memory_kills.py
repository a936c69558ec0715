"""Counts the processes that the kernel has killed for memory. Only Linux says.

It does not say which they were. So the narrowest count is used, or on a shared machine anybody's
runaway program could be taken for the cause of a job's death.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

_MACHINES_COUNTER = Path("/proc/vmstat")


def on_this_machine() -> int:
    return _read(_MACHINES_COUNTER)


def in_our_cgroup() -> int:
    return _read(_our_counter())


def counter_for(memberships: str, mount: Path) -> Path:
    """`memberships` is a process's /proc/PID/cgroup."""
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):  # Version 1.
            top, name = mount / "memory", "memory.oom_control"
        elif not controllers:
            top, name = mount, "memory.events"
        else:
            continue
        # A cgroup that does not keep account of memory is counted in one above it.
        own = Path(path.lstrip("/"))
        for cgroup in (own, *own.parents):
            if (counter := top / cgroup / name).exists():
                return counter
    return _MACHINES_COUNTER


@cache
def _our_counter() -> Path:
    with suppress(OSError, ValueError):
        return counter_for(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return _MACHINES_COUNTER


def _read(counter: Path) -> int:
    try:
        return int(counter.read_bytes().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
    except OSError:
        return 0
