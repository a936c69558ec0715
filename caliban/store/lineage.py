"""Which jobs start with the outputs of which others, and which of them must still wait."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, select, update

from caliban.states import JobStatus, Reason
from caliban.store import queries
from caliban.store.records import JobRecord, Selection
from caliban.store.tables import job_inputs, jobs

_JOBS_WITH_INPUTS = jobs.join(job_inputs, job_inputs.c.job_id == jobs.c.id)
# A queued job with this reason is never claimed.
_IS_WAITING = (jobs.c.status == JobStatus.QUEUED, jobs.c.reason == str(Reason.WAITING_FOR_PARENT))


def has_inputs(connection: Connection, launch_id: int) -> bool:
    query = select(jobs.c.id).select_from(_JOBS_WITH_INPUTS)
    return connection.scalar(query.where(jobs.c.launch_id == launch_id).limit(1)) is not None


def waiting_children(connection: Connection, launch_id: int) -> dict[int | None, list[int]]:
    """The ids of the launch's jobs that wait, by their parent's. None is a deleted parent."""
    query = select(job_inputs.c.parent_id, jobs.c.id).select_from(_JOBS_WITH_INPUTS)
    children: dict[int | None, list[int]] = {}
    for parent_id, job_id in connection.execute(
        query.where(jobs.c.launch_id == launch_id, *_IS_WAITING)
    ):
        children.setdefault(parent_id, []).append(job_id)
    return children


def release(connection: Connection, children: Collection[int], parent_id: int) -> None:
    """Let the jobs start. `parent_id` is the attempt at their parent that succeeded."""
    is_child = queries.conditions(Selection(ids=list(children)))
    ids = select(jobs.c.id).where(*is_child)
    connection.execute(
        update(job_inputs).where(job_inputs.c.job_id.in_(ids)).values(parent_id=parent_id)
    )
    connection.execute(
        update(jobs).where(*is_child, *_IS_WAITING).values(reason=None, message=None)
    )


def children_of(connection: Connection, job_id: int) -> list[int]:
    query = select(job_inputs.c.job_id).filter_by(parent_id=job_id).order_by(job_inputs.c.job_id)
    return list(connection.scalars(query))


def needed_parents(connection: Connection) -> dict[int, int]:
    """The jobs whose outputs another has yet to get, each with the id of one such child.

    A child that is waiting will take the outputs of its parent's newest attempt.
    """
    not_started = (JobStatus.QUEUED, JobStatus.SUBMITTING)
    query = select(job_inputs.c.parent_id, jobs.c.id).select_from(_JOBS_WITH_INPUTS)
    is_needy = (jobs.c.status.in_(not_started), job_inputs.c.parent_id.is_not(None))
    needed = {row[0]: row[1] for row in connection.execute(query.where(*is_needy))}
    newest = {queries.newest_attempt(connection, job_id): needed[job_id] for job_id in needed}
    return needed | newest


def save_picks(connection: Connection, job: JobRecord, picks: Mapping[str, str | None]) -> None:
    inputs = job.inputs._replace(picks=picks).to_json()
    connection.execute(update(job_inputs).filter_by(job_id=job.id).values(inputs=inputs))


def set_details(connection: Connection, job: JobRecord, details: Mapping[str, object]) -> None:
    """Add to the details of a job that has ended, which no observation will write again."""
    connection.execute(update(jobs).filter_by(id=job.id).values(details={**job.details, **details}))
