"""Ids for the jobs that a host adds by itself: automatic retries, and a search's later trials.

A job has the same id on a host as on the laptop that launched it, and the laptop may be closed when
the host adds one. So the laptop sets a block of ids aside at the launch. For 4 jobs with 2 retries,
the first attempts get 1 to 4, their second attempts 5 to 8, and their third attempts 9 to 12.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, text, update

from caliban.store import postgres
from caliban.store.tables import id_blocks

_POSTGRES_SEQUENCE = "pg_get_serial_sequence('jobs', 'id')"


@dataclass(frozen=True)
class IdBlock:
    first: int
    stride: int  # The number of first attempts. A retry's id is its predecessor's plus this.
    attempts: int

    @property
    def last(self) -> int:
        return self.first + self.stride * self.attempts - 1


def last_id(connection: Connection) -> int:
    """The highest job id that has been given out or set aside, or 0."""
    if postgres.is_postgres_url(connection.engine.url):
        query = f"SELECT pg_sequence_last_value({_POSTGRES_SEQUENCE}::regclass)"
    else:
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"
    return connection.scalar(text(query)) or 0


def set_aside_through(connection: Connection, last: int) -> None:
    """Keep the database from giving out any id up to this one."""
    if last <= last_id(connection):
        return
    values = {"last": last}
    if postgres.is_postgres_url(connection.engine.url):
        connection.execute(text(f"SELECT setval({_POSTGRES_SEQUENCE}, :last)"), values)
    else:
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = 'jobs'"))
        connection.execute(text("INSERT INTO sqlite_sequence VALUES ('jobs', :last)"), values)


def assign(connection: Connection, launch_id: int, block: IdBlock, planned: int) -> None:
    """Have the launch's later jobs take their ids from the block."""
    connection.execute(
        insert(id_blocks).values(
            launch_id=launch_id,
            first=block.first,
            stride=block.stride,
            attempts=block.attempts,
            next_trial=block.first + block.stride - planned,
        )
    )


def block_of(connection: Connection, launch_id: int | None) -> IdBlock | None:
    columns = (id_blocks.c.first, id_blocks.c.stride, id_blocks.c.attempts)
    row = connection.execute(select(*columns).filter_by(launch_id=launch_id)).first()
    return IdBlock(*row) if row else None


def for_retry(connection: Connection, launch_id: int | None, job_id: int) -> dict[str, int]:
    """The column `id` for a job's retry. It is empty if the database is to choose, as usual."""
    block = block_of(connection, launch_id)
    return {"id": job_id + block.stride} if block else {}


def take_for_trial(connection: Connection, launch_id: int, count: int) -> list[int] | None:
    """The ids for a search's next jobs. None if the database is to choose, as usual."""
    first = connection.scalar(select(id_blocks.c.next_trial).filter_by(launch_id=launch_id))
    if first is None:
        return None
    connection.execute(
        update(id_blocks).filter_by(launch_id=launch_id).values(next_trial=first + count)
    )
    return list(range(first, first + count))
