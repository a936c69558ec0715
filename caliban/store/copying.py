"""Copies another history into this one. Rows that were copied before are skipped."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    insert,
    inspect,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError

from caliban.config.artifacts import ArtifactConfig
from caliban.config.documents.text import read_file
from caliban.errors import UsageError
from caliban.store import engines, launch_hosts, legacy, postgres, queries, schema, tables, uploads
from caliban.store.legacy import Row
from caliban.store.records import Selection
from caliban.store.reuse import digest, find_or_insert

# For each table, the columns that make two rows the same. Parents come before their children.
_IDENTITIES = {
    tables.xgroups: ("user", "name"),
    tables.container_specs: ("user", "spec"),
    tables.experiments: ("xgroup_id", "container_spec_id", "args", "kwargs", "argv"),
    tables.job_specs: ("experiment_id", "platform", "spec"),
}


class Source(NamedTuple):
    """A history that is open for copying."""

    name: str
    rows: Callable[[Table], Iterable[Row]]
    token: str | None = None  # It is None for a history of Google's Caliban.
    # These launches are not copied, since their supervisors still write to the source.
    unfinished_launches: frozenset[int] = frozenset()


class CopyResult(NamedTuple):
    """How many jobs were copied, and how many were skipped for each reason."""

    jobs: int
    already_here: int
    under_way: int
    container_specs: list[Row]  # Those of the copied launches, whose frozen code is needed too.


@contextmanager
def open_source(where: str) -> Iterator[Source]:
    """Open a URL, an SQLite file or an SQL dump, for reading only. Raises UsageError."""
    engine, name = _read_only_engine(where)
    try:
        connection = engine.connect()
        table_names = inspect(connection).get_table_names()
    except DBAPIError as error:
        raise UsageError(
            f"Cannot read {name} as a history: {str(error.orig).splitlines()[0]}."
        ) from None
    with engines.translating_errors(name), connection:
        if "alembic_version" in table_names:
            # This refuses a newer schema. An older one differs from ours only in lacking tables.
            schema.is_current(connection, name)
            token = connection.execute(select(tables.identity.c.token)).scalar_one()
            unfinished = queries.unfinished_launches(connection, Selection())
            yield Source(
                name=name,
                rows=lambda table: (
                    _all_rows(connection, table) if table.name in table_names else ()
                ),
                token=token,
                unfinished_launches=frozenset(launch.id for launch in unfinished),
            )
        elif {"jobs", "job_specs", "container_specs"} <= set(table_names):
            yield Source(name, lambda table: legacy.rows(connection, table.name))
        else:
            raise UsageError(f"{name} is not a history of Caliban's. Check the name.")
    engine.dispose()


def copy(source: Source, target: Connection) -> CopyResult:
    """Copy the source's rows, under new ids, in the target's transaction."""
    return _Copier(source, target).copy()


class _Copier:
    def __init__(self, source: Source, target: Connection) -> None:
        self._source = source
        self._target = target
        # For each table, a map from the source's ids to the target's.
        self._ids: dict[str, dict[int, int]] = defaultdict(dict)

    def copy(self) -> CopyResult:
        container_specs = self._copy_reusable_rows()
        new_launches = self._copy_launches()
        for launch in new_launches:
            self._upload_again(launch, container_specs[launch["container_spec_id"]])
        new_jobs: set[int] = set()  # By their ids in the source.
        already_here = under_way = 0
        for row in self._source.rows(tables.jobs):
            if row.get("launch_id") in self._source.unfinished_launches:
                under_way += 1
            elif self._copy_job(row):
                new_jobs.add(row["id"])
            else:
                already_here += 1
        for table in tables.ABOUT_JOBS:
            for row in self._source.rows(table):
                if row["job_id"] in new_jobs:
                    self._target.execute(insert(table), self._for_target(table, row))
        self._copy_launch_hosts()
        for table in (tables.saved_rankings, tables.xgroup_notes):
            self._copy_rows_about_groups(table)
        return CopyResult(
            jobs=len(new_jobs),
            already_here=already_here,
            under_way=under_way,
            container_specs=[container_specs[row["container_spec_id"]] for row in new_launches],
        )

    def _copy_reusable_rows(self) -> dict[int, Row]:
        """Copy the rows that are found by digest. Returns the container specs, by their new ids."""
        container_specs = {}
        for table, identity in _IDENTITIES.items():
            for source_row in self._source.rows(table):
                row = self._for_target(table, source_row)
                row["digest"] = digest(*(row[name] for name in identity))
                target_id = find_or_insert(self._target, table, row)
                self._ids[table.name][source_row["id"]] = target_id
                if table is tables.container_specs:
                    container_specs[target_id] = row["spec"]
        return container_specs

    def _copy_rows_about_groups(self, table: Table) -> None:
        """A group that has a row in the target keeps it."""
        for source_row in self._source.rows(table):
            row = self._for_target(table, source_row)
            existing = select(table).filter_by(xgroup_id=row["xgroup_id"])
            if not self._target.execute(existing).first():
                self._target.execute(insert(table), row)

    def _copy_launch_hosts(self) -> None:
        """Their jobs get new ids here, so they count as imported from their hosts."""
        for source_row in self._source.rows(tables.launch_hosts):
            row = self._for_target(tables.launch_hosts, source_row)
            if row["launch_id"] and not launch_hosts.get(self._target, row["launch_id"]):
                self._target.execute(insert(tables.launch_hosts), row | {"sweep": None})

    def _copy_launches(self) -> list[Row]:
        """Copy the finished launches. Returns those that the target did not have."""
        new_launches = []
        for source_row in self._source.rows(tables.launches):
            if source_row["id"] in self._source.unfinished_launches:
                continue
            row = self._for_target(tables.launches, source_row)
            if not queries.launch_ids(self._target, row["token"]):
                self._target.execute(insert(tables.launches), row)
                new_launches.append(row)
            (target_id,) = queries.launch_ids(self._target, row["token"])
            self._ids["launches"][source_row["id"]] = target_id
        return new_launches

    def _upload_again(self, launch: Row, container_spec: Row) -> None:
        """A store keeps each history's code apart. Logs and outputs are found to be there."""
        store = ArtifactConfig.parse(launch["options"]).store
        if store:
            (launch_id,) = queries.launch_ids(self._target, launch["token"])
            uploads.create(self._target, launch_id, store, container_spec["code"])

    def _copy_job(self, source_row: Row) -> bool:
        """Copy a job unless the target has it already. Returns whether it was new."""
        jobs = tables.jobs
        source_id = source_row["id"]
        row = self._for_target(jobs, source_row)
        if self._source.token:
            # A job that the source itself imported keeps the origin and the number that it has.
            row["origin"] = row["origin"] or digest(self._source.token, source_id)
            row["first_id"] = row["first_id"] or source_id
        same_origin = select(jobs.c.id).filter_by(origin=row["origin"])
        is_new = self._target.scalar(same_origin) is None
        if is_new:
            # It joins its chain of attempts, unless the target has retried the previous one itself.
            is_newest = (jobs.c.id == row["retry_of"], ~jobs.c.superseded)
            supersede = update(jobs).where(*is_newest).values(superseded=True)
            if not self._target.execute(supersede).rowcount:
                row["retry_of"] = None
            self._target.execute(insert(jobs), row | {"superseded": False})
        self._ids["jobs"][source_id] = self._target.execute(same_origin).scalar_one()
        return is_new

    def _for_target(self, table: Table, row: Row) -> Row:
        """The row without its id, and with its foreign keys changed to the target's ids."""
        parents = {key.parent.name: key.column.table.name for key in table.foreign_keys}
        return {
            name: self._ids[parents[name]].get(value) if name in parents else value
            for name, value in row.items()
            if name != "id"
        }


def _all_rows(connection: Connection, table: Table) -> Iterator[Row]:
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=100)
    return map(dict, connection.execute(query).mappings())


def _read_only_engine(where: str) -> tuple[Engine, str]:
    """An engine for the source, and the source's name for messages."""
    location = engines.locate(where) if "://" in where else Path(where).expanduser().absolute()
    if isinstance(location, URL):
        consistent_read: dict[str, Any] = {
            "postgresql_readonly": True,
            "isolation_level": "REPEATABLE READ",
        }
        return postgres.engine(location).execution_options(**consistent_read), postgres.name(
            location
        )
    if location is None or not location.is_file():
        raise UsageError(f"There is no history at {location or where}. Name its file or its URL.")

    def connect() -> sqlite3.Connection:
        if location.suffix != ".sql":
            connection = sqlite3.connect(f"{location.as_uri()}?mode=ro", uri=True)
        else:
            connection = sqlite3.connect(":memory:")
            connection.set_authorizer(_deny_attach)
            connection.executescript(read_file(location).text)
        connection.execute("BEGIN")  # So that all tables are read as of one moment.
        return connection

    return create_engine("sqlite://", creator=connect), str(location)


def _deny_attach(action: int, *_details: str | None) -> int:
    """A dump is a script, and ATTACH would let it write to other files."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK
