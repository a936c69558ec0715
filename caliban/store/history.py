"""An open history, and its transactions."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, Engine, select

from caliban._os import locks, suspension
from caliban.config import home
from caliban.errors import UsageError
from caliban.store import engines, postgres, schema, sqlite, tables

__all__ = ["Connection", "History"]


class History:
    """An open history.

    All writers take turns on one lock. So never keep a transaction open during a call to a
    platform, which may be slow.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.name = engines.name_of(engine)
        self.is_server = postgres.is_postgres_url(engine.url)

    @classmethod
    def open(cls) -> "History":
        """Open the user's history, creating it if there is none."""
        if engines.locate() is None:
            raise UsageError(f"{home.DB_URL_ENV} names a history in memory, which would lose jobs.")
        home.create()
        history = cls(engines.open_engine())
        # On closing, SQLite moves its write-ahead log into the main file. A user who then copies
        # only that file gets the whole history.
        weakref.finalize(history, history.engine.dispose)
        return history

    @classmethod
    def at(cls, file: Path) -> "History":
        """Open or create the history in this file, whichever one the environment names."""
        return cls(engines.open_file(file))

    @classmethod
    def empty(cls) -> "History":
        """An empty history in memory, for a dry run that must not create the real one."""
        return cls(engines.open_engine("sqlite://"))

    @staticmethod
    def for_session(connection: Connection) -> "History":
        """The history that a user's session is connected to.

        Writes to it normally commit at once, so that a session left open blocks no supervisor. But
        a session that has written holds the write lock, and a second transaction would wait for it
        for ever. In that case, reads and writes join the session's transaction.
        """
        if postgres.is_postgres_url(connection.engine.url):
            has_written = connection.exec_driver_sql(postgres.HAS_WRITTEN).scalar()
        else:
            has_written = getattr(connection.connection.driver_connection, "in_transaction", True)
        return _HistoryInTransaction(connection) if has_written else History(connection.engine)

    @staticmethod
    def exists() -> bool:
        """Whether the user has a history yet. One on a server is assumed to exist."""
        database = engines.locate()
        return database is not None and (not isinstance(database, Path) or database.exists())

    @property
    def url(self) -> str:
        """An absolute URL for it. It includes any password, so it must not be shown."""
        return self.engine.url.render_as_string(hide_password=False)

    @cached_property
    def is_in_home(self) -> bool:
        """Whether it is a file in the home. If so, its jobs' files move with the home as well."""
        return not self.is_server and Path(self.name).parent.resolve() == home.path().resolve()

    @property
    def is_default(self) -> bool:
        """Whether it is the file that is used when no URL is given."""
        return self.is_in_home and Path(self.name).name == engines.DEFAULT_FILE

    @cached_property
    def token(self) -> str:
        """A random id, which keeps its files apart from another history's in the same folder."""
        with self.read() as connection:
            return str(connection.scalar(select(tables.identity.c.token)))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection for reading. It takes no lock."""
        with engines.translating_errors(self.name), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction. No other writer runs during it, so what it reads stays true."""
        with (
            ExitStack() as until_committed,
            engines.translating_errors(self.name),
            self.engine.begin() as connection,
        ):
            if self.is_server:
                postgres.take_write_lock(connection)
            else:
                connection.exec_driver_sql(sqlite.BEGIN)
            until_committed.enter_context(suspension.deferred())
            yield connection

    @contextmanager
    def long_write(self) -> Iterator[Connection]:
        """A transaction that may take many seconds, such as recording a large sweep.

        It holds a second lock, which `is_long_write_running` checks. Commands such as `status`
        then show what is stored, and do not wait their turn to update it.
        """
        marker = nullcontext() if self.is_server else locks.holding(self._long_write_lock)
        with marker, self.write() as connection:
            if self.is_server:
                connection.exec_driver_sql(postgres.MARK_LONG_WRITE)
            yield connection

    def is_long_write_running(self) -> bool:
        """Whether a write would wait for long: for a `long_write`, or for a suspended writer."""
        if not self.is_server:
            write_lock = sqlite.lock_path(Path(self.name))
            return locks.is_held(self._long_write_lock) or locks.is_holder_suspended(write_lock)
        with self.read() as connection:
            is_marked = connection.exec_driver_sql(postgres.IS_LONG_WRITE_MARKED).scalar()
            return bool(is_marked) or postgres.is_writer_stalled(connection)

    @property
    def _long_write_lock(self) -> Path:
        return Path(f"{self.name}.busy")

    def check(self) -> str:
        """Read the whole database, and describe it. Raises HistoryError if it is damaged."""
        if self.is_server:
            return f"schema {schema.VERSION}"
        with self.read() as connection:
            result = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
            mode = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
        if result != "ok":
            raise engines.damaged_error(self.name, " ".join(str(result).split()))
        return f"intact, schema {schema.VERSION}, journal mode {mode}"

    def close(self) -> None:
        self.engine.dispose()


class _HistoryInTransaction(History):
    """A history whose reads and writes are all part of a transaction that is already open."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.engine)
        self._connection = connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        yield self._connection

    write = read
