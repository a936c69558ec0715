"""Pauses and resumes queues, changes their limits, and finds the one that `--append` joins."""

import os
import time

from caliban.config import home
from caliban.errors import CalibanError, UsageError
from caliban.launch.plan import Notify, Plan
from caliban.states import JobStatus
from caliban.store import queries, queues
from caliban.store.history import Connection, History
from caliban.store.queues import QueueState
from caliban.store.records import Selection
from caliban.supervisor import process
from caliban.sync.launches import Launch, Launches
from caliban.text.terminal_codes import printable

_SECONDS_FOR_A_SUPERVISOR_TO_EXIT = 90  # It may be waiting for a notification to be sent.


def with_their_queues(launches: Launches, selection: Selection) -> Selection:
    """The selected launches that are under way, and all that share their queues."""
    with launches.history.read() as connection:
        ids = {record.id for record in queries.unfinished_launches(connection, selection)}
        shared = {each.launch_id for one in ids for each in queues.members(connection, one)}
    return Selection(launches=sorted(ids | shared))


def pause(launches: Launches, selection: Selection) -> None:
    """Start no more of the selected launches' jobs. Those in flight go on.

    Raises CalibanError if a host cannot be told, after pausing all that can be.
    """
    selection, problems = _forward_to_hosts(launches, selection, pause=True)
    with launches.history.write() as connection:
        for record in queries.unfinished_launches(connection, selection):
            _require_queue(connection, launches.from_record(record))
        queues.change_state(
            connection, selection.launches or (), QueueState.OPEN, QueueState.PAUSING
        )
    if problems:
        raise CalibanError("\n".join(problems))


def reopen(launches: Launches, selection: Selection, parallel: int | str | None) -> list[str]:
    """Undo `pause`, and set a new `--parallel` if one is given. It starts no supervisor.

    It returns once any supervisor that left its paused queue has gone, so that `resume` works.
    The result has a message for each host that could not be told.
    """
    selection, problems = _forward_to_hosts(launches, selection, pause=False, parallel=parallel)
    ids = selection.launches or ()
    with launches.history.write() as connection:
        records = queries.unfinished_launches(connection, selection)
        selected = [launches.from_record(record) for record in records]
        left = [
            each for each in selected if queues.state_of(connection, each.id) is QueueState.PAUSED
        ]
        for state in (QueueState.PAUSING, QueueState.PAUSED):
            queues.change_state(connection, ids, state, QueueState.OPEN)
        for launch in selected:
            if parallel is None:
                continue
            _require_queue(connection, launch)
            limit = launch.backend.capacity() if isinstance(parallel, str) else parallel
            queues.set_parallel(connection, [launch.id], limit)
    deadline = time.monotonic() + _SECONDS_FOR_A_SUPERVISOR_TO_EXIT
    for launch in left:
        while launch.lease.is_held() and time.monotonic() < deadline:
            time.sleep(0.01)
    return problems


def _forward_to_hosts(
    launches: Launches, selection: Selection, *, pause: bool, parallel: int | str | None = None
) -> tuple[Selection, list[str]]:
    """Returns the rest of the selection, and a message for each host that could not be told."""
    with launches.history.read() as connection:
        selected = map(
            launches.from_record, queries.launch_records(connection, selection.launches or ())
        )
        on_hosts = [launch for launch in selected if launch.hosted]
    if not on_hosts:
        return selection, []
    from caliban.launch import hosted_queues

    problems = hosted_queues.steer(launches.history, on_hosts, pause=pause, parallel=parallel)
    rest = set(selection.launches or ()) - {launch.id for launch in on_hosts}
    return selection._replace(launches=sorted(rest)), problems


def launch_to_join(history: History, connection: Connection, plan: Plan) -> int | None:
    """The newest launch of the plan's group that is under way on this machine, if there is one."""
    group = Selection(xgroups=queries.xgroup_ids(connection, home.user(), plan.xgroup))
    records = queries.unfinished_launches(connection, group)
    running = [Launch(history, record.platform, record) for record in records]
    joinable = [each for each in running if each.is_from_here and each.platform == plan.platform]
    if joinable:
        _require_queue(connection, joinable[-1])
        return joinable[-1].id
    if running:
        raise UsageError(
            f"The running launch of {plan.xgroup} is on {running[-1].platform.lower()}, from "
            f"{running[-1].host}. --append needs the same --platform, and the same machine."
        )
    plan.backend.context.notify(
        f"Nothing is running in {printable(plan.xgroup)}, so the jobs get a queue of their own."
    )
    return None


def _require_queue(connection: Connection, launch: Launch) -> None:
    if queues.state_of(connection, launch.id) is not None:
        return
    if launch.lease.is_held() or not launch.is_from_here:
        raise CalibanError(
            f"The running launch of {launch.xgroup} was started by an earlier Caliban, whose queue "
            "cannot be changed. Let it finish, or stop it and resubmit."
        )
    queues.create(connection, launch.id)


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
    """Start a new supervisor. Returns False, and does nothing, if the launch has one already."""
    if launch.hosted:
        from caliban.launch import hosted_queues

        return hosted_queues.resume(history, launch, notify)
    descriptor = launch.lease.acquire()
    if descriptor is None:
        return False
    try:
        if launch.lease.saved_environment() is None:
            notify("The launch's own environment is gone, so its jobs get this shell's.")
            launch.lease.save_environment(os.environ)
        with history.write() as connection:
            queues.create(connection, launch.id)  # One that release 1.0 recorded has none.
        process.spawn(history, launch, descriptor)
    finally:
        os.close(descriptor)
    return True
