"""Opens the database that a URL names, creating or upgrading it. There is no fallback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from caliban import home, locks
from caliban.errors import HistoryError, UsageError
from caliban.store import schema, sqlite

DEFAULT_FILE = "history.db"


def database_file(url: str | None = None) -> Path | None:
    """The file that the URL, or else the environment, names. None means memory."""
    url = url or os.environ.get(home.DB_URL_ENV)
    if not url:
        return home.path() / DEFAULT_FILE
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    # The URL is not quoted back, since it may hold a password.
    if parsed is None or parsed.get_backend_name() != "sqlite" or parsed.host:
        raise UsageError(
            f"The history's URL ({home.DB_URL_ENV}) must name an SQLite file, as in "
            "sqlite:////data/history.db."
        )
    if parsed.database in (None, "", ":memory:"):
        return None
    return Path(os.path.realpath(os.path.expanduser(str(parsed.database))))


def open_engine(url: str | None = None, echo: bool = False) -> Engine:
    database = database_file(url)
    if database is None:
        engine = sqlite.memory_engine(echo)
        schema.upgrade(engine)
        return engine
    if database.parent == home.path():
        home.create()
    with explaining(str(database)):
        if not database.exists() or not database.stat().st_size:
            _create(database)
        engine = sqlite.file_engine(database, echo)
        with engine.connect() as connection:
            is_current = schema.is_current(connection, str(database))
            wanted = sqlite.journal_mode(database)
            if connection.exec_driver_sql("PRAGMA journal_mode").scalar() != wanted:
                with locks.holding(sqlite.lock_path(database)):
                    connection.exec_driver_sql(f"PRAGMA journal_mode = {wanted}")
        if not is_current:
            schema.upgrade(engine)
    return engine


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """Turn the database's errors into ones that say what to do."""
    try:
        yield
    except DBAPIError as error:
        said = str(error.orig)
        if "malformed" in said or "not a database" in said:
            raise damaged(name, said) from error
        if "full" in said or "I/O error" in said:
            advice = "Free some space on its disk, and try again. Nothing recorded is lost."
        else:
            advice = "Check that you can write to it and to its folder, and try again."
        raise HistoryError(f"Cannot use the history {name}: {said}. {advice}") from error


def damaged(name: str, evidence: str) -> HistoryError:
    return HistoryError(
        f"The history {name} is damaged ({evidence}). Restore it from a backup, or move it aside "
        f"to start a new one. Logs and outputs are still in {home.path() / 'jobs'}."
    )


def _create(database: Path) -> None:
    """Build the database under another name, so that nobody meets it half made."""
    database.parent.mkdir(parents=True, exist_ok=True)
    lock = sqlite.lock_path(database)
    with locks.holding(lock):
        if database.exists():
            if database.stat().st_size:
                return
            if lock.stat().st_size:  # SQLite would take an emptied history for a new one.
                raise damaged(str(database), "the file is empty")
        draft = database.with_name(database.name + ".new")
        # A log left by an earlier database of either name would be replayed into this one.
        for suffix in ("-wal", "-shm", "-journal", ".new", ".new-journal", ".new-wal", ".new-shm"):
            Path(f"{database}{suffix}").unlink(missing_ok=True)
        draft.touch(mode=0o600)
        engine = sqlite.file_engine(draft)
        schema.upgrade(engine)
        with engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA journal_mode = {sqlite.journal_mode(database)}")
        engine.dispose()
        sqlite.lock_path(draft).unlink()
        draft.replace(database)
        lock.write_text("The history beside this file has been created.\n")
