"""Stores and reads metrics."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from caliban.metrics.points import Points
from caliban.metrics.reading import Chunk, Reading
from caliban.metrics.summary import Summaries, Summary
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import experiments, jobs, metric_chunks, readings


class Stored(NamedTuple):
    version: int = 0
    state: dict[str, Any] | None = None


class Advance(NamedTuple):
    """A reading that has gone on from what was stored at `version`."""

    job_id: int
    version: int
    reading: Reading
    is_complete: bool


class Result(NamedTuple):
    """As much of a job as it takes to rank it."""

    id: int
    experiment_id: int
    launch_id: int | None
    status: JobStatus
    reason: str | None
    params: dict[str, Any]
    spelling: dict[str, str]
    script_args: list[str]
    summaries: Summaries | None

    def summary(self, name: str) -> Summary | None:
        return Summary.find(self.summaries, name)


def unread(connection: Connection, selection: Selection) -> list[int]:
    """The jobs that may have more metrics than are stored."""
    query = select(jobs.c.id).outerjoin(readings).where(*queries.conditions(selection))
    waiting = (jobs.c.claimed.is_not(None), readings.c.is_complete.is_not(True))
    return list(connection.scalars(query.where(*waiting)))


def stored(connection: Connection, ids: Sequence[int]) -> dict[int, Stored]:
    query = select(readings.c.job_id, readings.c.version, readings.c.state)
    return {
        row[0]: Stored(*row[1:])
        for row in connection.execute(query.where(readings.c.job_id.in_(ids)))
    }


def save(connection: Connection, advances: Sequence[Advance]) -> None:
    """An advance is dropped if another reader has saved first, or its job has been deleted."""
    ids = [advance.job_id for advance in advances]
    now = select(jobs.c.id, readings.c.version).outerjoin(readings).where(jobs.c.id.in_(ids))
    versions = {job_id: version or 0 for job_id, version in connection.execute(now)}
    won = [advance for advance in advances if versions.get(advance.job_id) == advance.version]
    for job_id, _, reading, _ in won:
        if reading.forgotten:
            of_kinds = metric_chunks.c.kind.in_(reading.forgotten)
            connection.execute(
                delete(metric_chunks).where(metric_chunks.c.job_id == job_id, of_kinds)
            )
    if new := [{"job_id": it.job_id, **_row(it)} for it in won if not it.version]:
        connection.execute(insert(readings), new)
    if changed := [{"job": it.job_id, **_row(it)} for it in won if it.version]:
        connection.execute(update(readings).where(readings.c.job_id == bindparam("job")), changed)
    chunks = [
        {**chunk._asdict(), "job_id": advance.job_id, "points": chunk.points.encode()}
        for advance in won
        for chunk in advance.reading.chunks
    ]
    if chunks:
        connection.execute(insert(metric_chunks), chunks)


def results(connection: Connection, selection: Selection) -> list[Result]:
    own = (jobs.c[name] for name in Result._fields[:5])
    arguments = (experiments.c.kwargs, experiments.c.spelling, experiments.c.args)
    query = (
        select(*own, *arguments, readings.c.summaries)
        .join_from(jobs, experiments)
        .outerjoin(readings)
        .where(*queries.conditions(selection))
    )
    return list(map(Result._make, connection.execute(query.order_by(jobs.c.id)).all()))


def chunks(
    connection: Connection, job_id: int, name: str, kind: str, skip: int = 0
) -> Iterator[Chunk]:
    """In order, after the first `skip`."""
    columns = (metric_chunks.c[field] for field in Chunk._fields)
    query = (
        select(*columns).filter_by(job_id=job_id, name=name, kind=kind).order_by(metric_chunks.c.id)
    )
    for *about, data in connection.execute(query.offset(skip).execution_options(yield_per=64)):
        yield Chunk._make((*about, Points.decode(data)))


def curve(connection: Connection, job: Result, name: str) -> Points:
    whole = Points.of()
    if summary := job.summary(name):
        for chunk in chunks(connection, job.id, name, summary.kind):
            whole.extend(chunk.points)
    return whole


def _row(advance: Advance) -> dict[str, Any]:
    summaries = {name: it.encode() for name, it in advance.reading.summaries().items()}
    stored = {"state": advance.reading.state, "summaries": summaries}
    return {"version": advance.version + 1, "is_complete": advance.is_complete, **stored}
