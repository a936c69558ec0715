"""Starts a new supervisor for a launch whose supervisor has died."""

import os

from caliban.launch.plan import Notify
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.history import History
from caliban.store.records import Selection
from caliban.supervisor import process
from caliban.sync.launches import Launch, Launches


def launches_needing_a_supervisor(launches: Launches, selection: Selection) -> list[Launch]:
    """The selected launches that have jobs to start, or may have to retry or stop one."""
    waiting = (JobStatus.QUEUED, JobStatus.SUBMITTING)
    found = []
    with launches.history.read() as connection:
        for record in queries.unfinished_launches(connection, selection):
            launch = launches.from_record(record)
            whole_launch = Selection(launches=[launch.id])
            has_queue = queries.unfinished_launches(connection, whole_launch, waiting)
            if has_queue or launch.config.retries or launch.config.search.early_stop:
                found.append(launch)
    return found


def resume(history: History, launch: Launch, notify: Notify) -> bool:
    """Returns False, and does nothing, if the launch has a supervisor already."""
    if launch.hosted:
        from caliban.launch import hosted

        return hosted.resume(history, launch, notify)
    descriptor = launch.lease.acquire()
    if descriptor is None:
        return False
    try:
        if launch.lease.saved_environment() is None:
            notify("The launch's own environment is gone, so its jobs get this shell's.")
            launch.lease.save_environment(os.environ)
        process.spawn(history, launch, descriptor)
    finally:
        os.close(descriptor)
    return True
