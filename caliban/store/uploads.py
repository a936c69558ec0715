"""What has reached the artifact store, and who is removing code from it.

A launch that has a store has a row in `launch_uploads`. A job gets one in `job_uploads` once it has
ended and nothing more of it can be uploaded.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select, update

from caliban.states import FINAL
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import code_collections, job_uploads, jobs, launch_uploads, launches

# A collection whose process has died stops holding up uploads after this long.
COLLECTION_LEASE = timedelta(minutes=15)


class LaunchUpload(NamedTuple):
    launch_id: int
    store: str
    code: str  # The digest of its snapshot.
    has_code: bool
    problem: str | None  # Why the last try failed, if it did.


class CodeCollection(NamedTuple):
    """The latest `gc` of a store's code."""

    number: int
    is_running: bool


def create(connection: Connection, launch_id: int, store: str, code: str) -> None:
    row = {"launch_id": launch_id, "store": store, "code": code}
    connection.execute(insert(launch_uploads), {**row, "has_code": False, "is_done": False})


def unfinished(connection: Connection, user: str) -> list[LaunchUpload]:
    """The user's launches that may have more to upload."""
    return _where(connection, launch_uploads.c.is_done.is_(False), launches.c.user == user)


def get(connection: Connection, launch_id: int) -> LaunchUpload | None:
    return next(iter(_where(connection, launch_uploads.c.launch_id == launch_id)), None)


def _where(connection: Connection, *conditions: ColumnElement[bool]) -> list[LaunchUpload]:
    query = select(*launch_uploads.c[LaunchUpload._fields]).join(launches).where(*conditions)
    return list(map(LaunchUpload._make, connection.execute(query.order_by(launches.c.id))))


def stores_of(connection: Connection, user: str) -> set[str]:
    query = select(launch_uploads.c.store).join(launches).where(launches.c.user == user)
    return set(connection.scalars(query.distinct()))


def is_code_uploaded(connection: Connection, store: str, code: str) -> bool:
    """Whether any launch has put this snapshot there."""
    query = select(launch_uploads.c.launch_id).filter_by(store=store, code=code, has_code=True)
    return connection.scalar(query.limit(1)) is not None


def set_code_uploaded(connection: Connection, launch_id: int) -> None:
    _update(connection, launch_id, has_code=True)


def set_problem(connection: Connection, launch_id: int, problem: str | None) -> None:
    _update(connection, launch_id, problem=problem)


def set_done(connection: Connection, launch_id: int) -> None:
    """Unless `prune` has just given it more to do."""
    if not pending_jobs(connection, Selection(launches=[launch_id])):
        _update(connection, launch_id, is_done=True, problem=None)


def _update(connection: Connection, launch_id: int, **values: Any) -> None:
    connection.execute(update(launch_uploads).filter_by(launch_id=launch_id).values(values))


def pending_jobs(connection: Connection, selection: Selection) -> list[int]:
    """Those of the jobs that have ended, and whose files have yet to be uploaded."""
    query = (
        select(jobs.c.id)
        .join(launch_uploads, launch_uploads.c.launch_id == jobs.c.launch_id)
        .where(*queries.conditions(selection.having(FINAL)), jobs.c.claimed.is_not(None))
        .where(~exists().where(job_uploads.c.job_id == jobs.c.id))
    )
    return sorted(connection.scalars(query))


def set_job_uploaded(connection: Connection, job_id: int, loss: str | None = None) -> None:
    """`loss` says what can never be uploaded. Nothing is written for a job that was deleted."""
    if pending_jobs(connection, Selection(ids=[job_id])):
        connection.execute(insert(job_uploads), {"job_id": job_id, "loss": loss})


def upload_again(connection: Connection, job_id: int, launch_id: int) -> None:
    connection.execute(delete(job_uploads).filter_by(job_id=job_id))
    _update(connection, launch_id, is_done=False)


def losses(connection: Connection, selection: Selection) -> dict[int, str]:
    """What can never be uploaded, by the job's id."""
    query = (
        select(job_uploads.c.job_id, job_uploads.c.loss)
        .join(jobs, jobs.c.id == job_uploads.c.job_id)
        .where(*queries.conditions(selection), job_uploads.c.loss.is_not(None))
    )
    return {row.job_id: row.loss for row in connection.execute(query)}


def latest_collection(connection: Connection, store: str) -> CodeCollection:
    row = connection.execute(select(code_collections).filter_by(store=store)).first()
    if row is None:
        return CodeCollection(number=0, is_running=False)
    return CodeCollection(row.number, row.until is not None and row.until > datetime.now())


def begin_collection(connection: Connection, store: str) -> set[str] | None:
    """Returns the digests of the snapshots in use, or None if another collection is running.

    A launch that is recorded after this transaction uploads no code until the collection ends.
    """
    latest = latest_collection(connection, store)
    if latest.is_running:
        return None
    connection.execute(delete(code_collections).filter_by(store=store))
    row = {"store": store, "number": latest.number + 1, "until": datetime.now() + COLLECTION_LEASE}
    connection.execute(insert(code_collections), row)
    return code_in_use(connection)


def end_collection(connection: Connection, store: str) -> None:
    connection.execute(update(code_collections).filter_by(store=store).values(until=None))


def code_in_use(connection: Connection) -> set[str]:
    """In any store, since two members may spell the URL of one store in two ways."""
    return set(connection.scalars(select(launch_uploads.c.code).distinct()))
