"""The queues that launches' jobs wait in.

A launch has a queue of its own, unless it joined another's with `--append`. The launches of one
queue share its `--parallel`, start their jobs in order, and are paused together. A launch that
release 1.0 supervises has no queue here, since that supervisor would not look at one.
"""

from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from caliban.states import JobStatus
from caliban.store.tables import jobs, launch_queues, launches


class QueueState(str, Enum):
    """The state of one launch in its queue."""

    OPEN = "open"
    PAUSING = "pausing"  # It starts no more jobs, but its supervisor may still be watching some.
    PAUSED = "paused"  # Its supervisor has exited, or is about to.


class Member(NamedTuple):
    launch_id: int
    queue: int
    state: QueueState
    parallel: int | None


_OWN_ROW = launch_queues.alias()
_MEMBERS = (
    select(launch_queues, launches.c.parallel)
    .join_from(launch_queues, launches)
    .join(_OWN_ROW, _OWN_ROW.c.queue == launch_queues.c.queue)
    .where(_OWN_ROW.c.launch_id == bindparam("launch"))
    .order_by(launch_queues.c.launch_id)
)
# A supervisor runs this before every short job, so it is built only once.
_MAY_GO_ON = select(launch_queues.c.launch_id).where(
    launch_queues.c.launch_id == bindparam("launch"),
    launch_queues.c.state == QueueState.OPEN.value,
    ~exists().where(
        jobs.c.launch_id == launch_queues.c.launch_id,
        jobs.c.status == JobStatus.SUBMITTING,
        jobs.c.stop_grace.is_not(None),
    ),
)


def members(connection: Connection, launch_id: int) -> list[Member]:
    """The launches that share this one's queue, itself included, oldest first."""
    rows = connection.execute(_MEMBERS, {"launch": launch_id})
    return [Member(row.launch_id, row.queue, QueueState(row.state), row.parallel) for row in rows]


def state_of(connection: Connection, launch_id: int) -> QueueState | None:
    """None if the launch has no queue."""
    state = connection.scalar(select(launch_queues.c.state).filter_by(launch_id=launch_id))
    return QueueState(state) if state else None


def may_submit_claimed_jobs(connection: Connection, launch_id: int) -> bool:
    """Whether the launch is not paused, and none of its SUBMITTING jobs has been asked to stop."""
    return connection.scalar(_MAY_GO_ON, {"launch": launch_id}) is not None


def is_held(connection: Connection, launch_id: int) -> bool:
    """Whether the user has paused the launch."""
    return state_of(connection, launch_id) in (QueueState.PAUSING, QueueState.PAUSED)


def create(connection: Connection, launch_id: int) -> None:
    """Give the launch a queue of its own, unless it has one."""
    if state_of(connection, launch_id) is None:
        row = {"launch_id": launch_id, "queue": launch_id, "state": QueueState.OPEN.value}
        connection.execute(insert(launch_queues), row)


def join(connection: Connection, launch_id: int, other_id: int) -> None:
    """Put a new launch at the end of another's queue. It gets that queue's limit and state."""
    last = members(connection, other_id)[-1]
    state = QueueState.OPEN if last.state is QueueState.OPEN else QueueState.PAUSING
    row = {"launch_id": launch_id, "queue": last.queue, "state": state.value}
    connection.execute(insert(launch_queues), row)
    set_parallel(connection, [launch_id], last.parallel)


def change_state(
    connection: Connection, launch_ids: Collection[int], old: QueueState, new: QueueState
) -> bool:
    """Change those of the launches that are in the state `old`. Returns whether there were any."""
    chosen = (launch_queues.c.launch_id.in_(launch_ids), launch_queues.c.state == old.value)
    return (
        connection.execute(update(launch_queues).where(*chosen).values(state=new.value)).rowcount
        > 0
    )


def set_held(connection: Connection, launch_id: int, is_held: bool) -> None:
    """For a launch that runs on a host, store whether the host has it paused."""
    state = QueueState.PAUSED if is_held else QueueState.OPEN
    connection.execute(
        update(launch_queues).filter_by(launch_id=launch_id).values(state=state.value)
    )


def set_parallel(connection: Connection, launch_ids: Collection[int], limit: int | None) -> None:
    connection.execute(update(launches).where(launches.c.id.in_(launch_ids)).values(parallel=limit))
