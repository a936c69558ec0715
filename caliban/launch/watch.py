"""Follows jobs to their end, one look at a time."""

import time
from typing import NamedTuple

from caliban import locks
from caliban.launch.launches import Launches
from caliban.launch.reconcile import Findings, clear_finished_seats, reconcile
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus
from caliban.store import queries
from caliban.store.records import Selection

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_SUPERVISOR_EXIT = 5.0  # Seconds to give a supervisor that has nothing left to do.


class Progress(NamedTuple):
    counts: dict[JobStatus, int]  # Of the newest attempts.
    failures: list[int]  # Attempts that failed or were lost since the last look.
    waiting: str | None
    findings: Findings
    # Nothing more will happen without `resume`.
    stuck: bool

    @property
    def unfinished(self) -> int:
        return sum(self.counts.get(status, 0) for status in UNFINISHED)

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class Watch:
    """A job that was chosen by its id is followed into its later attempts."""

    def __init__(self, launches: Launches, selection: Selection, last_event: int = 0) -> None:
        self.launches = launches
        self.selection = selection
        self.pause = _SHORTEST_PAUSE  # How long to leave before the next look.
        self._last_event = last_event

    def look(self, *, trust_supervisors: bool = True) -> Progress:
        began = time.process_time()
        findings = reconcile(self.launches, self.selection, trust_supervisors=trust_supervisors)
        with self.launches.history.read() as connection:
            counts = queries.counts(connection, self.selection.newest())
            while self.selection.ids and sum(counts.values()) < len(self.selection.ids):
                ids = queries.job_ids(connection, self.selection)
                newest = {queries.newest_attempt(connection, job_id) for job_id in ids}
                self.selection = self.selection._replace(ids=sorted(newest))
                counts = queries.counts(connection, self.selection.newest())
            failures, self._last_event = queries.failures_since(
                connection, self.selection, self._last_event
            )
            waiting = queries.waiting_message(connection, self.selection)
            stuck = False
            if findings.paused and not any(s in counts for s in IN_FLIGHT):
                waiting_on = queries.launches_of(connection, self.selection.having(UNFINISHED))
                stuck = all(self.launches.wrap(record) in findings.paused for record in waiting_on)
        # Looking takes a small share of a core, however large the sweep.
        cost = time.process_time() - began
        self.pause = max(min(max(_SHORTEST_PAUSE, 50 * cost), _LONGEST_PAUSE), findings.pace)
        return Progress(counts, failures, waiting, findings, stuck)

    def see_supervisors_out(self) -> None:
        """Wait for those with no jobs left, so that nothing of ours runs once we have returned."""
        with self.launches.history.read() as connection:
            finished = [
                self.launches.wrap(record)
                for record in queries.launches_of(connection, self.selection)
                if not queries.any_job(
                    connection, Selection(launches=[record.id], statuses=UNFINISHED)
                )
            ]
        deadline = time.monotonic() + _SUPERVISOR_EXIT
        for launch in finished:
            while locks.is_held(launch.seat.lock) and time.monotonic() < deadline:
                time.sleep(0.005)
        clear_finished_seats(self.launches)
