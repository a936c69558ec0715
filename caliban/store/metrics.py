"""Stores and reads metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, or_, select, update

from caliban.metrics import curves
from caliban.metrics.curves import Changes, Stored
from caliban.metrics.notices import Notice, NoticeKind
from caliban.metrics.points import Chunk, Columns, Points
from caliban.metrics.summary import Summaries, Summary
from caliban.metrics.version import VERSION
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import experiments, job_inputs, jobs, metric_points, metric_readings
from caliban.sweep.inputs import Inputs

_CHUNKS_AT_ONCE = 16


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
    stored_inputs: dict[str, Any] | None
    revision: int | None = None  # It rises whenever more of the job's metrics are stored.

    @property
    def inputs(self) -> Inputs:
        return Inputs.from_json(self.stored_inputs)

    def summary(self, name: str) -> Summary | None:
        """`name` may also be one of the metric's aliases."""
        return Summary.find(self.summaries, name)


class XAxis(Enum):
    STEP = "step"
    EPOCH = "epoch"
    TIME = "time"  # In seconds since 1970.


class StoredReading(NamedTuple):
    revision: int = 0  # It is 0 if nothing is stored.
    state: bytes | None = None
    is_complete: bool = False
    reader_version: int = VERSION


class Outcome(NamedTuple):
    """What a reading has found, as commands show it."""

    summaries: Mapping[str, Summary]
    notices: Sequence[Notice]
    links: Sequence[str]


class Advance(NamedTuple):
    """A reading that has gone on from what was stored at `revision`."""

    job_id: int
    revision: int
    state: bytes
    changes: Changes
    outcome: Outcome | None  # None keeps the stored one, while there is more to read.
    is_complete: bool


def results(connection: Connection, selection: Selection) -> list[Result]:
    own = (jobs.c[name] for name in Result._fields[:5])
    arguments = (experiments.c.kwargs, experiments.c.spelling, experiments.c.args)
    query = (
        select(*own, *arguments, metric_readings.c.summaries, job_inputs.c.inputs)
        .add_columns(metric_readings.c.revision)
        .join_from(jobs, experiments)
        .outerjoin(metric_readings)
        .outerjoin(job_inputs, job_inputs.c.job_id == jobs.c.id)
        .where(*queries.conditions(selection))
    )
    return list(map(Result._make, connection.execute(query.order_by(jobs.c.id)).all()))


def chunks(connection: Connection, job_id: int, summary: Summary, skip: int = 0) -> Iterator[Chunk]:
    """The points that a summary describes, in order, after the first `skip` of them."""
    return curves.chunks(summary, partial(load, connection, job_id), skip)


def curve(connection: Connection, job: Result, name: str, x: XAxis = XAxis.STEP) -> Points:
    """With another `x`, that takes the place of the steps, and points without it are left out."""
    whole = Points.of()
    summary = job.summary(name)
    if summary is None:
        return whole
    for chunk in chunks(connection, job.id, summary):
        if x is XAxis.STEP:
            whole.extend(chunk.points)
            continue
        places = (chunk.epochs if x is XAxis.EPOCH else chunk.times) or ()
        is_known = list(map(math.isfinite, places))
        whole.extend(Points.of(compress(places, is_known), compress(chunk.points.values, is_known)))
    return whole


def notices(connection: Connection, selection: Selection) -> dict[int, list[Notice]]:
    """By job, for those that have any."""
    stored = _where_set(connection, selection, "notices")
    return {
        job_id: [Notice(NoticeKind(kind), message) for kind, message in its_notices]
        for job_id, its_notices in stored.items()
    }


def links(connection: Connection, selection: Selection) -> dict[int, list[str]]:
    """The web pages of the online W&B runs that each job announced."""
    return _where_set(connection, selection, "links")


def _where_set(connection: Connection, selection: Selection, name: str) -> dict[int, Any]:
    column = metric_readings.c[name]
    query = select(jobs.c.id, column).join_from(jobs, metric_readings).order_by(jobs.c.id)
    rows = connection.execute(query.where(*queries.conditions(selection), column.is_not(None)))
    return {row[0]: row[1] for row in rows}


def unread(connection: Connection, selection: Selection) -> list[int]:
    """The jobs that may have more metrics than are stored."""
    query = select(jobs.c.id).outerjoin(metric_readings).where(*queries.conditions(selection))
    has_more = or_(
        metric_readings.c.is_complete.is_not(True), metric_readings.c.reader_version < VERSION
    )
    return list(connection.scalars(query.where(jobs.c.claimed.is_not(None), has_more)))


def taken_over(connection: Connection, ids: Sequence[int]) -> set[int]:
    """Those of these jobs in whose outputs a later attempt works."""
    is_heir = (jobs.c.retry_of.in_(ids), jobs.c.outputs_of.is_not(None))
    return set(connection.scalars(select(jobs.c.retry_of).where(*is_heir)))


def stored(connection: Connection, ids: Sequence[int]) -> dict[int, StoredReading]:
    columns = (metric_readings.c[name] for name in StoredReading._fields)
    query = select(metric_readings.c.job_id, *columns).where(metric_readings.c.job_id.in_(ids))
    return {job_id: StoredReading(*rest) for job_id, *rest in connection.execute(query)}


def load(connection: Connection, job_id: int, segment: int, position: int) -> Iterator[Stored]:
    """A segment's points, from the chunk that has this position.

    They are fetched a few chunks at a time, so that several segments can be read side by side.
    """
    table = metric_points.c
    query = select(table.source, table.restart, table.stop, table.points)
    query = query.filter_by(job_id=job_id, segment=segment).order_by(table.stop)
    while True:
        rows = connection.execute(query.where(table.stop > position).limit(_CHUNKS_AT_ONCE)).all()
        for source, restart, position, data in rows:
            columns = Columns.decode(data)
            yield Stored(source, restart, position - len(columns.values), columns)
        if len(rows) < _CHUNKS_AT_ONCE:
            return


def save(connection: Connection, advances: Sequence[Advance]) -> set[int]:
    """Returns the jobs that were saved.

    An advance is dropped if another reader has saved first, or if its job has been deleted.
    """
    query = select(jobs.c.id, metric_readings.c.revision).outerjoin(metric_readings)
    rows = connection.execute(query.where(jobs.c.id.in_([each.job_id for each in advances])))
    revisions = {job_id: revision or 0 for job_id, revision in rows}
    saved = [each for each in advances if revisions.get(each.job_id) == each.revision]

    new = [
        {"job_id": each.job_id, **_NOTHING_FOUND, **_row(each)}
        for each in saved
        if not each.revision
    ]
    if new:
        connection.execute(insert(metric_readings), new)
    for advance in saved:
        if advance.revision:
            statement = update(metric_readings).filter_by(job_id=advance.job_id)
            connection.execute(statement, _row(advance))
    _save_points(connection, saved)
    return {each.job_id for each in saved}


_NOTHING_FOUND: dict[str, Any] = {"summaries": {}, "notices": None, "links": None}


def _row(advance: Advance) -> dict[str, Any]:
    row: dict[str, Any] = {
        "revision": advance.revision + 1,
        "reader_version": VERSION,
        "is_complete": advance.is_complete,
        "state": advance.state,
    }
    if advance.outcome:
        summaries, its_notices, its_links = advance.outcome
        row["summaries"] = {name: summary.encode() for name, summary in summaries.items()}
        row["notices"] = list(its_notices) or None
        row["links"] = list(its_links) or None
    return row


def _save_points(connection: Connection, advances: Sequence[Advance]) -> None:
    dropped = [
        {"job": advance.job_id, "dropped": segment}
        for advance in advances
        for segment in advance.changes.dropped
    ]
    if dropped:
        statement = delete(metric_points).filter_by(
            job_id=bindparam("job"), segment=bindparam("dropped")
        )
        connection.execute(statement, dropped)
    added = [
        {
            "job_id": advance.job_id,
            "segment": segment,
            "stop": chunk.stop,
            "source": chunk.source,
            "restart": chunk.restart,
            "points": chunk.columns.encode(),
        }
        for advance in advances
        for segment, its_chunks in advance.changes.added.items()
        for chunk in its_chunks
    ]
    if added:
        connection.execute(insert(metric_points), added)
