"""Keeps a history that is reached through sshfs to one machine at a time.

sshfs keeps locks on the machine that takes them. A second machine would write at the same time as
the first, and would undo the first's unfinished transaction even by opening the history. So these
checks come before SQLite opens it for writing. They cannot stop two machines that begin together.
"""

from pathlib import Path

from sqlalchemy.exc import DBAPIError

from caliban._os import files
from caliban.config import home
from caliban.errors import HistoryError
from caliban.store import activity, schema, sqlite
from caliban.text import phrases

_ADVICE = (
    "sshfs does not share locks between machines, so using it from here too could damage it. "
    f"Run Caliban on that machine, or use another {home.HOME_ENV} here."
)


def take_as_client(database: Path) -> None:
    """Note that this machine uses the history. Raises HistoryError if another one does.

    No other process of this machine may be opening the history meanwhile.
    """
    # Only a machine that has the file on its own disk keeps a write-ahead log.
    if Path(f"{database}-wal").exists():
        close = phrases.shell(["sqlite3", database, "PRAGMA journal_mode = delete"])
        raise HistoryError(
            f"The history {database} is open on the machine whose disk it is on. {_ADVICE} "
            f"If you are sure that nothing uses it there, run: {close}"
        )
    client = _last_client(database)
    if client != home.host():
        _refuse_if_others_are_active(database, client)
        files.write_atomically(_mark(database), home.host().encode(), 0o666)


def take_from_client(database: Path) -> None:
    """For a machine that does not use sshfs. Raises HistoryError if one that does is active."""
    client = _last_client(database)
    if client is None:
        return
    if client != home.host():
        _refuse_if_others_are_active(database, client)
    _mark(database).unlink(missing_ok=True)


def _mark(database: Path) -> Path:
    """Holds the name of the machine that last opened the history, if it did so through sshfs."""
    return Path(f"{database}.sshfs")


def _last_client(database: Path) -> str | None:
    try:
        return _mark(database).read_text(errors="replace")
    except FileNotFoundError:
        return None


def _refuse_if_others_are_active(database: Path, client: str | None) -> None:
    engine = sqlite.untouching_engine(database)
    try:
        with engine.connect() as connection:
            schema.is_current(connection, str(database))  # It refuses another program's file.
            hosts = {each.host for each in activity.under_way(connection)}
    except DBAPIError:
        if client is None:
            raise
        hosts = {client}  # It was in the middle of a write.
    finally:
        engine.dispose()
    others = sorted(hosts - {home.host()})
    if others:
        raise HistoryError(
            f"The history {database} has jobs under way on {phrases.listed(others)}. {_ADVICE} If "
            f"this machine had that name, or that one is gone for good, set {home.HOST_ENV} to it."
        )
