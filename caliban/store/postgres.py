"""PostgreSQL, for a history that a team shares. Writers take turns, as they do on SQLite."""

import os

from sqlalchemy import URL, Connection, Engine, create_engine

from caliban._os import waiting
from caliban.config import home
from caliban.errors import UsageError
from caliban.text.terminal_codes import printable

# Every writer takes the first advisory lock. A long write takes the second as well, so that others
# can tell. Both are held until the transaction ends. The numbers are arbitrary, but all releases
# must use the same ones.
TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(6340211)"
MARK_LONG_WRITE = "SELECT pg_advisory_xact_lock(6340212)"
IS_LONG_WRITE_MARKED = "SELECT NOT pg_try_advisory_xact_lock_shared(6340212)"
# The server ends the transaction of a writer that is suspended or cut off, so that others go on.
_TRY_WRITE_LOCK = """SELECT pg_try_advisory_xact_lock(6340211),
    set_config('idle_in_transaction_session_timeout', '5min', true)"""
# The server shows another role's state only to those with the rights for it.
_WRITER = """SELECT application_name,
    state = 'idle in transaction' AND state_change < clock_timestamp() - interval '2 seconds'
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = 6340211 AND granted AND datname = current_database()"""
HAS_WRITTEN = "SELECT txid_current_if_assigned() IS NOT NULL"
# Without these limits, a connection to a server that has stopped answering would hang for ever.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}


def is_postgres_url(url: URL) -> bool:
    return url.get_backend_name() in ("postgresql", "postgres")


def engine(url: URL, echo: bool = False) -> Engine:
    """An engine that uses psycopg, whichever driver the URL names."""
    defaults = {**_TIMEOUTS, "application_name": f"process {os.getpid()} on {home.host()}"}
    parameters = {key: value for key, value in defaults.items() if key not in url.query}
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            # A pooler such as PgBouncer may give each transaction another connection to the server,
            # which lacks the statements that were prepared on the last one.
            connect_args={**parameters, "prepare_threshold": None},
            pool_pre_ping=True,
            echo=echo,
        )
    except ImportError:
        raise UsageError(
            "PostgreSQL needs psycopg. Install Caliban with its extra `postgres`."
        ) from None


def take_write_lock(connection: Connection) -> None:
    if connection.exec_driver_sql(_TRY_WRITE_LOCK).scalar():
        return
    writer = printable(connection.exec_driver_sql(_WRITER).scalar() or "another process")
    activity = f"waiting for the history. The one that has to finish writing is {writer}"
    with waiting.announced(activity):
        connection.exec_driver_sql(TAKE_WRITE_LOCK)


def is_writer_stalled(connection: Connection) -> bool:
    writer = connection.exec_driver_sql(_WRITER).first()
    return bool(writer and writer[1])


def name(url: URL) -> str:
    """The URL for messages. It has no password, and no query, since that may hold one."""
    port = f":{url.port}" if url.port else ""
    return f"postgresql://{url.host or ''}{port}/{url.database or ''}"
