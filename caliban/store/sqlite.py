"""SQLite, used so that many processes can share it.

Reads take no lock. The first write of a transaction takes a file lock and then SQLite's own, so
writers wait their turn instead of failing. It also keeps a write from racing a checkpoint, which
is reported to corrupt the write-ahead log (WAL), rarely, in SQLite up to 3.51.2.
"""

import fcntl
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.pool import StaticPool

from caliban._os import locks, waiting

BEGIN = "BEGIN IMMEDIATE"
# How long to wait for another writer. Recording the largest sweep can take a minute.
_LOCK_TIMEOUT_SECONDS = 600
_NETWORK_BUSY_SECONDS = 0.1  # After this, `_NetworkConnection` takes the waiting over.
_CACHE_KB = 32_000  # Used only as needed. A large sweep's indexes outgrow the default.
_PAGES_AT_ONCE = 1024  # A backup reports its progress, and can be interrupted, after this many.
_READS = re.compile(r"\s*(?:SELECT|PRAGMA|EXPLAIN|VACUUM)\b", re.IGNORECASE)
_NETWORK_FILESYSTEM = re.compile(
    r"nfs4?|cifs|smb.*|afs|afpfs|lustre|gpfs|beegfs|ceph|panfs|wekafs|9p|virtiofs|webdav|fuse\..*"
)
_MOUNTS = Path("/proc/self/mounts")
_T = TypeVar("_T")


def lock_path(database: Path) -> Path:
    return database.with_name(database.name + ".lock")


def file_engine(database: Path, echo: bool = False, is_on_network: bool = False) -> Engine:
    return create_engine(
        URL.create("sqlite", database=str(database)),
        creator=partial(_connect, database, is_on_network),
        echo=echo,
    )


def untouching_engine(database: Path) -> Engine:
    """It reads the file as it is: it takes no lock, and neither replays nor undoes a journal."""
    uri = f"{database.absolute().as_uri()}?immutable=1"
    return create_engine("sqlite://", creator=partial(sqlite3.connect, uri, uri=True))


def memory_engine(echo: bool = False) -> Engine:
    return create_engine(
        "sqlite://", creator=partial(_connect, None), poolclass=StaticPool, echo=echo
    )


def back_up(database: Path, copy: Path, progress: waiting.Progress) -> None:
    """Write a copy of the database, whole or not at all, while other processes go on using it.

    Only one process at a time may do this. Raises sqlite3.Error or OSError.
    """

    def report_pages(_status: int, pages_left: int, pages: int) -> None:
        progress.total, progress.done = pages, pages - pages_left

    temporary = copy.with_name(f"{copy.name}.part")
    temporary.unlink(missing_ok=True)  # A process that was killed may have left it.
    try:
        temporary.touch(mode=0o600)
        with closing(_connect(database)) as source, closing(sqlite3.connect(temporary)) as target:
            target.execute("PRAGMA journal_mode = OFF")
            # Outside a read transaction, each write by another process would restart the copy.
            sqlite3.Cursor(source).execute("BEGIN DEFERRED")  # Our cursor would take the lock.
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            source.backup(target, pages=_PAGES_AT_ONCE, progress=report_pages)
        temporary.replace(copy)
    finally:
        temporary.unlink(missing_ok=True)


def journal_mode(database: Path) -> str:
    """WAL, except on a network filesystem: WAL needs shared memory, which two hosts do not have."""
    return "delete" if _NETWORK_FILESYSTEM.fullmatch(_filesystem(database)) else "wal"


def is_on_sshfs(database: Path) -> bool:
    return _filesystem(database) == "fuse.sshfs"


def _filesystem(file: Path) -> str:
    """The type of the filesystem that the file is on."""
    path = Path(os.path.realpath(file))
    deepest, filesystem = "", ""
    for mount_point, mount_type in _mounts():
        # Of two mounts at the same point, the later one hides the earlier.
        if path.is_relative_to(mount_point) and len(mount_point) >= len(deepest):
            deepest, filesystem = mount_point, mount_type
    return filesystem


def _mounts() -> Iterator[tuple[str, str]]:
    """Each mount point, and the type of its filesystem.

    psutil could answer on Linux too, but importing it would slow the start of every command.
    """
    if not _MOUNTS.exists():
        import psutil

        yield from ((disk.mountpoint, disk.fstype) for disk in psutil.disk_partitions(all=True))
        return
    for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines():
        _, escaped_point, mount_type, *_ = line.split(" ")
        # The kernel writes characters such as spaces in octal, as in \040.
        yield re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped_point), mount_type


def _connect(database: Path | None, is_on_network: bool = False) -> "_Connection":
    connection = sqlite3.connect(
        database or ":memory:",
        timeout=_NETWORK_BUSY_SECONDS if is_on_network else _LOCK_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=_NetworkConnection if is_on_network else _Connection,
    )
    if database:
        connection.database = database
        connection.lock_file = lock_path(database)
        connection.lock = locks.open_lock(connection.lock_file)
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
    return connection


class _Connection(sqlite3.Connection):
    """A connection that holds the file lock for the length of each write transaction."""

    lock: int | None = None  # The lock's descriptor. A database in memory has none.
    lock_file: Path
    database: Path

    def cursor(self) -> "_Cursor":  # type: ignore[override]
        return super().cursor(_Cursor)

    def begin(self) -> None:
        """Wait for the file lock, and start a write transaction."""
        if self.lock is not None and not locks.try_lock(self.lock):
            self._wait_for_lock(self.lock)
        try:
            sqlite3.Cursor(self).execute(BEGIN)  # Not our cursor, which would call this again.
        finally:
            self._unlock_if_done()

    def commit(self) -> None:
        try:
            super().commit()
        finally:
            self._unlock_if_done()

    def rollback(self) -> None:
        try:
            super().rollback()
        finally:
            self._unlock_if_done()

    def close(self) -> None:
        lock, self.lock = self.lock, None
        if lock is None:
            return super().close()
        # The last connection to close makes a checkpoint, so it must hold the lock. If another
        # connection has the lock, this one is not the last, and need not wait.
        locks.try_lock(lock)
        try:
            return super().close()
        finally:
            os.close(lock)

    def __del__(self) -> None:
        self.close()

    def _wait_for_lock(self, lock: int) -> None:
        def activity() -> str:
            holder = locks.describe_holder(self.lock_file)
            return f"waiting for the history. The one that has to finish writing is {holder}"

        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        pause = 0.001
        with waiting.announced(activity):
            while not locks.try_lock(lock):
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError(
                        "another process has been writing for ten minutes"
                    )
                time.sleep(pause)
                pause = min(pause * 2, 0.02)

    def _unlock_if_done(self) -> None:
        if self.lock is not None and not self.in_transaction:
            fcntl.flock(self.lock, fcntl.LOCK_UN)


class _Cursor(sqlite3.Cursor):
    """A cursor that starts a write transaction before the first statement that writes."""

    connection: _Connection

    def execute(self, statement: str, parameters: Any = (), /) -> "_Cursor":
        self._begin_for(statement)
        if statement == BEGIN:
            return self  # The line above has run it.
        return super().execute(statement, parameters)

    def executemany(self, statement: str, parameters: Any, /) -> "_Cursor":
        self._begin_for(statement)
        return super().executemany(statement, parameters)

    def _begin_for(self, statement: str) -> None:
        if not self.connection.in_transaction and not _READS.match(statement):
            self.connection.begin()


class _NetworkConnection(_Connection):
    """With a rollback journal, a read waits for a commit, and a commit for every read.

    SQLite would wait in silence, and ignore Ctrl-C meanwhile. So the waiting is done here.
    """

    def cursor(self) -> "_Cursor":  # type: ignore[override]
        return sqlite3.Connection.cursor(self, _NetworkCursor)

    def execute(self, statement: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return self.cursor().execute(statement, parameters)

    def commit(self) -> None:
        self.when_free(super().commit)

    def when_free(self, action: Callable[[], _T]) -> _T:
        """Repeat an action for as long as it fails because another process has the database."""

        def activity() -> str:
            return f"waiting for the history, in use by {locks.describe_holder(self.database)}"

        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        with ExitStack() as announcement:
            is_announced = False
            while True:
                try:
                    return action()
                except sqlite3.OperationalError as error:
                    if str(error) != "database is locked" or time.monotonic() > deadline:
                        raise
                if not is_announced:
                    announcement.enter_context(waiting.announced(activity))
                    is_announced = True
                time.sleep(0.002)


class _NetworkCursor(_Cursor):
    connection: _NetworkConnection

    def execute(self, statement: str, parameters: Any = (), /) -> "_NetworkCursor":
        self.connection.when_free(partial(super().execute, statement, parameters))
        return self

    def _begin_for(self, statement: str) -> None:
        self.connection.when_free(partial(super()._begin_for, statement))
