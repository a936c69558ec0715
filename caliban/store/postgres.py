"""PostgreSQL, for a history that a team shares. Writers take turns, as they do on SQLite."""

from sqlalchemy import URL, Engine, create_engine

from caliban.errors import UsageError

# Held until the transaction ends. The numbers are ours, and arbitrary.
BEGIN = "SELECT pg_advisory_xact_lock(6340211)"
HOLD_SIGN = "SELECT pg_advisory_xact_lock(6340212)"
IS_SIGN_HELD = "SELECT NOT pg_try_advisory_xact_lock_shared(6340212)"
HAS_WRITTEN = "SELECT txid_current_if_assigned() IS NOT NULL"
# A server that goes silent must end in an error, and one that a client leaves must free its lock.
_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}


def is_named(url: URL) -> bool:
    return url.get_backend_name() in ("postgresql", "postgres")


def engine(url: URL, echo: bool = False) -> Engine:
    """With psycopg, whichever driver the URL names."""
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={key: value for key, value in _CONNECTION.items() if key not in url.query},
            pool_pre_ping=True,
            echo=echo,
        )
    except ImportError:
        raise UsageError(
            "PostgreSQL needs psycopg. Install Caliban with its extra `postgres`."
        ) from None


def name(url: URL) -> str:
    """For messages, so with neither the password nor the query, which may hold it."""
    return f"postgresql://{url.host or ''}{f':{url.port}' * bool(url.port)}/{url.database or ''}"
