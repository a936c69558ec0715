"""The statements that read the history. Most take a `Selection`, which says of which jobs."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    cast,
    exists,
    func,
    select,
)

from caliban.errors import JobDeletedError
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus, Reason
from caliban.store.records import (
    GroupRecord,
    JobOutline,
    JobRecord,
    LaunchRecord,
    LiveJob,
    Search,
    Selection,
)
from caliban.store.tables import (
    DRAFT_USER,
    container_specs,
    events,
    experiments,
    job_inputs,
    job_notes,
    job_specs,
    job_tags,
    job_usage,
    jobs,
    launches,
    xgroup_notes,
    xgroups,
)
from caliban.sweep.inputs import Inputs

_PAGE = 2000
# The number in the names of a job's files. An imported job keeps the id that it had before.
_NUMBER = func.coalesce(jobs.c.first_id, jobs.c.id)
# The fields of job records that are not columns of the table `jobs`.
_JOINED_COLUMNS: dict[str, ColumnElement[Any]] = {
    "number": _NUMBER,
    "platform": job_specs.c.platform,
    "spec": job_specs.c.spec,
    "xgroup": xgroups.c.name,
    "args": experiments.c.argv,
    "script_args": experiments.c.args,
    "params": experiments.c.kwargs,
    "spelling": experiments.c.spelling,
    "joined_tags": select(func.aggregate_strings(job_tags.c.name, ","))
    .where(job_tags.c.job_id == jobs.c.id)
    .scalar_subquery(),
    "note": job_notes.c.text,
    "parent_id": job_inputs.c.parent_id,
    "like_id": job_inputs.c.like_id,
    "stored_inputs": job_inputs.c.inputs,
    **{name: job_usage.c[name] for name in ("cpu_time", "peak_memory", "gpu_memory")},
}


def _columns(fields: Sequence[str]) -> list[ColumnElement[Any]]:
    return [_JOINED_COLUMNS[name] if name in _JOINED_COLUMNS else jobs.c[name] for name in fields]


LIVE_JOBS = select(*_columns(LiveJob._fields)).join_from(jobs, job_specs)
_JOBS = (
    select(*_columns(JobRecord._fields))
    .join_from(jobs, job_specs)
    .join(experiments, experiments.c.id == jobs.c.experiment_id)
    .join(xgroups, xgroups.c.id == jobs.c.xgroup_id)
    .outerjoin(job_notes, job_notes.c.job_id == jobs.c.id)
    .outerjoin(job_inputs, job_inputs.c.job_id == jobs.c.id)
    .outerjoin(job_usage, job_usage.c.job_id == jobs.c.id)
)
# A supervisor runs this for every job, so it is built only once. Each status is a parameter of its
# own, since SQLAlchemy would rewrite the statement on each run to expand a list.
_IN_FLIGHT_OF_LAUNCH = LIVE_JOBS.where(
    jobs.c.launch_id == bindparam("launch"),
    jobs.c.status.in_([bindparam(None, status, jobs.c.status.type) for status in IN_FLIGHT]),
)
# In a large group, a count for each status takes half the time of GROUP BY.
_COUNTS_OF_GROUP = select(
    *(
        select(func.count())
        .where(jobs.c.xgroup_id == bindparam("xgroup"), ~jobs.c.superseded, jobs.c.status == status)
        .scalar_subquery()
        for status in JobStatus
    )
)
# The jobs that a supervisor may claim.
MAY_START = (
    jobs.c.status == JobStatus.QUEUED,
    jobs.c.reason.is_distinct_from(str(Reason.WAITING_FOR_PARENT)),
)


def conditions(selection: Selection) -> list[ColumnElement[bool]]:
    """The WHERE clauses on the table `jobs` that choose the selected jobs."""
    members = (
        (jobs.c.id, selection.ids),
        (jobs.c.id, selection.only),
        (jobs.c.xgroup_id, selection.xgroups),
        (jobs.c.launch_id, selection.launches),
        (jobs.c.status, selection.statuses),
    )
    # The values are written into the statement, since a database limits the number of parameters.
    clauses: list[ColumnElement[bool]] = [
        column.in_(bindparam(None, list(values), column.type, literal_execute=True, expanding=True))
        for column, values in members
        if values is not None
    ]
    if selection.user is not None:
        clauses.append(jobs.c.user == selection.user)
    if selection.stopped_early is not None:
        is_early = jobs.c.reason.is_not_distinct_from(str(Reason.EARLY_STOPPED))
        clauses.append(is_early if selection.stopped_early else ~is_early)
    if selection.newest_only and selection.launches is None:
        clauses.append(~jobs.c.superseded)
    elif selection.newest_only:
        # Within a launch, only its own retries count. A job that a later launch has resubmitted is
        # still a failure of this one.
        later = jobs.alias()
        retried = exists().where(
            later.c.retry_of == jobs.c.id, later.c.launch_id == jobs.c.launch_id
        )
        clauses.append(~jobs.c.superseded | ~retried)
    return clauses


def job_ids(connection: Connection, selection: Selection, last: int | None = None) -> list[int]:
    """The ids, oldest first. With `last`, only that many of the newest."""
    query = select(jobs.c.id).where(*conditions(selection)).order_by(jobs.c.id.desc()).limit(last)
    return list(connection.scalars(query))[::-1]


def ids_between(connection: Connection, first: int, last: int) -> list[int]:
    query = select(jobs.c.id).where(jobs.c.id.between(first, last)).order_by(jobs.c.id)
    return list(connection.scalars(query))


def job_records(
    connection: Connection, selection: Selection, last: int | None = None
) -> Iterator[JobRecord]:
    """The jobs, oldest first. They are read a page at a time, with no cursor open in between.

    Jobs that are added during the reading are included, so a failure never shows without its retry.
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


def job_outlines(connection: Connection, selection: Selection) -> list[JobOutline]:
    query = _JOBS.with_only_columns(*_columns(JobOutline._fields)).where(*conditions(selection))
    return list(map(JobOutline._make, connection.execute(query).all()))


def job_record(connection: Connection, job_id: int) -> JobRecord | None:
    row = connection.execute(_JOBS.where(jobs.c.id == job_id)).first()
    return JobRecord._make(row) if row else None


def detail_values(connection: Connection, selection: Selection, key: str) -> list[Any]:
    """The value of one key of `details`, for each selected job that has it."""
    mentions_key = cast(jobs.c.details, Text).contains(f'"{key}"', autoescape=True)
    query = select(jobs.c.details).where(*conditions(selection), mentions_key)
    return [details[key] for details in connection.scalars(query) if key in details]


def in_flight(connection: Connection, selection: Selection) -> list[LiveJob]:
    query = LIVE_JOBS.where(*conditions(selection.having(IN_FLIGHT))).order_by(jobs.c.id)
    return list(map(LiveJob._make, connection.execute(query)))


def in_flight_of_launch(connection: Connection, launch_id: int) -> list[LiveJob]:
    return list(map(LiveJob._make, connection.execute(_IN_FLIGHT_OF_LAUNCH, {"launch": launch_id})))


def has_job_to_start(connection: Connection, launch_id: int) -> bool:
    """Whether the launch has a job that waits only for its turn, or a search with trials left."""
    ready = select(jobs.c.id).where(jobs.c.launch_id == launch_id, *MAY_START).limit(1)
    if connection.scalar(ready) is not None:
        return True
    return any(search.planned for search in searches(connection, Selection(launches=[launch_id])))


def counts(connection: Connection, selection: Selection) -> dict[JobStatus, int]:
    query = select(jobs.c.status, func.count()).where(*conditions(selection))
    return {row[0]: row[1] for row in connection.execute(query.group_by(jobs.c.status))}


def any_job(connection: Connection, selection: Selection) -> bool:
    return connection.scalar(select(jobs.c.id).where(*conditions(selection)).limit(1)) is not None


def waiting_message(connection: Connection, selection: Selection) -> str | None:
    """Why a selected job is waiting to run, if any of them has a reason recorded."""
    waiting = selection.having((JobStatus.QUEUED, JobStatus.SUBMITTING, JobStatus.SUBMITTED))
    query = select(jobs.c.message).where(*conditions(waiting), jobs.c.message.is_not(None))
    return connection.scalar(query.limit(1))  # type: ignore[no-any-return]


def launch_records(connection: Connection, ids: Collection[int] | None) -> list[LaunchRecord]:
    """The launches with these ids, oldest first. If `ids` is None, all launches."""
    joined = {"xgroup": xgroups.c.name, "container_spec": container_specs.c.spec}
    columns = [
        joined[name] if name in joined else launches.c[name] for name in LaunchRecord._fields
    ]
    query = (
        select(*columns).join_from(launches, xgroups).join(container_specs).order_by(launches.c.id)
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
    """The WHERE clauses on the table `launches`. A selection of job ids chooses no launch."""
    is_of_single_jobs = selection.ids is not None or selection.only is not None
    members = (
        (launches.c.id, [] if is_of_single_jobs else selection.launches),
        (launches.c.xgroup_id, selection.xgroups),
        (launches.c.user, None if selection.user is None else [selection.user]),
    )
    return [column.in_(values) for column, values in members if values is not None]


def unfinished_launches(
    connection: Connection, selection: Selection, statuses: Sequence[JobStatus] = UNFINISHED
) -> list[LaunchRecord]:
    """The launches that have selected jobs in these states, or a search with jobs to choose."""
    ids = _distinct(connection, jobs.c.launch_id, selection.having(statuses))
    ids += [search.id for search in searches(connection, selection) if search.planned]
    return launch_records(connection, ids)


def xgroup_ids_of(connection: Connection, selection: Selection) -> list[int]:
    return _distinct(connection, jobs.c.xgroup_id, selection)


def _distinct(
    connection: Connection, column: ColumnElement[Any], selection: Selection
) -> list[int]:
    query = select(column).where(*conditions(selection)).distinct()
    return sorted(value for value in connection.scalars(query) if value is not None)


def xgroup_ids(connection: Connection, user: str | None, name: str) -> list[int]:
    """Here and below, a `user` of None stands for everyone."""
    return list(connection.scalars(_groups_of(user, xgroups.c.id).filter_by(name=name)))


def _groups_of(user: str | None, column: ColumnElement[Any]) -> Select[Any]:
    if user is None:
        return select(column).where(xgroups.c.user != DRAFT_USER)
    return select(column).filter_by(user=user)


def xgroup_name(connection: Connection, xgroup_id: int) -> str:
    return str(connection.scalar(select(xgroups.c.name).filter_by(id=xgroup_id)))


def xgroup_names(connection: Connection, user: str | None) -> list[str]:
    return list(connection.scalars(_groups_of(user, xgroups.c.name).order_by(xgroups.c.id)))


def recent_xgroup_ids(connection: Connection, user: str | None, last: int) -> list[int]:
    query = _groups_of(user, xgroups.c.id).order_by(xgroups.c.id.desc())
    return list(connection.scalars(query.limit(last)))


def group_records(connection: Connection, ids: Collection[int]) -> list[GroupRecord]:
    columns = (*xgroups.c["id", "name", "user", "created"], xgroup_notes.c.text)
    query = select(*columns).outerjoin(xgroup_notes)
    rows = connection.execute(query.where(xgroups.c.id.in_(ids)).order_by(xgroups.c.id)).all()
    return [
        GroupRecord(
            id=row.id,
            name=row.name,
            user=row.user,
            created=row.created,
            counts=_counts_of_group(connection, row.id),
            note=row.text,
        )
        for row in rows
    ]


def _counts_of_group(connection: Connection, xgroup_id: int) -> dict[JobStatus, int]:
    numbers = connection.execute(_COUNTS_OF_GROUP, {"xgroup": xgroup_id}).one()
    return {status: number for status, number in zip(JobStatus, numbers, strict=True) if number}


def next_attempt(connection: Connection, job_id: int) -> JobRecord | None:
    row = connection.execute(_JOBS.where(jobs.c.retry_of == job_id)).first()
    return JobRecord._make(row) if row else None


def newest_attempt(connection: Connection, job_id: int) -> int:
    """The id of the last job in this job's chain of attempts."""
    while later := connection.scalar(select(jobs.c.id).where(jobs.c.retry_of == job_id)):
        job_id = later
    return job_id


def state_changes(connection: Connection, job: JobRecord) -> list[tuple[JobStatus, datetime]]:
    """Each state that the job has been in, and when it began. The first two have no events."""
    query = select(events.c.status, events.c.at).filter_by(job_id=job.id).order_by(events.c.id)
    queued = [(JobStatus.QUEUED, job.created)] if job.launch_id else []
    claimed = [(JobStatus.SUBMITTING, job.claimed)] if job.claimed else []
    return [*queued, *claimed, *((status, at) for status, at in connection.execute(query))]


def failures_since(
    connection: Connection, selection: Selection, event: int
) -> tuple[list[int], int]:
    """The jobs that have failed or been lost since an event, and the event to ask from next."""
    newest = newest_event(connection)
    recent = select(events.c.job_id).where(
        events.c.id > event,
        events.c.id <= newest,
        events.c.status.in_((JobStatus.FAILED, JobStatus.LOST)),
    )
    ids = list(connection.scalars(recent))
    if selection.ids is not None:
        ids = sorted(set(ids) & set(selection.ids))
    if not ids:
        return [], newest
    return job_ids(connection, selection._replace(ids=ids)), newest


def args_and_inputs(
    connection: Connection, selection: Selection
) -> Iterator[tuple[list[str], Inputs]]:
    query = (
        select(experiments.c.argv, job_inputs.c.inputs)
        .join_from(jobs, experiments)
        .outerjoin(job_inputs, job_inputs.c.job_id == jobs.c.id)
    )
    for args, inputs in connection.execute(query.where(*conditions(selection))):
        yield args, Inputs.from_json(inputs)


def launch_ids(connection: Connection, token: str) -> list[int]:
    return list(connection.scalars(select(launches.c.id).filter_by(token=token)))


def has_jobs(connection: Connection, launch_token: str) -> bool:
    return any_job(connection, Selection(launches=launch_ids(connection, launch_token)))


def sharing_outputs(connection: Connection, xgroup_ids: Collection[int]) -> list[int]:
    """The jobs of these groups that work in an earlier attempt's outputs, and those attempts."""
    query = select(jobs.c.id, jobs.c.retry_of).where(
        jobs.c.xgroup_id.in_(xgroup_ids), jobs.c.outputs_of.is_not(None)
    )
    return sorted({job_id for row in connection.execute(query) for job_id in row if job_id})


def container_spec_of(connection: Connection, job: JobRecord) -> dict[str, Any]:
    query = (
        select(container_specs.c.spec)
        .join(experiments)
        .where(experiments.c.id == job.experiment_id)
    )
    spec = connection.scalar(query)
    if spec is None:
        raise JobDeletedError(job.id)
    return dict(spec)


def users_of(connection: Connection, selection: Selection) -> set[str]:
    return set(connection.scalars(select(jobs.c.user).where(*conditions(selection)).distinct()))


def newest_event(connection: Connection) -> int:
    return connection.scalar(select(func.max(events.c.id))) or 0
