"""Keeps each job's log in a file on this machine.

Local and Slurm jobs write that file themselves. For other platforms it is an archive, which is
extended from the platform whenever someone needs it. A cursor file beside the archive records how
far it has got. The log of a job that is only in the artifact store is a copy; see `log_copies`.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caliban._os import files, locks
from caliban.errors import CalibanError, UsageError, suggest
from caliban.platform.api import JobRef
from caliban.runtime.paths import JobPaths
from caliban.store.records import JobRecord
from caliban.sync.launches import Launch

_THREADS = 4


class _Cursor(NamedTuple):
    """How far an archive has got. It is stored as a JSON list."""

    position: str | None = None  # The backend's own cursor.
    size: int = 0  # The size of the archive at that position.
    is_complete: bool = False

    @classmethod
    def read(cls, cursor_file: Path) -> "_Cursor":
        stored = files.read_end(cursor_file, 2**20)
        return cls(*json.loads(stored)) if stored else cls()


def path(launch: Launch, job: JobRecord | JobRef, replica: str | None = None) -> Path:
    """The log file of a job, or of one of its replicas. It may not exist yet."""
    if isinstance(job, JobRef):
        paths = JobPaths(job.folder)
    elif launch.is_only_in_store(job):
        paths = launch.copy_paths(job)
    else:
        paths = launch.job_paths(job.number)
    if replica is None:
        return paths.log
    replicas = launch.backend.replicas()
    if replica not in replicas:
        known = f"It has {', '.join(replicas)}." if replicas else "It is not distributed."
        raise UsageError(
            f"Job {job.id} has no replica {replica!r}. {known}{suggest(replica, replicas)}"
        )
    return paths.replica_log(replica, lead=replicas[0])


def refresh(launch: Launch, job: JobRecord, replica: str | None = None) -> None:
    """Bring the log file up to date. Raises CalibanError if that cannot be done."""
    if launch.is_only_in_store(job):
        from caliban.sync import log_copies

        is_lead = replica is None or replica == launch.backend.replicas()[0]
        log_copies.refresh(launch, job, path(launch, job, replica), None if is_lead else replica)
    elif launch.has_files_here or job.claimed is None:
        launch.require_folder(job)
    else:
        _extend_archive(launch, launch.ref(job), replica, job.status.is_terminal())


def archive(launch: Launch, jobs: Sequence[JobRef], have_ended: bool) -> None:
    """Save the logs of every replica, if the platform would not keep them. Raises CalibanError."""
    if not jobs or not launch.backend.has_fleeting_logs:
        return
    from concurrent.futures import ThreadPoolExecutor

    def extend(log: tuple[JobRef, str | None]) -> None:
        job, replica = log
        _extend_archive(launch, job, replica, have_ended)

    replicas = [None, *launch.backend.replicas()[1:]]
    first, *others = [(job, replica) for job in jobs for replica in replicas]
    extend(first)  # It goes alone, so that an outage costs one timeout rather than many.
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(extend, others))


def is_whole(launch: Launch, job: JobRecord) -> bool:
    """Whether the archive of the job's main log has all that the job will ever print."""
    if launch.is_only_in_store(job):
        from caliban.sync import log_copies

        return log_copies.is_whole(path(launch, job))
    return _Cursor.read(JobPaths.cursor_of(path(launch, job))).is_complete


def _extend_archive(launch: Launch, job: JobRef, replica: str | None, has_ended: bool) -> None:
    try:
        _copy_new_output(launch, job, replica, has_ended)
    except OSError as error:  # A full disk must not get in the way of a stop, or of a result.
        raise CalibanError(f"Cannot save the log of job {job.id}: {error}") from error


def _copy_new_output(launch: Launch, job: JobRef, replica: str | None, has_ended: bool) -> None:
    log = path(launch, job, replica)
    cursor_file = JobPaths.cursor_of(log)
    log.parent.mkdir(parents=True, exist_ok=True)
    with locks.holding(log), open(log, "ab") as file:
        cursor = _Cursor.read(cursor_file)
        file.truncate(cursor.size)  # Anything past the cursor is from a copy that was cut short.
        while not cursor.is_complete:
            data, position = launch.backend.read_log(job, cursor.position, replica)
            file.write(data)
            file.flush()
            is_complete = not data and has_ended and launch.backend.log_is_whole(job, position)
            cursor = _Cursor(position, cursor.size + len(data), is_complete)
            files.write_atomically(cursor_file, json.dumps(cursor).encode())
            if not data:
                return
