"""Copies the logs that this machine has only by way of the artifact store.

Those are a colleague's, or the user's own from another machine. `Launch.is_only_in_store` says
which jobs that goes for.
"""

import os
import time
from pathlib import Path

from caliban._os import files, locks
from caliban.artifacts.logs import StoredLog
from caliban.errors import CalibanError
from caliban.platform import artifact_storage
from caliban.runtime.paths import JobPaths
from caliban.store.records import JobRecord
from caliban.sync.launches import Launch

_SECONDS_BETWEEN_LOOKS = 1.0  # At the log of a job that is running.
_WHOLE = b"whole"
_MAX_CURSOR = 100  # In bytes.


class LogIncomplete(CalibanError):
    """The job has ended, and the store has only the start of its log."""


def refresh(launch: Launch, job: JobRecord, copy: Path, replica: str | None) -> None:
    """Bring the copy up to date. Raises CalibanError.

    The file beside it holds the name of the last piece that was copied, or says that it is whole.
    """
    cursor_file = JobPaths.cursor_of(copy)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with locks.holding(copy), open(copy, "ab") as file:
        cursor = files.read_end(cursor_file, _MAX_CURSOR)
        if cursor == _WHOLE or (not job.status.is_terminal() and _is_recent(cursor_file)):
            return
        log = StoredLog(launch.bucket, artifact_storage.log_key(launch.ref(job), replica))
        # If that piece is gone, the log has been replaced by a more complete one.
        offset = next((piece.stop for piece in log.pieces if piece.name.encode() == cursor), 0)
        offset = min(offset, file.tell())  # A write that was repeated may have made it longer.
        file.truncate(offset)
        for piece, data in log.read(offset):
            file.write(data)
            cursor = piece.name.encode()
        file.flush()
        is_whole = log.is_whole and job.status.is_terminal()
        files.write_atomically(cursor_file, _WHOLE if is_whole else cursor)
    if job.status.is_terminal() and not is_whole:
        raise LogIncomplete(
            f"Job {job.id} has not all been uploaded to {launch.bucket.url}. The next caliban "
            f"status by {job.user} on {launch.host} does that."
        )


def is_whole(copy: Path) -> bool:
    return files.read_end(JobPaths.cursor_of(copy), _MAX_CURSOR) == _WHOLE


def _is_recent(path: Path) -> bool:
    return os.path.exists(path) and time.time() - path.stat().st_mtime < _SECONDS_BETWEEN_LOOKS
