"""Draft groups, which let a large sweep be recorded without holding up other writers.

A launch is recorded in one transaction, so that it is whole or absent. Most of that work is its
experiments and job specs. For a new group, those are written beforehand in short transactions, to
a draft: a group that belongs to no user, and that no command shows. The launch's own transaction
then only gives the draft its name, and adds the jobs.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import Connection, insert, select, update

from caliban.errors import CalibanError
from caliban.store import deletion, queries, recording
from caliban.store.history import History
from caliban.store.recording import NewLaunch
from caliban.store.reuse import digest
from caliban.store.specs import NewJob, SpecifiedJob, SpecWriter
from caliban.store.tables import DRAFT_USER, xgroups

_BATCH_SIZE = 10_000  # The write lock is held for about a quarter of a second for each batch.
_ABANDONED_AFTER = timedelta(hours=1)


def write(history: History, launch: NewLaunch, new_jobs: Iterator[NewJob]) -> list[SpecifiedJob]:
    """Write a draft, which is named by the launch's token. If this raises, call `discard`."""
    row = {"user": DRAFT_USER, "name": launch.token, "created": datetime.now()}
    with history.write() as connection:
        connection.execute(insert(xgroups), row)
        container_spec_id = recording.find_or_insert_container_spec(connection, launch)
        writer = SpecWriter(_id_of(connection, launch), container_spec_id, launch.platform)
        # `gc` would remove a container spec that nothing refers to.
        written = writer.write(connection, [writer.encode(next(new_jobs))])
    while batch := [writer.encode(job) for job in islice(new_jobs, _BATCH_SIZE)]:
        with history.write() as connection:
            _id_of(connection, launch)
            written += writer.write(connection, batch)
    return written


def publish(connection: Connection, launch: NewLaunch, written: list[SpecifiedJob]) -> int:
    """Make the draft the launch's group, which must not exist. Returns the launch's id."""
    user, name = launch.user, launch.xgroup
    renamed = update(xgroups).values(user=user, name=name, digest=digest(user, name))
    connection.execute(renamed.filter_by(id=_id_of(connection, launch)))
    return recording.record_specified(connection, launch, written)


def discard(connection: Connection, launch_token: str) -> None:
    for xgroup_id in queries.xgroup_ids(connection, DRAFT_USER, launch_token):
        deletion.delete_unused_rows(connection, xgroup_id)


def discard_abandoned(connection: Connection) -> None:
    """Remove the drafts of commands that were killed."""
    is_old = xgroups.c.created < datetime.now() - _ABANDONED_AFTER
    query = select(xgroups.c.name).where(xgroups.c.user == DRAFT_USER, is_old)
    for launch_token in connection.scalars(query).all():
        discard(connection, launch_token)


def _id_of(connection: Connection, launch: NewLaunch) -> int:
    """Raises CalibanError if the draft is gone."""
    ids = queries.xgroup_ids(connection, DRAFT_USER, launch.token)
    if not ids:
        raise CalibanError(
            "This command was held up for so long that gc took it for dead. Nothing was recorded. "
            "Run it again."
        )
    return ids[0]
