"""Asks a platform about jobs, and turns its answers into changes for the history.

Some jobs have a result before they are gone from their platform, such as a distributed job whose
lead has failed while its workers run on. The backend marks such an observation `lingers`. Stopping
the job at once could destroy the only evidence of its result, so this takes two steps: the result
is committed as a pending status in the job's details, and a later poll stops the job and then makes
that status final.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from caliban.errors import CalibanError
from caliban.platform.api import Busy, JobRef, Observation, Outcome, Rejected
from caliban.states import JobStatus, Reason
from caliban.store.records import LiveJob
from caliban.store.transitions import Change
from caliban.sync import logs
from caliban.sync.launches import Launch

# When nothing has changed, the time of the check is stored at most this often. Most polls then
# need no write.
_CHECK_TIME_INTERVAL = timedelta(seconds=60)
_PENDING_STATUS = "ending"  # The key in a job's details.
_LOST_MESSAGE = "Its platform no longer has it, so how it ended is unknown. resubmit runs it again."


def poll(launch: Launch, jobs: Sequence[LiveJob]) -> list[Change]:
    """Ask about the jobs, pass on stop requests, and save logs that are about to vanish.

    Raises CalibanError if the platform does not answer. A SUBMITTING job that the platform lacks
    is put back in the queue, so include such jobs only while you hold the launch's lease or keep it
    free.
    """
    if not jobs:
        return []
    refs = [launch.ref(job) for job in jobs]
    observations = launch.backend.poll(refs)
    ended: list[JobRef] = []
    evicted: list[JobRef] = []
    to_stop: list[JobRef] = []
    for job, ref, observation in zip(jobs, refs, observations, strict=True):
        if observation is None:
            continue
        has_ended = observation.status.is_terminal()
        if _PENDING_STATUS in job.details or (job.stop_grace is not None and not has_ended):
            to_stop.append(ref)
        elif has_ended and not observation.lingers:
            ended.append(ref._replace(details={**ref.details, **observation.details}))
        elif observation.reason == Reason.EVICTED:
            evicted.append(ref)
    with suppress(CalibanError):  # A result counts without its log, which can be fetched later.
        logs.archive(launch, ended, have_ended=True)
        logs.archive(launch, evicted, have_ended=False)
    if to_stop:
        with suppress(CalibanError):  # A broken node must not keep its jobs from being stopped.
            logs.archive(launch, to_stop, have_ended=False)
        launch.backend.stop(to_stop)
    now = datetime.now()
    changes = [
        _change_if_present(job, observation, now) if observation else _change_if_absent(job, now)
        for job, observation in zip(jobs, observations, strict=True)
    ]
    return [change for change in changes if change]


def has_pending_status(change: Change) -> bool:
    """Whether the change commits a job's result, so that the next poll will stop the job."""
    return not change.status.is_terminal() and _PENDING_STATUS in change.values.get("details", ())


def change_after_submit(job: LiveJob, outcome: Outcome) -> Change:
    if isinstance(outcome, Busy):
        return Change(job, JobStatus.QUEUED, _cause(outcome.reason, str(outcome)), absent=True)
    if isinstance(outcome, Rejected):
        return Change(job, JobStatus.FAILED, _cause(Reason.REJECTED, str(outcome)), absent=True)
    return Change(job, outcome.status, _columns(job, outcome, datetime.now()))


def change_after_staging(job: LiveJob, problem: Busy | Rejected) -> Change:
    """For a job that could not be given its files, and so was never submitted."""
    if isinstance(problem, Busy):
        return change_after_submit(job, problem)
    return Change(job, JobStatus.FAILED, _cause(Reason.COULD_NOT_START, str(problem)), absent=True)


def _change_if_present(job: LiveJob, observation: Observation, now: datetime) -> Change | None:
    if _PENDING_STATUS in job.details:
        has_stopped = observation.status is JobStatus.STOPPED
        is_over = has_stopped or (observation.status.is_terminal() and not observation.lingers)
        return _change_if_absent(job, now) if is_over else None
    if observation.lingers:
        details = {**observation.details, _PENDING_STATUS: str(observation.status)}
        observation = observation._replace(status=job.status, details=details)
    elif job.status is JobStatus.RUNNING and observation.status is JobStatus.SUBMITTED:
        # The job is waiting to be restarted, and a job's state never moves backwards.
        observation = observation._replace(status=job.status)
    is_unchanged = (
        job.status == observation.status
        and job.reason == observation.reason
        and job.message == observation.message
        and job.restarts >= observation.restarts
        and job.details == {**job.details, **observation.details}
    )
    if is_unchanged and job.checked and abs(now - job.checked) < _CHECK_TIME_INTERVAL:
        return None
    usage = observation.usage._asdict() if observation.usage else None
    return Change(job, observation.status, _columns(job, observation, now), usage=usage)


def _change_if_absent(job: LiveJob, now: datetime) -> Change | None:
    if _PENDING_STATUS in job.details:
        details = dict(job.details)
        status = JobStatus(details.pop(_PENDING_STATUS))
        return Change(job, status, {"details": details, "checked": now})
    if job.launch_id is None and job.origin is None:
        # The job is only a record made through `caliban.history`, so its absence proves nothing.
        return None if job.stop_grace is None else Change(job, job.status, {}, absent=True)
    if job.status is JobStatus.SUBMITTING:
        return Change(job, JobStatus.QUEUED, {}, absent=True)
    columns = {**_cause(Reason.LOST, _LOST_MESSAGE), "checked": now}
    return Change(job, JobStatus.LOST, columns, absent=True)


def _columns(job: LiveJob, observation: Observation, now: datetime) -> dict[str, Any]:
    """The columns to update. What the observation does not say is left as it is."""
    columns = {**_cause(observation.reason, observation.message), "checked": now}
    if observation.exit_code is not None:
        columns["exit_code"] = observation.exit_code
    if observation.url is not None:
        columns["url"] = observation.url
    # A restarted job keeps the time of its first start.
    was_restarted = observation.restarts > 0 and job.status is JobStatus.RUNNING
    if observation.started and not was_restarted:
        columns["started"] = datetime.fromtimestamp(observation.started)
    if observation.ended:
        columns["ended"] = datetime.fromtimestamp(observation.ended)
    if observation.restarts > job.restarts:
        columns["restarts"] = observation.restarts
    if observation.details:
        columns["details"] = {**job.details, **observation.details}
    return columns


def _cause(reason: str | None, message: str | None) -> dict[str, Any]:
    if message:  # It may quote a file name that is not valid text, which a database would refuse.
        message = message.encode(errors="backslashreplace").decode().replace("\0", "")
    return {"reason": str(reason) if reason else None, "message": message}
