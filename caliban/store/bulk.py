"""Inserts many rows at once, through the database's driver.

For the rows of a large sweep, SQLAlchemy's handling of each value takes longer than the database
takes to store it. So the values here are plain numbers and text, and JSON is encoded by the caller.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table

# An old SQLite takes at most 999 parameters in a statement. This leaves room for shared values.
_MAX_PARAMETERS = 900


def insert(
    connection: Connection,
    table: Table,
    shared: Mapping[str, Any],
    columns: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
    suffix: str = "",
) -> None:
    """Each row has the values of `columns`. `shared` has the values that all rows have.

    Only those are converted by their columns' types. A column that is in neither is NULL,
    even if the table declares a default for it.
    """
    dialect = connection.dialect
    shared_values = []
    for name, value in shared.items():
        convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        shared_values.append(convert(value) if convert else value)
    names = ", ".join(map(dialect.identifier_preparer.quote, (*shared, *columns)))
    into = f"INSERT INTO {table.name} ({names})"
    if dialect.name != "sqlite":
        statement = f"{into} VALUES ({_placeholders(connection, len(shared) + len(columns))})"
        connection.exec_driver_sql(f"{statement} {suffix}", [(*shared_values, *r) for r in rows])
        return
    # SQLite takes half the time if each statement has many rows, and has the shared values once.
    select = f"SELECT {_placeholders(connection, len(shared))}, *"
    row_placeholders = f"({_placeholders(connection, len(columns))})"
    for some_rows in _chunks(rows, _MAX_PARAMETERS // len(columns)):
        values = ", ".join([row_placeholders] * len(some_rows))
        # Without a WHERE, SQLite would take the ON of a suffix for that of a join.
        statement = f"{into} {select} FROM (VALUES {values}) WHERE true {suffix}"
        connection.exec_driver_sql(statement, (*shared_values, *chain.from_iterable(some_rows)))


def insert_missing(
    connection: Connection,
    table: Table,
    shared: Mapping[str, Any],
    columns: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
) -> list[int]:
    """As `insert`, for the rows whose digest is new. Returns every row's id, in order."""
    insert(connection, table, shared, columns, rows, "ON CONFLICT (digest) DO NOTHING")
    position = columns.index("digest")
    digests = [row[position] for row in rows]
    ids: dict[str, int] = {}
    for wanted in _chunks(digests, _MAX_PARAMETERS):
        placeholders = _placeholders(connection, len(wanted))
        query = f"SELECT digest, id FROM {table.name} WHERE digest IN ({placeholders})"
        found = connection.exec_driver_sql(query, tuple(wanted)).all()
        ids.update({row[0]: row[1] for row in found})
    return [ids[digest] for digest in digests]


def _placeholders(connection: Connection, count: int) -> str:
    return ", ".join(["?" if connection.dialect.paramstyle == "qmark" else "%s"] * count)


def _chunks(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))
