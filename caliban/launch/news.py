"""Turns what a platform says into changes for the history."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from caliban.launch.launches import Launch
from caliban.platform.api import Busy, Observation, Outcome, Rejected
from caliban.states import JobStatus, Reason
from caliban.store.records import LiveJob
from caliban.store.transitions import Change

# "Still the same" is stored no more often than this, so that looking rarely has to write.
_CHECKED_EVERY = timedelta(seconds=60)
_GONE = "Its platform no longer has it, so how it ended is unknown. resubmit runs it again."


def gather(launch: Launch, jobs: Sequence[LiveJob]) -> list[Change]:
    """Ask about the jobs, and pass on stop requests. Raises CalibanError if nobody answers.

    The caller must hold the launch's seat, or keep it vacant, to include SUBMITTING jobs.
    """
    if not jobs:
        return []
    refs = [launch.ref(job) for job in jobs]
    seen = list(zip(jobs, refs, launch.backend.poll(refs), strict=True))
    to_stop = [
        ref
        for job, ref, observation in seen
        if job.stop_grace is not None and observation and not observation.status.is_terminal()
    ]
    if to_stop:
        launch.backend.stop(to_stop)
    now = datetime.now()
    changes = (
        _observed(job, observation, now) if observation else _absent(job, now)
        for job, _, observation in seen
    )
    return list(filter(None, changes))


def of_submission(job: LiveJob, outcome: Outcome) -> Change:
    if isinstance(outcome, Busy):
        return Change(job, JobStatus.QUEUED, _why(outcome.reason, str(outcome)), absent=True)
    if isinstance(outcome, Rejected):
        return Change(job, JobStatus.FAILED, _why(Reason.REJECTED, str(outcome)), absent=True)
    return Change(job, outcome.status, _values(job, outcome, datetime.now()))


def _observed(job: LiveJob, seen: Observation, now: datetime) -> Change | None:
    same = (
        (job.status, job.reason, job.message) == (seen.status, seen.reason, seen.message)
        and job.restarts >= seen.restarts
        and job.details == {**job.details, **seen.details}
    )
    if same and job.checked and abs(now - job.checked) < _CHECKED_EVERY:
        return None
    return Change(job, seen.status, _values(job, seen, now))


def _absent(job: LiveJob, now: datetime) -> Change | None:
    if job.launch_id is None:  # We never submitted it, so its absence proves nothing.
        return None if job.stop_grace is None else Change(job, job.status, {}, absent=True)
    if job.status is JobStatus.SUBMITTING:
        return Change(job, JobStatus.QUEUED, {}, absent=True)
    return Change(job, JobStatus.LOST, {**_why(Reason.LOST, _GONE), "checked": now}, absent=True)


def _values(job: LiveJob, seen: Observation, now: datetime) -> dict[str, Any]:
    known = {
        "exit_code": seen.exit_code,
        "url": seen.url,
        "started": seen.started and datetime.fromtimestamp(seen.started),
        "ended": seen.ended and datetime.fromtimestamp(seen.ended),
        "restarts": seen.restarts if seen.restarts > job.restarts else None,
        "details": {**job.details, **seen.details} if seen.details else None,
    }
    values = {name: value for name, value in known.items() if value is not None}
    return {**values, **_why(seen.reason, seen.message), "checked": now}


def _why(reason: str | None, message: str | None) -> dict[str, Any]:
    # A message may quote a file name that is not valid text.
    text = message and message.encode(errors="backslashreplace").decode()
    return {"reason": reason and str(reason), "message": text}
