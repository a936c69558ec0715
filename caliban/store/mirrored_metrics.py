"""Copies jobs' stored metrics from a host's history to a laptop's, a difference at a time.

The host reads the logs and files, since they are there. A segment's points are only ever added to
or dropped whole, and its id is never used again. So the end of each segment says all that a copy
has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from caliban.store.tables import metric_points, metric_readings


@dataclass(frozen=True)
class KnownReading:
    number: int
    revision: int  # It is 0 if the copy has nothing.
    stops: dict[int, int]  # The end of each segment.


@dataclass(frozen=True)
class Chunk:
    segment: int
    stop: int
    source: str
    restart: int
    points: bytes


@dataclass(frozen=True)
class ReadingUpdate:
    number: int
    base_revision: int  # That of the copy which `chunks` add to.
    segments: list[int]  # Any other has been dropped.
    chunks: list[Chunk]
    # The columns of `metric_readings`.
    revision: int
    reader_version: int
    is_complete: bool
    summaries: dict[str, Any]
    notices: list[list[str]] | None
    links: list[str] | None
    state: bytes

    @property
    def size(self) -> int:
        return len(self.state) + sum(len(chunk.points) for chunk in self.chunks)


_READING_COLUMNS = [column.name for column in metric_readings.c if column.name != "job_id"]


def known(connection: Connection, numbers_by_id: Mapping[int, int]) -> list[KnownReading]:
    """What this history has of these jobs' metrics."""
    revisions = _revisions(connection, list(numbers_by_id))
    return [
        KnownReading(
            number=number,
            revision=revisions.get(job_id, 0),
            stops=_stops(connection, job_id) if job_id in revisions else {},
        )
        for job_id, number in numbers_by_id.items()
    ]


def update_for(connection: Connection, copy: KnownReading) -> ReadingUpdate | None:
    """What the copy lacks, if anything. Call it in a transaction, so that it sees one revision."""
    job_id = copy.number
    reading = connection.execute(select(metric_readings).filter_by(job_id=job_id)).first()
    if reading is None or reading.revision == copy.revision:
        return None
    stops = _stops(connection, job_id)
    points = metric_points.c
    chunks = []
    for segment, stop in stops.items():
        copied = copy.stops.get(segment, 0)
        if stop > copied:
            query = select(
                points.segment, points.stop, points.source, points.restart, points.points
            )
            query = query.filter_by(job_id=job_id, segment=segment).where(points.stop > copied)
            chunks += [Chunk(*row) for row in connection.execute(query.order_by(points.stop))]
    return ReadingUpdate(
        number=job_id,
        base_revision=copy.revision,
        segments=list(stops),
        chunks=chunks,
        **{name: getattr(reading, name) for name in _READING_COLUMNS},
    )


def apply(connection: Connection, updates: Mapping[int, ReadingUpdate]) -> None:
    """`updates` is by job id. One that another process has overtaken is dropped."""
    revisions = _revisions(connection, list(updates))
    readings, chunks = [], []
    for job_id, update in updates.items():
        stored = revisions.get(job_id, 0)
        if update.revision <= stored or update.base_revision not in (0, stored):
            continue
        if stored:
            kept = update.segments if update.base_revision else []
            is_dropped = metric_points.c.segment.not_in(kept)
            connection.execute(delete(metric_points).filter_by(job_id=job_id).where(is_dropped))
            connection.execute(delete(metric_readings).filter_by(job_id=job_id))
        columns = {name: getattr(update, name) for name in _READING_COLUMNS}
        readings.append({"job_id": job_id, **columns})
        chunks += [{"job_id": job_id, **vars(chunk)} for chunk in update.chunks]
    for table, rows in ((metric_readings, readings), (metric_points, chunks)):
        if rows:
            connection.execute(insert(table), rows)


def _revisions(connection: Connection, ids: Sequence[int]) -> dict[int, int]:
    if not ids:
        return {}
    query = select(metric_readings.c.job_id, metric_readings.c.revision)
    rows = connection.execute(query.where(metric_readings.c.job_id.between(min(ids), max(ids))))
    return {row.job_id: row.revision for row in rows}


def _stops(connection: Connection, job_id: int) -> dict[int, int]:
    query = select(metric_points.c.segment, func.max(metric_points.c.stop)).filter_by(job_id=job_id)
    rows = connection.execute(query.group_by(metric_points.c.segment))
    return {row[0]: row[1] for row in rows}
