"""An open history, and its transactions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sqlalchemy import Connection, Engine, select

from caliban import home
from caliban.errors import UsageError
from caliban.store import engines, schema, sqlite, tables

__all__ = ["Connection", "History"]


class History:
    """Never hold one of its transactions across a call to a platform."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.name = engine.url.database or "in memory"

    @classmethod
    def open(cls) -> "History":
        """The history that commands use."""
        if engines.database_file() is None:
            raise UsageError(f"{home.DB_URL_ENV} names a history in memory, which would lose jobs.")
        home.create()
        return cls(engines.open_engine())

    @staticmethod
    def beside(connection: Connection) -> "History":
        """The history that a user's session is connected to.

        Our writes commit at once, so that a session left open holds no supervisor up. But a session
        that has written already holds the lock, so then they join its transaction.
        """
        if getattr(connection.connection.driver_connection, "in_transaction", True):
            return _Joined(connection)
        return History(connection.engine)

    @staticmethod
    def exists() -> bool:
        database = engines.database_file()
        return database is not None and database.exists()

    @property
    def url(self) -> str:
        """Names this history from any working folder."""
        return self.engine.url.render_as_string(hide_password=False)

    @cached_property
    def token(self) -> str:
        with self.read() as connection:
            return str(connection.scalar(select(tables.identity.c.token)))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with engines.explaining(self.name), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All or nothing. No other writer runs meanwhile, so what is read here stays true."""
        with engines.explaining(self.name), self.engine.begin() as connection:
            connection.exec_driver_sql(sqlite.BEGIN)
            yield connection

    def check(self) -> str:
        """Read the whole database, and describe it. Raises HistoryError if it is damaged."""
        with self.read() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
            mode = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
        if verdict != "ok":
            raise engines.damaged(self.name, " ".join(str(verdict).split()))
        return f"intact, schema {schema.VERSION}, journal mode {mode}"

    def close(self) -> None:
        self.engine.dispose()


class _Joined(History):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.engine)
        self._connection = connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        yield self._connection

    write = read
