"""Starts the uploader, and tells what it has yet to do. See `caliban.supervisor.uploader`.

One process at a time uploads a launch's files. It holds a lock whose file also takes its errors.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caliban._os import locks
from caliban.config import home
from caliban.states import IN_FLIGHT, UNFINISHED
from caliban.store import queries, uploads
from caliban.store.history import Connection, History
from caliban.store.records import Selection
from caliban.sync import background, layout
from caliban.sync.launches import Launch, Launches

_ENTRY_POINT = "caliban.supervisor.uploader"
_MAX_LAUNCHES_AT_ONCE = 100  # The next command takes the rest.


class Backlog(NamedTuple):
    """What one of this home's launches has not uploaded yet."""

    launch: Launch
    jobs: Sequence[int]  # Those that have ended.
    lacks_code: bool
    problem: str | None  # Why the last try failed, if it did.

    @property
    def is_empty(self) -> bool:
        return not self.jobs and not self.lacks_code


def backlogs(launches: Launches) -> list[Backlog]:
    """One for each launch of this home that may have more to upload, now or later."""
    with launches.history.read() as connection:
        unfinished = uploads.unfinished(connection, home.user())
        if not unfinished:
            return []
        records = queries.launch_records(connection, [each.launch_id for each in unfinished])
        by_id = {record.id: launches.from_record(record) for record in records}
        return [
            Backlog(
                launch=by_id[each.launch_id],
                jobs=uploads.pending_jobs(connection, Selection(launches=[each.launch_id])),
                lacks_code=not each.has_code,
                problem=each.problem,
            )
            for each in unfinished
            if each.launch_id in by_id and _has_the_files(by_id[each.launch_id])
        ]


def _has_the_files(launch: Launch) -> bool:
    """The user may have a home at the same path on another machine."""
    return launch.is_from_this_home and launch.has_code_here


def catch_up(launches: Launches) -> None:
    """Start an uploader for the launches that need one and have none."""
    found = backlogs(launches)
    if not found:
        return
    with launches.history.read() as connection:
        due = [
            each.launch
            for each in found
            if not each.is_empty
            or is_producing(connection, each.launch)
            or is_over(connection, each.launch)
        ]
    start(launches.history, due[:_MAX_LAUNCHES_AT_ONCE])


def is_producing(connection: Connection, launch: Launch) -> bool:
    """Whether any of its jobs is running, or will be without the user's doing anything."""
    statuses = UNFINISHED if launch.hosted else IN_FLIGHT
    jobs = Selection(launches=[launch.id], statuses=statuses)
    return launch.lease.is_held() or queries.any_job(connection, jobs)


def is_over(connection: Connection, launch: Launch) -> bool:
    return not queries.unfinished_launches(connection, Selection(launches=[launch.id]))


def start(history: History, launches: Sequence[Launch]) -> None:
    """The uploader inherits their locks. A launch that has one already is passed over."""
    descriptors: dict[int, int] = {}
    try:
        for launch in launches:
            lock_path(launch).parent.mkdir(parents=True, exist_ok=True)
            descriptor = locks.acquire(lock_path(launch))
            if descriptor is not None:
                descriptors[launch.id] = descriptor
        if descriptors:
            arguments = [f"{id_}:{descriptor}" for id_, descriptor in descriptors.items()]
            errors = lock_path(next(each for each in launches if each.id in descriptors))
            background.spawn(history, _ENTRY_POINT, arguments, errors, descriptors.values())
    except OSError:  # A full disk must not fail the command. The uploads stay in the backlog.
        return
    finally:
        for descriptor in descriptors.values():
            os.close(descriptor)


def is_running(launch: Launch) -> bool:
    return locks.is_held(lock_path(launch))


def lock_path(launch: Launch) -> Path:
    return layout.upload_lock(launch.history_token, launch.token)
