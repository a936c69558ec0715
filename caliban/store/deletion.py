"""Removes finished jobs, and the rows that nothing needs afterwards."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, exists, select, update

from caliban.states import FINAL
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import (
    container_specs,
    events,
    experiments,
    job_specs,
    jobs,
    launches,
    metric_chunks,
    readings,
    xgroups,
)


def delete_jobs(connection: Connection, ids: Sequence[int]) -> None:
    """Lines close over the gaps: what a deleted attempt superseded passes to the next, if any."""
    doomed = queries.conditions(Selection(ids=ids, statuses=FINAL))
    rows = connection.execute(select(jobs.c.id, jobs.c.retry_of, jobs.c.xgroup_id).where(*doomed))
    earlier, xgroup_ids = {}, set()
    for job_id, retry_of, xgroup_id in rows:
        earlier[job_id] = retry_of
        xgroup_ids.add(xgroup_id)
    connection.execute(update(jobs).where(*doomed).values(retry_of=None))

    doomed_ids = select(jobs.c.id).where(*doomed).correlate(None)
    heirs = select(jobs.c.id, jobs.c.retry_of).where(jobs.c.retry_of.in_(doomed_ids))
    uncovered = {job_id for job_id in earlier.values() if job_id and job_id not in earlier}
    for heir, retry_of in connection.execute(heirs).all():
        while retry_of in earlier:
            retry_of = earlier[retry_of]
        uncovered.discard(retry_of)
        connection.execute(update(jobs).where(jobs.c.id == heir).values(retry_of=retry_of))
    newest_again = queries.conditions(Selection(ids=list(uncovered)))
    connection.execute(update(jobs).where(*newest_again).values(superseded=False))

    for table in (events, readings, metric_chunks):
        connection.execute(delete(table).where(table.c.job_id.in_(doomed_ids)))
    connection.execute(delete(jobs).where(*doomed))
    for xgroup_id in xgroup_ids:
        _prune_group(connection, xgroup_id)


def _prune_group(connection: Connection, xgroup_id: int) -> None:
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
        ~exists().where(experiments.c.container_spec_id == container_specs.c.id),
    )
    return {row.id: row.spec for row in connection.execute(query)}


def delete_container_specs(connection: Connection, ids: Sequence[int]) -> None:
    """Those that have come back into use are kept."""
    unused = ~exists().where(experiments.c.container_spec_id == container_specs.c.id)
    for spec_id in ids:
        connection.execute(delete(container_specs).where(container_specs.c.id == spec_id, unused))
