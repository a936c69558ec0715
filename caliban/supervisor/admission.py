"""Decides how many of a launch's queued jobs may start now, and which must still wait.

A job waits while its queue is paused or full, while a launch ahead of it in that queue has jobs to
start, and until its parent has succeeded.
"""

import sys

from caliban.states import IN_FLIGHT, JobStatus, Reason
from caliban.store import lineage, queries, queues, transitions
from caliban.store.history import Connection
from caliban.store.queues import Member, QueueState
from caliban.store.records import Selection
from caliban.sync.launches import Launch, Launches
from caliban.sync.reconcile import reconcile


class Admission:
    def __init__(self, launches: Launches, launch: Launch) -> None:
        self._launches = launches
        self._history = launches.history
        self._launch = launch
        self._others: list[Member] = []  # The other launches of its queue.
        self.limit = sys.maxsize  # The queue's `--parallel`.
        self.is_paused = False
        self.has_waiting_children = False

    @property
    def is_shared(self) -> bool:
        return bool(self._others)

    @property
    def waits_for_others(self) -> bool:
        """Whether jobs that this supervisor does not run can let its own start."""
        return self.is_shared or self.has_waiting_children

    def free_slots(self, connection: Connection, own_in_flight: int) -> int:
        """How many jobs may start. In a write transaction, that stays true until it ends."""
        members = queues.members(connection, self._launch.id)
        own = next((each for each in members if each.launch_id == self._launch.id), None)
        if own is None:  # Its jobs have all been deleted.
            return 0
        self._others = [each for each in members if each is not own]
        self.limit = own.parallel or sys.maxsize
        self.is_paused = own.state is not QueueState.OPEN
        if self.is_paused or self._is_another_launch_ahead(connection):
            return 0
        taken = own_in_flight
        if self._others:
            taken += sum(queries.counts(connection, self._other_jobs.having(IN_FLIGHT)).values())
        return max(0, self.limit - taken)

    def refresh(self) -> None:
        """Look at the other jobs that this launch waits for. They may have no supervisor."""
        if self._others:
            reconcile(self._launches, self._other_jobs, trust_supervisors=True)
        if self._launch.config.lineage.has_parents:
            self._release_children()

    def leave_paused_queue(self) -> bool:
        """Record that the supervisor exits. False if the queue has just been resumed."""
        with self._history.write() as connection:
            own = [self._launch.id]
            queues.change_state(connection, own, QueueState.PAUSING, QueueState.PAUSED)
            return queues.state_of(connection, self._launch.id) is QueueState.PAUSED

    @property
    def _other_jobs(self) -> Selection:
        return Selection(launches=[member.launch_id for member in self._others])

    def _is_another_launch_ahead(self, connection: Connection) -> bool:
        """One whose supervisor has died is passed over, since it will start nothing."""
        ahead = [each.launch_id for each in self._others if each.launch_id < self._launch.id]
        if not ahead:
            return False
        records = queries.unfinished_launches(connection, Selection(launches=ahead))
        return any(
            queries.has_job_to_start(connection, record.id)
            and self._launches.from_record(record).lease.is_held()
            for record in records
        )

    def _release_children(self) -> None:
        with self._history.read() as connection:
            waiting = lineage.waiting_children(connection, self._launch.id)
            attempts = {key: queries.newest_attempt(connection, key or 0) for key in waiting}
        self.has_waiting_children = bool(waiting)
        if not waiting:
            return
        reconcile(self._launches, Selection(ids=list(attempts.values())), trust_supervisors=True)
        for parent_id, children in waiting.items():
            with self._history.read() as connection:
                parent = queries.job_record(connection, attempts[parent_id])
            if parent and (parent.superseded or not parent.status.is_terminal()):
                continue
            with self._history.write() as connection:
                if parent and parent.status is JobStatus.SUCCEEDED:
                    lineage.release(connection, children, parent.id)
                    continue
                cause = "Its parent was deleted."
                if parent:
                    cause = f"Its parent, job {parent.id}, did not succeed."
                transitions.stop_queued(
                    connection, Selection(ids=children), cause, Reason.PARENT_FAILED
                )
