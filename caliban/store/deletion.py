"""Removes finished jobs, and the rows that nothing needs afterwards."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, select, update

from caliban.states import FINAL
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import (
    ABOUT_JOBS,
    container_specs,
    experiments,
    job_inputs,
    job_specs,
    jobs,
    launches,
    xgroups,
)

# The hosts of one sweep have a launch each, and share the experiments of the first.
_IS_SPEC_UNUSED = [
    ~exists().where(table.c.container_spec_id == container_specs.c.id)
    for table in (experiments, launches)
]


def delete_jobs(connection: Connection, ids: Sequence[int]) -> None:
    """Delete those of the jobs that have ended, with their events and metrics."""
    is_deleted = queries.conditions(Selection(ids=ids, statuses=FINAL))
    query = select(jobs.c.id, jobs.c.retry_of, jobs.c.xgroup_id).where(*is_deleted)
    rows = connection.execute(query).all()
    deleted_ids = select(jobs.c.id).where(*is_deleted).correlate(None)

    # `retry_of` is unique, so these links must go before other jobs can take them over.
    connection.execute(update(jobs).where(*is_deleted).values(retry_of=None))
    _repair_chains(connection, deleted_ids, {row.id: row.retry_of for row in rows})
    for link in (job_inputs.c.parent_id, job_inputs.c.like_id):
        connection.execute(update(job_inputs).where(link.in_(deleted_ids)).values({link: None}))
    for table in ABOUT_JOBS:
        connection.execute(delete(table).where(table.c.job_id.in_(deleted_ids)))
    connection.execute(delete(jobs).where(*is_deleted))
    for xgroup_id in {row.xgroup_id for row in rows}:
        delete_unused_rows(connection, xgroup_id)


def _repair_chains(
    connection: Connection, deleted_ids: Select[Any], previous: dict[int, int | None]
) -> None:
    """Keep chains of attempts linked. `previous` has the `retry_of` of each job that is deleted.

    A job that retried a deleted one becomes a retry of the nearest earlier attempt that remains.
    An attempt whose later attempts are all deleted is no longer superseded.
    """
    newest_again = {job_id for job_id in previous.values() if job_id and job_id not in previous}
    retries = select(jobs.c.id, jobs.c.retry_of).where(jobs.c.retry_of.in_(deleted_ids))
    for job_id, retry_of in connection.execute(retries).all():
        while retry_of in previous:
            retry_of = previous[retry_of]
        newest_again.discard(retry_of)
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(retry_of=retry_of))
    is_newest_again = queries.conditions(Selection(ids=list(newest_again)))
    connection.execute(update(jobs).where(*is_newest_again).values(superseded=False))


def delete_unused_rows(connection: Connection, xgroup_id: int) -> None:
    """Delete what is left of a group with no jobs to refer to it, and the group if it is empty."""
    in_group = experiments.c.xgroup_id == xgroup_id
    connection.execute(
        delete(job_specs).where(
            job_specs.c.experiment_id.in_(select(experiments.c.id).where(in_group)),
            ~exists().where(jobs.c.job_spec_id == job_specs.c.id),
        )
    )
    connection.execute(
        delete(experiments).where(
            in_group, ~exists().where(job_specs.c.experiment_id == experiments.c.id)
        )
    )
    connection.execute(
        delete(launches).where(
            launches.c.xgroup_id == xgroup_id, ~exists().where(jobs.c.launch_id == launches.c.id)
        )
    )
    connection.execute(delete(xgroups).where(xgroups.c.id == xgroup_id, ~exists().where(in_group)))


def unused_container_specs(connection: Connection, user: str) -> dict[int, dict[str, Any]]:
    query = select(container_specs.c.id, container_specs.c.spec).where(
        container_specs.c.user == user,
        *_IS_SPEC_UNUSED,
    )
    return {row.id: row.spec for row in connection.execute(query)}


def delete_container_specs(connection: Connection, ids: Sequence[int]) -> None:
    """Delete these container specs, except any that a new launch has started to use."""
    for spec_id in ids:
        connection.execute(delete(container_specs).filter_by(id=spec_id).where(*_IS_SPEC_UNUSED))
