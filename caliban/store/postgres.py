"""PostgreSQL, for a history that a team shares. Writers take turns, as they do on SQLite."""

from sqlalchemy import URL, Engine, create_engine

from caliban.errors import UsageError

# Every writer takes the first advisory lock. A long write takes the second as well, so that others
# can tell. Both are held until the transaction ends. The numbers are arbitrary, but all releases
# must use the same ones.
TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(6340211)"
MARK_LONG_WRITE = "SELECT pg_advisory_xact_lock(6340212)"
IS_LONG_WRITE_MARKED = "SELECT NOT pg_try_advisory_xact_lock_shared(6340212)"
HAS_WRITTEN = "SELECT txid_current_if_assigned() IS NOT NULL"
# Without these limits, a connection to a server that has stopped answering would hang for ever.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}


def is_postgres_url(url: URL) -> bool:
    return url.get_backend_name() in ("postgresql", "postgres")


def engine(url: URL, echo: bool = False) -> Engine:
    """An engine that uses psycopg, whichever driver the URL names."""
    timeouts = {key: value for key, value in _TIMEOUTS.items() if key not in url.query}
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            # A pooler such as PgBouncer may give each transaction another connection to the server,
            # which lacks the statements that were prepared on the last one.
            connect_args={**timeouts, "prepare_threshold": None},
            pool_pre_ping=True,
            echo=echo,
        )
    except ImportError:
        raise UsageError(
            "PostgreSQL needs psycopg. Install Caliban with its extra `postgres`."
        ) from None


def name(url: URL) -> str:
    """The URL for messages. It has no password, and no query, since that may hold one."""
    port = f":{url.port}" if url.port else ""
    return f"postgresql://{url.host or ''}{port}/{url.database or ''}"
