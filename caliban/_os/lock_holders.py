"""Finds the process that holds a file lock. Only Linux tells, and only of its own processes."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAX_COMMAND_LENGTH = 60


class Holder(NamedTuple):
    pid: int
    command: str
    is_suspended: bool

    def __str__(self) -> str:
        text = f"process {self.pid} ({self.command})"
        if self.is_suspended:
            return f"{text}, which is suspended. Let it go on with fg, or kill -CONT {self.pid}"
        return text


def find(path: Path) -> Holder | None:
    """It is never this process. Of several that share the lock, a suspended one comes first."""
    import psutil

    holders = []
    for pid in set(_pids_with_lock_on(path)) - {os.getpid()}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            # Files on two disks can have the same inode number.
            if os.path.realpath(path) in {file.path for file in process.open_files()}:
                is_suspended = process.status() == psutil.STATUS_STOPPED
                holders.append(Holder(pid, _short_command(process.cmdline()), is_suspended))
    return max(holders, key=lambda holder: holder.is_suspended, default=None)


def _pids_with_lock_on(path: Path) -> list[int]:
    try:
        inode, lines = str(path.stat().st_ino), Path("/proc/locks").read_text().splitlines()
    except OSError:
        return []
    # A holder's line is like "1: FLOCK ADVISORY WRITE 4242 08:01:131 0 EOF". A waiter's has "->".
    rows = [line.split() for line in lines if "->" not in line]
    return [int(row[4]) for row in rows if row[5].endswith(f":{inode}") and int(row[4]) > 0]


def _short_command(words: list[str]) -> str:
    """A command's name is enough. Its arguments may hold secrets, such as that of `--notify`."""
    names = [os.path.basename(word) for word in words]
    if "caliban" in names:
        return shlex.join(names[names.index("caliban") :][:2])[:_MAX_COMMAND_LENGTH]
    if any("caliban.launch.supervisor" in word for word in words):
        return "a supervisor"
    return names[0][:_MAX_COMMAND_LENGTH] if names else "unknown"
