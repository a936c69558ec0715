"""Every change to a job's state.

Several processes can observe the same job. So each change is a compare-and-set, which applies only
if the job is still in the state that the caller last read. The loser of a race changes nothing.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, func, insert, literal, select, update

from caliban.config.launch import LaunchConfig
from caliban.states import (
    DEFAULT_GRACE,
    FINAL,
    NEVER_STARTED_MESSAGE,
    STOPPED_MESSAGE,
    UNFINISHED,
    JobStatus,
    Reason,
    may_become,
)
from caliban.store import labels, launch_hosts, queries, reserved_ids
from caliban.store.records import LiveJob, Selection
from caliban.store.tables import events, job_inputs, job_usage, jobs, launches

_COMPARE_AND_SET = update(jobs).where(
    jobs.c.id == bindparam("job"), jobs.c.status == bindparam("was")
)
_ADD_EVENT = insert(events)
_ADD_USAGE = insert(job_usage)
_STOP_AND_RETRIES = select(jobs.c.stop_grace, jobs.c.retries_left, jobs.c.losing).where(
    jobs.c.id == bindparam("job")
)
_OLDEST_QUEUED = (
    queries.LIVE_JOBS.where(jobs.c.launch_id == bindparam("launch"), *queries.MAY_START)
    .order_by(jobs.c.id)
    .limit(bindparam("limit"))
)


class Change(NamedTuple):
    """A change to a job. It applies only if the job is still in the state that `job` shows."""

    job: LiveJob
    status: JobStatus
    values: Mapping[str, Any]  # Other columns to set.
    # Whether the platform does not have the job. If a stop was requested, it counts as stopped.
    absent: bool = False
    usage: Mapping[str, Any] | None = None  # For the table `job_usage`, if the job has ended.


def claim(connection: Connection, launch_id: int, limit: int) -> list[LiveJob]:
    """Make up to `limit` of the oldest queued jobs SUBMITTING, and return them.

    Only the process that holds the launch's lease may call this.
    """
    queued = connection.execute(_OLDEST_QUEUED, {"launch": launch_id, "limit": limit}).all()
    values = {"was": JobStatus.QUEUED, "status": JobStatus.SUBMITTING, "claimed": datetime.now()}
    claimed = []
    for job in map(LiveJob._make, queued):
        if connection.execute(_COMPARE_AND_SET, {"job": job.id, **values}).rowcount:
            claimed.append(job._replace(status=JobStatus.SUBMITTING))
    return claimed


def apply(connection: Connection, changes: Sequence[Change]) -> None:
    """Record changes, skipping any that are out of date or would move a job backwards.

    A failure with retries left gets its next attempt in the same transaction.
    """
    now = datetime.now()
    new_events = []
    new_usage = []
    for requested in changes:
        change, should_retry = _consider_stop_and_retries(connection, requested)
        job, status = change.job, change.status
        if not may_become(job.status, status):
            continue
        values = {**change.values, "job": job.id, "was": job.status, "status": status}
        if status in FINAL:
            values["ended"] = values.get("ended") or now
        elif status is JobStatus.QUEUED:
            values["claimed"] = None
        if connection.execute(_COMPARE_AND_SET, values).rowcount:
            new_events += _events(job, status, values, now)
            if change.usage and status in FINAL:
                new_usage.append({"job_id": job.id, **change.usage})
            if should_retry:
                _queue_retry(connection, job, now)
    if new_events:
        connection.execute(_ADD_EVENT, new_events)
    if new_usage:
        connection.execute(_ADD_USAGE, new_usage)


def _consider_stop_and_retries(connection: Connection, change: Change) -> tuple[Change, bool]:
    """The change as it should be stored, and whether the job should then be retried.

    A stop may have been requested since the caller read the job, so this reads it again.
    """
    if not change.absent and change.status not in (JobStatus.FAILED, JobStatus.STOPPED):
        return change, False
    row = connection.execute(_STOP_AND_RETRIES, {"job": change.job.id}).first()
    if row is None:  # The job has been deleted.
        return change, False
    stop_requested = row.stop_grace is not None
    if change.status is JobStatus.FAILED:
        may_retry = row.retries_left > 0 and not stop_requested and not change.absent
        return change, may_retry and _is_retried_reason(connection, change)

    status, values = change.status, dict(change.values)
    if change.absent and stop_requested:
        status = JobStatus.STOPPED
        values.update(reason=Reason.STOPPED, message=STOPPED_MESSAGE)
    if status is JobStatus.STOPPED and row.losing:
        values.update(reason=Reason.EARLY_STOPPED, message=row.losing)
    return change._replace(status=status, values=values), False


def _is_retried_reason(connection: Connection, change: Change) -> bool:
    options = connection.scalar(select(launches.c.options).filter_by(id=change.job.launch_id))
    reasons = LaunchConfig.parse(options or {}).retry_on
    return not reasons or change.values.get("reason", change.job.reason) in reasons


def _events(
    job: LiveJob, status: JobStatus, values: Mapping[str, Any], now: datetime
) -> list[dict[str, Any]]:
    """The rows for the table `events` that record one change."""
    if status in (job.status, JobStatus.QUEUED):
        return []
    times = {}
    # A quick job can end before anyone sees it running, and gets both events at once.
    if values.get("started") and job.status is not JobStatus.RUNNING:
        times[JobStatus.RUNNING] = values["started"]
    times.setdefault(status, values.get("ended") or now)
    return [{"job_id": job.id, "status": state, "at": at} for state, at in times.items()]


def _queue_retry(connection: Connection, job: LiveJob, now: datetime) -> None:
    inherited = ("job_spec_id", "experiment_id", "xgroup_id", "launch_id", "user", "container")
    failed = connection.execute(select(jobs).where(jobs.c.id == job.id)).mappings().one()
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(superseded=True))
    connection.execute(
        insert(jobs).values(
            **{name: failed[name] for name in inherited},
            **reserved_ids.for_retry(connection, job.launch_id, job.id),
            details={},
            attempt=job.attempt + 1,
            retry_of=job.id,
            retries_left=failed["retries_left"] - 1,
            outputs_of=job.outputs_of or job.id,
            status=JobStatus.QUEUED,
            created=now,
        )
    )
    retry_id = queries.newest_attempt(connection, job.id)
    labels.copy_to_next_attempt(connection, job.id, retry_id)
    inputs = connection.execute(select(job_inputs).filter_by(job_id=job.id)).mappings().first()
    if inputs:
        connection.execute(insert(job_inputs), {**inputs, "job_id": retry_id})


def stop_early(connection: Connection, job_id: int, message: str) -> None:
    """Request a stop on behalf of early stopping. The job will end with this message.

    If the user has already requested to stop the job, it ends as an ordinary stop.
    """
    not_stopping = (jobs.c.id == job_id, jobs.c.stop_grace.is_(None))
    connection.execute(update(jobs).where(*not_stopping).values(losing=message))
    request_stop(connection, Selection(ids=[job_id]), grace=None)


def halt_search(connection: Connection, launch_id: int, message: str) -> None:
    """Record why a search has given up, and stop all of its jobs."""
    connection.execute(update(launches).where(launches.c.id == launch_id).values(halted=message))
    request_stop(connection, Selection(launches=[launch_id]), grace=None)


def stop_refused(connection: Connection, launch_id: int, refusal: str) -> None:
    """Stop a launch's queued jobs, because its platform has refused to take any more.

    Their details get `"refused": true`, which tells them from jobs that a user stopped.
    """
    queue = Selection(launches=[launch_id])
    stop_queued(connection, queue, f"Never submitted. {refusal}", details={"refused": True})


def stop_queued(
    connection: Connection,
    selection: Selection,
    message: str,
    reason: Reason = Reason.STOPPED,
    **columns: Any,
) -> None:
    """Stop the queued jobs, and keep a search from adding more. `columns` are set on the jobs.

    Those of a host are passed over, since only the host knows whether they are still queued.
    """
    searching = (launches.c.planned > 0, *queries.launch_conditions(selection))
    connection.execute(
        update(launches).where(*searching, ~launch_hosts.launch_is_hosted()).values(planned=0)
    )
    now = datetime.now()
    queued = (
        *queries.conditions(selection.having([JobStatus.QUEUED])),
        ~launch_hosts.job_is_hosted(),
    )
    stopped = select(jobs.c.id, literal(JobStatus.STOPPED.value), literal(now, events.c.at.type))
    connection.execute(
        insert(events).from_select(["job_id", "status", "at"], stopped.where(*queued))
    )
    values = {"status": JobStatus.STOPPED, "reason": reason, "message": message}
    connection.execute(update(jobs).where(*queued).values(**values, **columns, ended=now))


def request_stop(connection: Connection, selection: Selection, grace: float | None) -> None:
    """Stop the queued jobs, and record a request to stop those in flight. No signal is sent here.

    `grace` is the seconds from SIGTERM to SIGKILL. If it is None, each job has that of its launch.
    A second request can shorten the grace of the first, but cannot lengthen it.
    """
    stop_queued(connection, selection, NEVER_STARTED_MESSAGE)
    launch_grace = select(launches.c.options["grace"].as_float()).where(
        launches.c.id == jobs.c.launch_id
    )
    requested = func.coalesce(grace, launch_grace.scalar_subquery(), DEFAULT_GRACE)
    shorter = case((jobs.c.stop_grace < requested, jobs.c.stop_grace), else_=requested)
    unfinished = queries.conditions(selection.having(UNFINISHED))
    connection.execute(update(jobs).where(*unfinished).values(stop_grace=shorter))
    launch_hosts.request_search_stop(connection, selection, grace)
