"""The folders of deleted jobs that have yet to be removed. See `caliban.launch.leftovers`."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from caliban.store.tables import leftovers


class Leftover(NamedTuple):
    """One job's folder, in an artifact store, on its owner's machine, or on their `--host`."""

    user: str  # Whose `gc` removes it.
    launch_token: str
    number: int
    keeps_outputs: bool  # Another attempt works in its outputs, so only its logs go.
    store: str | None = None
    host: str | None = None
    work_dir: str | None = None
    host_history: str | None = None  # For a job with `--host`, the history there that has it.


def add(connection: Connection, found: Sequence[Leftover]) -> None:
    if found:
        connection.execute(insert(leftovers), [each._asdict() for each in found])


def of_user(connection: Connection, user: str) -> dict[int, Leftover]:
    """By the id of each row."""
    query = select(leftovers.c.id, *leftovers.c[Leftover._fields]).filter_by(user=user)
    return {row[0]: Leftover._make(row[1:]) for row in connection.execute(query)}


def remove(connection: Connection, ids: Sequence[int]) -> None:
    if ids:
        statement = delete(leftovers).where(leftovers.c.id == bindparam("row"))
        connection.execute(statement, [{"row": id_} for id_ in ids])
