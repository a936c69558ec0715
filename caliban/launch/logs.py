"""Every job's log is read from a file here. A remote one is archived into that file first."""

import json
from pathlib import Path

from caliban import files, locks
from caliban.launch.launches import Launch
from caliban.store.records import JobRecord


def path(launch: Launch, job: JobRecord) -> Path:
    return launch.job_folder(job.id) / "log"


def refresh(launch: Launch, job: JobRecord) -> None:
    """Append what the platform has that the file lacks. Raises CalibanError if it cannot ask."""
    if launch.backend.on_this_host or job.claimed is None:
        launch.require_folder(job)
        return
    log, ref = path(launch, job), launch.ref(job)
    bookmark = log.with_name("log.cursor")
    log.parent.mkdir(parents=True, exist_ok=True)
    with locks.holding(log), open(log, "ab") as archive:
        cursor, size, complete = json.loads(files.read_end(bookmark, 2**20) or "[null, 0, false]")
        archive.truncate(size)  # Anything past the bookmark is from a copy that was cut short.
        while not complete:
            data, cursor = launch.backend.read_log(ref, cursor)
            size += archive.write(data)
            archive.flush()
            complete = not data and job.status.is_terminal()
            files.write_atomically(bookmark, json.dumps([cursor, size, complete]).encode())
            if not data:
                return
