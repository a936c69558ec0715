"""Keeps uploads to the artifact store going, and tells what has not arrived."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from caliban.client.session import Session
from caliban.store import queries
from caliban.store import uploads as upload_records
from caliban.store.records import Selection
from caliban.sync import uploads
from caliban.sync.uploads import Backlog
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_QUIET_SECONDS = 2.0
_POLL_INTERVAL = 0.05


class Uploads:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._launches = session.launches

    def notices(self) -> list[str]:
        """For each store, what this home has yet to upload there, and why."""
        by_store: dict[str, list[Backlog]] = defaultdict(list)
        for backlog in uploads.backlogs(self._launches):
            if not backlog.is_empty or backlog.problem:
                by_store[str(backlog.launch.config.artifacts.store)].append(backlog)
        return [_describe(store, backlogs) for store, backlogs in by_store.items()]

    def losses(self, jobs: Selection) -> list[str]:
        """What can never be uploaded of these jobs."""
        with self._session.history.read() as connection:
            by_job = upload_records.losses(connection, jobs)
        by_loss = defaultdict(list)
        for job_id, loss in sorted(by_job.items()):
            by_loss[loss].append(job_id)
        return [f"For {phrases.job_ids(ids)}, {printable(loss)}" for loss, ids in by_loss.items()]

    def finish(self, jobs: Selection, should_leave: Callable[[], bool] = lambda: False) -> None:
        """Wait until the launches that have ended have been uploaded, or have failed to be."""
        backlogs = uploads.backlogs(self._launches)
        if backlogs:
            self._wait_for(backlogs, jobs, should_leave)
        # The uploader may have finished before this looked, and have recorded a loss.
        for notice in (*self.notices(), *self.losses(jobs)):
            self._session.notify(notice)

    def _wait_for(
        self, backlogs: Sequence[Backlog], jobs: Selection, should_leave: Callable[[], bool]
    ) -> None:
        with self._session.history.read() as connection:
            selected = {record.id for record in queries.launches_of(connection, jobs)}
            launches = [
                each.launch
                for each in backlogs
                if each.launch.id in selected and uploads.is_over(connection, each.launch)
            ]
        uploads.start(self._session.history, launches)
        speak_at: float | None = time.monotonic() + _QUIET_SECONDS
        while any(map(uploads.is_running, launches)) and not should_leave():
            if speak_at and time.monotonic() > speak_at:
                self._session.notify("Uploading to the artifact store. That goes on after Ctrl-C.")
                speak_at = None
            time.sleep(_POLL_INTERVAL)


def check_store(url: str) -> str:
    """For `doctor`. Raises CalibanError unless an object can be written, read and removed."""
    from caliban.artifacts.bucket import Bucket, StoreError

    bucket, key = Bucket(url), f"checks/{os.urandom(8).hex()}"
    bucket.put(f"{key}/probe", b"probe")
    try:
        data = bytes(bucket.get(f"{key}/probe") or b"")
        if data != b"probe" or bucket.sizes(key) != {"probe": len(data)}:
            raise StoreError(f"{url} does not give back what was written to it.")
    finally:
        bucket.delete([f"{key}/probe"])
    return f"{url} can be written, listed and read"


def _describe(store: str, backlogs: Sequence[Backlog]) -> str:
    jobs = sorted(job_id for each in backlogs for job_id in each.jobs)
    groups = sorted({printable(each.launch.xgroup) for each in backlogs if each.lacks_code})
    parts = [f"the code of {phrases.listed(groups)}"] if groups else []
    if jobs:
        parts.append(f"the files of {phrases.job_ids(jobs)}")
    text = f"Not yet uploaded to {store}: {', and '.join(parts) or 'the logs of running jobs'}."
    problem = next((each.problem for each in backlogs if each.problem), None)
    if problem is None:
        return text
    return f"{text} The last try failed. {printable(problem)} Each later command tries again."
