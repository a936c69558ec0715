"""Opens the database that a URL names, creating or upgrading it. There is no fallback."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from caliban._os import locks, waiting
from caliban.config import home
from caliban.errors import HistoryError, HistoryOffline, UsageError
from caliban.store import activity, postgres, schema, sqlite, sshfs
from caliban.text import phrases

DEFAULT_FILE = "history.db"


class Upgrade(Enum):
    """When to migrate a history that an earlier release made."""

    ALWAYS = auto()
    # Otherwise one member's look would lock the others out of a history in mid-sweep.
    UNLESS_OTHERS_ARE_ACTIVE = auto()
    NEVER = auto()


def locate(url: str | None = None) -> Path | URL | None:
    """The file or the server that the URL, or else the environment, names. None means memory."""
    url = url or os.environ.get(home.DB_URL_ENV)
    if not url:
        return home.path() / DEFAULT_FILE
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    # An @ that is not escaped would put the rest of the password in the host's name.
    if parsed is not None and postgres.is_postgres_url(parsed) and url.count("@") < 2:
        return parsed
    # The URL is not quoted back, since it may hold a password.
    if parsed is None or parsed.get_backend_name() != "sqlite" or parsed.host:
        raise UsageError(
            f"A history's URL ({home.DB_URL_ENV}) must be like sqlite:////data/history.db or "
            "postgresql://USER:PASSWORD@HOST/NAME, with any @ in the password written as %40."
        )
    if parsed.database in (None, "", ":memory:"):
        return None
    return Path(os.path.realpath(os.path.expanduser(str(parsed.database))))


def name_of(engine: Engine) -> str:
    """The name of a history for messages: its file, or its URL without the password."""
    if postgres.is_postgres_url(engine.url):
        return postgres.name(engine.url)
    return engine.url.database or "in memory"


def open_engine(
    url: str | None = None, echo: bool = False, upgrade: Upgrade = Upgrade.UNLESS_OTHERS_ARE_ACTIVE
) -> Engine:
    """Open a history, with its schema brought up to date. Raises HistoryError or UsageError."""
    database = locate(url)
    if isinstance(database, URL):
        return _open_server(database, echo, upgrade)
    if database is None:
        engine = sqlite.memory_engine(echo)
        schema.upgrade(engine)
        return engine
    return open_file(database, echo, upgrade)


def _open_server(url: URL, echo: bool, upgrade: Upgrade) -> Engine:
    engine = postgres.engine(url, echo)
    name = name_of(engine)
    with (
        waiting.announced(f"waiting for {name} to answer"),
        translating_errors(name),
        engine.begin() as connection,
    ):
        if not schema.is_current(connection, name):
            postgres.take_write_lock(connection)
            if _may_upgrade(connection, name, upgrade):
                schema.upgrade_within(connection)
    return engine


def _may_upgrade(connection: Connection, name: str, upgrade: Upgrade) -> bool:
    """Raises HistoryError if that must be left to `caliban migrate`."""
    if upgrade is Upgrade.ALWAYS or schema.version(connection) in ("", schema.VERSION):
        return True
    if upgrade is Upgrade.NEVER:
        return False
    others = sorted({each.user for each in activity.under_way(connection)} - {home.user()})
    if others:
        raise HistoryError(
            f"The history {name} is of an earlier Caliban, with which {phrases.listed(others)} "
            f"still {'has' if len(others) == 1 else 'have'} jobs under way. It was not changed. "
            "Wait for those to end, or agree on a time and run: caliban migrate"
        )
    return True


def open_file(database: Path, echo: bool = False, upgrade: Upgrade = Upgrade.ALWAYS) -> Engine:
    if database.parent == home.path():
        home.create()
        if upgrade is Upgrade.UNLESS_OTHERS_ARE_ACTIVE:  # Nobody else can open this one.
            upgrade = Upgrade.ALWAYS
    with translating_errors(str(database)):
        if not database.exists() or not database.stat().st_size:
            _create(database)
        wanted = sqlite.journal_mode(database)
        is_on_network = wanted != "wal"
        engine = sqlite.file_engine(database, echo, is_on_network)
        with _opening(database, engine, is_on_network), engine.connect() as connection:
            is_current = schema.is_current(connection, str(database))
            is_due = not is_current and _may_upgrade(connection, str(database), upgrade)
            if connection.exec_driver_sql("PRAGMA journal_mode").scalar() != wanted:
                with locks.holding(sqlite.lock_path(database)):
                    connection.exec_driver_sql(f"PRAGMA journal_mode = {wanted}")
        if is_due:
            _migrate_file(database, engine)
    return engine


@contextmanager
def _opening(database: Path, engine: Engine, is_on_network: bool) -> Iterator[None]:
    """Raises HistoryError if this machine must not use the history now."""
    is_on_sshfs = is_on_network and sqlite.is_on_sshfs(database)
    if not is_on_sshfs:
        sshfs.take_from_client(database)
    if not is_on_network:
        yield
        return
    # A history that was copied here can leave WAL mode only while one process has it open.
    with locks.holding(Path(f"{database}.opening"), waits_for="the history to be opened by"):
        if is_on_sshfs:
            sshfs.take_as_client(database)
        try:
            yield
        except BaseException:
            engine.dispose()  # Its connection may still be in WAL mode.
            raise


def _migrate_file(database: Path, engine: Engine) -> None:
    """Copy the history, and then migrate it. Of several processes, one does and the rest wait."""
    lock = database.with_name(f"{database.name}.migrating")
    with locks.holding(lock, waits_for="the history to be migrated by"):
        with engine.connect() as connection:
            if schema.is_current(connection, str(database)):
                return
        copy = database.with_name(f"{database.name}.before-{schema.VERSION}")
        if not copy.exists():
            _back_up(database, copy)
        with waiting.announced(f"migrating {database}"):
            schema.upgrade(engine)


def _back_up(database: Path, copy: Path) -> None:
    size = phrases.size(database.stat().st_size)
    try:
        with waiting.with_progress(f"copying {database} ({size}) before migrating it") as progress:
            sqlite.back_up(database, copy, progress)
    except (sqlite3.Error, OSError) as error:
        raise HistoryError(
            f"The history {database} must be migrated, and could not first be copied: {error}. "
            f"It was not changed. Make sure that {size} can be written beside it, and try again."
        ) from error


@contextmanager
def translating_errors(name: str) -> Iterator[None]:
    """Turn the database's errors into ones that say what to do."""
    try:
        yield
    except DBAPIError as error:
        cause = str(error.orig)
        if name.startswith("postgresql:"):
            is_offline = error.connection_invalidated or isinstance(error, OperationalError)
            message = f"Cannot use the history {name}: {cause.splitlines()[0].rstrip('.')}."
            raise (HistoryOffline if is_offline else HistoryError)(message) from None
        if "malformed" in cause or "not a database" in cause:
            raise damaged_error(name, cause) from error
        if "full" in cause or "I/O error" in cause:
            advice = "Free some space on its disk, and try again. Nothing recorded is lost."
        else:
            advice = "Check that you can write to it and to its folder, and try again."
        raise HistoryError(f"Cannot use the history {name}: {cause}. {advice}") from error


def damaged_error(name: str, evidence: str) -> HistoryError:
    return HistoryError(
        f"The history {name} is damaged ({evidence}). Restore it from a backup, or move it aside "
        f"to start a new one. Logs and outputs are still in {home.path() / 'jobs'}."
    )


def _create(database: Path) -> None:
    """Create the database under a temporary name, so that no process opens it half built."""
    database.parent.mkdir(parents=True, exist_ok=True)
    lock = sqlite.lock_path(database)
    with locks.holding(lock):
        if database.exists():
            if database.stat().st_size:
                return  # Another process created it while we waited for the lock.
            # SQLite would take a truncated history for a new one. The note that is written to the
            # lock's file below shows that there was a history here.
            if lock.stat().st_size:
                raise damaged_error(str(database), "the file is empty")
        temporary = database.with_name(database.name + ".new")
        # SQLite would replay into this database any journal that an earlier one left behind.
        for suffix in ("-wal", "-shm", "-journal", ".new", ".new-journal", ".new-wal", ".new-shm"):
            Path(f"{database}{suffix}").unlink(missing_ok=True)
        temporary.touch(mode=0o600)
        engine = sqlite.file_engine(temporary)
        schema.upgrade(engine)
        with engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA journal_mode = {sqlite.journal_mode(database)}")
        engine.dispose()
        sqlite.lock_path(temporary).unlink()
        temporary.replace(database)
        lock.write_text("The history beside this file has been created.\n")
