"""A file lock for one launch. Only the process that holds it may submit that launch's jobs.

The kernel frees the lock when its holder dies, so a free lease means that the launch has no
supervisor. The launch's environment variables wait in a file beside the lock.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress

from caliban._os import files, locks
from caliban.runtime import processes
from caliban.sync import layout


class SupervisorLease:
    def __init__(self, history_token: str, launch_token: str) -> None:
        self.launch_token = launch_token
        self._lock_path = layout.leases_folder(history_token) / f"{launch_token}.lock"
        self._environment_path = self._lock_path.with_suffix(".env")

    @classmethod
    def with_saved_environments(cls, history_token: str) -> Iterator["SupervisorLease"]:
        for path in layout.leases_folder(history_token).glob("*.env"):
            yield cls(history_token, path.stem)

    def acquire(self) -> int | None:
        """Take the lock, and return its file descriptor. Returns None if a supervisor holds it."""
        self._lock_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return locks.acquire(self._lock_path)

    def is_held(self) -> bool:
        return locks.is_held(self._lock_path)

    def keep_free(self) -> AbstractContextManager[bool]:
        """Yields whether the lease is free. If it is, nobody can take it until the block ends."""
        return locks.keep_free(self._lock_path)

    def note_own_pid(self) -> None:
        """The supervisor inherits the lock, so the kernel does not know it as the holder."""
        with suppress(OSError), open(self._lock_path, "r+") as file:
            file.write(f"{os.getpid():<10}")

    def suspended_holder(self) -> int | None:
        """The pid of the supervisor, if it is suspended. Ask only while the lease is held."""
        try:
            pid = int(self._lock_path.read_text())
        except (OSError, ValueError):  # It has not started yet, or is of an earlier release.
            return None
        return pid if processes.is_suspended(pid) else None

    def exists(self) -> bool:
        return self._lock_path.exists()

    def save_environment(self, environ: Mapping[str, str]) -> None:
        """It may hold secrets, so it goes in an owner-only file and never in the history."""
        files.write_atomically(self._environment_path, json.dumps(dict(environ)).encode())

    def saved_environment(self) -> dict[str, str] | None:
        try:
            return dict(json.loads(self._environment_path.read_bytes()))
        except (FileNotFoundError, ValueError):  # A power cut can leave the file empty.
            return None

    def remove(self) -> None:
        """Delete both files, once the launch has no more jobs to start."""
        self._environment_path.unlink(missing_ok=True)
        self._lock_path.unlink(missing_ok=True)
