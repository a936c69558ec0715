"""Reads from the history."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, select

from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus, Reason
from caliban.store.records import GroupRecord, JobRecord, LaunchRecord, LiveJob, Search, Selection
from caliban.store.tables import (
    container_specs,
    events,
    experiments,
    job_specs,
    jobs,
    launches,
    xgroups,
)

_PAGE = 2000
_NUMBER = func.coalesce(jobs.c.first_id, jobs.c.id)
_NOT_IN_JOBS: dict[str, ColumnElement[Any]] = {
    "number": _NUMBER,
    "platform": job_specs.c.platform,
    "spec": job_specs.c.spec,
    "xgroup": xgroups.c.name,
    "args": experiments.c.argv,
    "script_args": experiments.c.args,
    "params": experiments.c.kwargs,
    "spelling": experiments.c.spelling,
}


def _columns(fields: Sequence[str]) -> list[ColumnElement[Any]]:
    return [_NOT_IN_JOBS[name] if name in _NOT_IN_JOBS else jobs.c[name] for name in fields]


LIVE_JOBS = select(*_columns(LiveJob._fields)).join_from(jobs, job_specs)
_JOBS = (
    select(*_columns(JobRecord._fields))
    .join_from(jobs, job_specs)
    .join(experiments, experiments.c.id == jobs.c.experiment_id)
    .join(xgroups, xgroups.c.id == jobs.c.xgroup_id)
)
# A supervisor runs these for each job, so they are built once, with nothing left to expand.
_IN_FLIGHT_OF_LAUNCH = LIVE_JOBS.where(
    jobs.c.launch_id == bindparam("launch"),
    jobs.c.status.in_([bindparam(None, status, jobs.c.status.type) for status in IN_FLIGHT]),
)
_STOPPED_BEFORE_SUBMISSION = select(jobs.c.id).where(
    jobs.c.launch_id == bindparam("launch"),
    jobs.c.status == JobStatus.SUBMITTING,
    jobs.c.stop_grace.is_not(None),
)


def conditions(selection: Selection) -> list[ColumnElement[bool]]:
    members = (
        (jobs.c.id, selection.ids),
        (jobs.c.xgroup_id, selection.xgroups),
        (jobs.c.launch_id, selection.launches),
        (jobs.c.status, selection.statuses),
    )
    # Written into the statement, since a database takes only so many parameters.
    found: list[ColumnElement[bool]] = [
        column.in_(bindparam(None, list(values), column.type, literal_execute=True, expanding=True))
        for column, values in members
        if values is not None
    ]
    if selection.user is not None:
        found.append(jobs.c.user == selection.user)
    if selection.stopped_early is not None:
        is_early = jobs.c.reason.is_not_distinct_from(str(Reason.EARLY_STOPPED))
        found.append(is_early if selection.stopped_early else ~is_early)
    if selection.newest_only and selection.launches is None:
        found.append(~jobs.c.superseded)
    elif selection.newest_only:  # A resubmission does not undo a failure of the first launch.
        later = jobs.alias()
        retried = exists().where(
            later.c.retry_of == jobs.c.id, later.c.launch_id == jobs.c.launch_id
        )
        found.append(~jobs.c.superseded | ~retried)
    return found


def job_ids(connection: Connection, selection: Selection, last: int | None = None) -> list[int]:
    """Oldest first; only the newest `last` of them, if that is given."""
    query = select(jobs.c.id).where(*conditions(selection)).order_by(jobs.c.id.desc()).limit(last)
    return list(connection.scalars(query))[::-1]


def job_records(
    connection: Connection, selection: Selection, last: int | None = None
) -> Iterator[JobRecord]:
    """Oldest first, a page at a time, with no cursor left open between pages.

    Jobs that are added meanwhile come too, so that a failure is not seen without its retry.
    """
    ids = job_ids(connection, selection, last)
    while ids:
        for start in range(0, len(ids), _PAGE):
            page = _JOBS.where(jobs.c.id.in_(ids[start : start + _PAGE])).order_by(jobs.c.id)
            yield from map(JobRecord._make, connection.execute(page).all())
        if last is not None or selection.ids is not None:
            return
        later = select(jobs.c.id).where(jobs.c.id > ids[-1], *conditions(selection))
        ids = list(connection.scalars(later.order_by(jobs.c.id)))


def job_record(connection: Connection, job_id: int) -> JobRecord | None:
    row = connection.execute(_JOBS.where(jobs.c.id == job_id)).first()
    return JobRecord._make(row) if row else None


def in_flight(connection: Connection, selection: Selection) -> list[LiveJob]:
    query = LIVE_JOBS.where(*conditions(selection.having(IN_FLIGHT))).order_by(jobs.c.id)
    return list(map(LiveJob._make, connection.execute(query)))


def in_flight_of_launch(connection: Connection, launch_id: int) -> list[LiveJob]:
    return list(map(LiveJob._make, connection.execute(_IN_FLIGHT_OF_LAUNCH, {"launch": launch_id})))


def has_stop_request(connection: Connection, launch_id: int) -> bool:
    """For any of its jobs that are SUBMITTING."""
    return connection.scalar(_STOPPED_BEFORE_SUBMISSION, {"launch": launch_id}) is not None


def counts(connection: Connection, selection: Selection) -> dict[JobStatus, int]:
    query = select(jobs.c.status, func.count()).where(*conditions(selection))
    return {row[0]: row[1] for row in connection.execute(query.group_by(jobs.c.status))}


def any_job(connection: Connection, selection: Selection) -> bool:
    return connection.scalar(select(jobs.c.id).where(*conditions(selection)).limit(1)) is not None


def waiting_message(connection: Connection, selection: Selection) -> str | None:
    """Why the job at the head of the queue waits, if it has said."""
    waiting = selection.having((JobStatus.QUEUED, JobStatus.SUBMITTING, JobStatus.SUBMITTED))
    query = select(jobs.c.message).where(*conditions(waiting), jobs.c.message.is_not(None))
    return connection.scalar(query.limit(1))  # type: ignore[no-any-return]


def launch_records(connection: Connection, ids: Collection[int] | None) -> list[LaunchRecord]:
    """Oldest first. None asks for all of them."""
    own = (launches.c[name] for name in LaunchRecord._fields[:-2])
    query = (
        select(*own, xgroups.c.name, container_specs.c.spec)
        .join_from(launches, xgroups)
        .join(container_specs)
        .order_by(launches.c.id)
    )
    if ids is not None:
        query = query.where(launches.c.id.in_(ids))
    return list(map(LaunchRecord._make, connection.execute(query)))


def launches_of(connection: Connection, selection: Selection) -> list[LaunchRecord]:
    return launch_records(connection, _distinct(connection, jobs.c.launch_id, selection))


def launches_in(connection: Connection, xgroup_ids: Sequence[int]) -> list[LaunchRecord]:
    query = select(launches.c.id).where(launches.c.xgroup_id.in_(xgroup_ids))
    return launch_records(connection, list(connection.scalars(query)))


def searches(connection: Connection, selection: Selection) -> list[Search]:
    """The searches among the selected launches that have jobs to choose, or have given up.

    Naming jobs by their ids does not select their search.
    """
    query = select(launches.c.id, launches.c.planned, launches.c.halted).where(
        (launches.c.planned > 0) | launches.c.halted.is_not(None), *launch_conditions(selection)
    )
    return list(map(Search._make, connection.execute(query)))


def launch_conditions(selection: Selection) -> list[ColumnElement[bool]]:
    members = (
        (launches.c.id, selection.launches if selection.ids is None else []),
        (launches.c.xgroup_id, selection.xgroups),
        (launches.c.user, selection.user and [selection.user]),
    )
    return [column.in_(values) for column, values in members if values is not None]


def unfinished_launches(
    connection: Connection, selection: Selection, statuses: Sequence[JobStatus] = UNFINISHED
) -> list[LaunchRecord]:
    """Those with such jobs, or with jobs still to choose."""
    ids = _distinct(connection, jobs.c.launch_id, selection.having(statuses))
    return launch_records(
        connection, [*ids, *(s.id for s in searches(connection, selection) if s.planned)]
    )


def xgroup_ids_of(connection: Connection, selection: Selection) -> list[int]:
    return _distinct(connection, jobs.c.xgroup_id, selection)


def _distinct(
    connection: Connection, column: ColumnElement[Any], selection: Selection
) -> list[int]:
    query = select(column).where(*conditions(selection)).distinct()
    return sorted(value for value in connection.scalars(query) if value is not None)


def xgroup_ids(connection: Connection, user: str, name: str) -> list[int]:
    return list(connection.scalars(select(xgroups.c.id).filter_by(user=user, name=name)))


def xgroup_names(connection: Connection, user: str) -> list[str]:
    return list(connection.scalars(select(xgroups.c.name).filter_by(user=user)))


def recent_xgroup_ids(connection: Connection, user: str, last: int) -> list[int]:
    query = select(xgroups.c.id).filter_by(user=user).order_by(xgroups.c.id.desc())
    return list(connection.scalars(query.limit(last)))


def group_records(connection: Connection, ids: Collection[int]) -> list[GroupRecord]:
    query = select(xgroups.c.id, xgroups.c.name, xgroups.c.created)
    rows = connection.execute(query.where(xgroups.c.id.in_(ids)).order_by(xgroups.c.id)).all()
    return [
        GroupRecord(id_, name, created, counts(connection, Selection(xgroups=[id_]).newest()))
        for id_, name, created in rows
    ]


def newest_attempt(connection: Connection, job_id: int) -> int:
    """The job at the end of this one's line."""
    while later := connection.scalar(select(jobs.c.id).where(jobs.c.retry_of == job_id)):
        job_id = later
    return job_id


def state_changes(connection: Connection, job: JobRecord) -> list[tuple[JobStatus, datetime]]:
    query = select(events.c.status, events.c.at).filter_by(job_id=job.id).order_by(events.c.id)
    queued = [(JobStatus.QUEUED, job.created)] if job.launch_id else []
    claimed = [(JobStatus.SUBMITTING, job.claimed)] if job.claimed else []
    return [*queued, *claimed, *((status, at) for status, at in connection.execute(query))]


def failures_since(
    connection: Connection, selection: Selection, event: int
) -> tuple[list[int], int]:
    """Jobs that have failed or been lost since an event, and the newest event now."""
    newest = newest_event(connection)
    recent = select(events.c.job_id).where(
        events.c.id > event,
        events.c.id <= newest,
        events.c.status.in_((JobStatus.FAILED, JobStatus.LOST)),
    )
    ids = list(connection.scalars(recent))
    if selection.ids is not None:
        ids = sorted(set(ids) & set(selection.ids))
    return ids and job_ids(connection, selection._replace(ids=ids)), newest


def args_of(connection: Connection, selection: Selection) -> Iterator[list[str]]:
    query = select(experiments.c.argv).join_from(jobs, experiments).where(*conditions(selection))
    yield from connection.scalars(query)


def launch_ids(connection: Connection, token: str) -> list[int]:
    return list(connection.scalars(select(launches.c.id).filter_by(token=token)))


def output_folders(connection: Connection, launch_id: int | None) -> dict[int, int]:
    """For the id of each job of a launch, the number of the job in whose folder its outputs are."""
    query = select(jobs.c.id, func.coalesce(jobs.c.outputs_of, _NUMBER))
    return {
        row[0]: row[1] for row in connection.execute(query.where(jobs.c.launch_id == launch_id))
    }


def container_spec_of(connection: Connection, job: JobRecord) -> dict[str, Any]:
    query = (
        select(container_specs.c.spec)
        .join(experiments)
        .where(experiments.c.id == job.experiment_id)
    )
    return dict(connection.execute(query).scalar_one())


def users_of(connection: Connection, selection: Selection) -> set[str]:
    return set(connection.scalars(select(jobs.c.user).where(*conditions(selection)).distinct()))


def newest_event(connection: Connection) -> int:
    return connection.scalar(select(func.max(events.c.id))) or 0
