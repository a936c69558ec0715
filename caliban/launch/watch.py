"""Follows jobs to their end, one look at a time."""

import time
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from caliban import locks
from caliban.errors import CalibanError, HistoryOffline
from caliban.launch import logs
from caliban.launch.launches import Launches
from caliban.launch.reconcile import Findings, clear_finished_seats, reconcile
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus
from caliban.store import queries
from caliban.store.records import Selection

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_ARCHIVE_PAUSE = 5.0
_DATABASE_PATIENCE = 600
_SUPERVISOR_EXIT = 5.0  # Seconds to give a supervisor that has nothing left to do.


class Progress(NamedTuple):
    counts: dict[JobStatus, int]  # Of the newest attempts.
    failures: list[int]  # Attempts that failed or were lost since the last look.
    waiting: str | None
    findings: Findings
    # Nothing more will happen without `resume`.
    stuck: bool
    stopped_early: int
    halted: list[str]  # Why searches gave up.

    @property
    def unfinished(self) -> int:
        return sum(self.counts.get(status, 0) for status in UNFINISHED)

    @property
    def went_well(self) -> bool:
        fine = self.counts.get(JobStatus.SUCCEEDED, 0) + self.stopped_early
        return fine == self.total and not self.halted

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
        self._archive_at = 0.0
        self._last: tuple[Progress, float] | None = None

    def look(self, *, trust_supervisors: bool = True) -> Progress:
        """While a database server restarts, the last look stands."""
        try:
            self._last = self._look(trust_supervisors), time.monotonic()
        except HistoryOffline as error:
            if not self._last or time.monotonic() - self._last[1] > _DATABASE_PATIENCE:
                raise
            self.pause = 1.0
            return self._last[0]._replace(failures=[], waiting=str(error))
        return self._last[0]

    def _look(self, trust_supervisors: bool) -> Progress:
        began = time.process_time()
        findings = reconcile(self.launches, self.selection, trust_supervisors=trust_supervisors)
        self._archive_now_and_then()
        with self.launches.history.read() as connection:
            # Before the jobs, so that one which is being chosen just now is not missed by both.
            searches = queries.searches(connection, self.selection)
            counts = queries.counts(connection, self.selection.newest())
            while self.selection.ids and sum(counts.values()) < len(self.selection.ids):
                ids = queries.job_ids(connection, self.selection)
                newest = {queries.newest_attempt(connection, job_id) for job_id in ids}
                self.selection = self.selection._replace(ids=sorted(newest))
                counts = queries.counts(connection, self.selection.newest())
            if planned := sum(search.planned for search in searches):
                counts[JobStatus.QUEUED] = counts.get(JobStatus.QUEUED, 0) + planned
            early = self.selection.newest().having([JobStatus.STOPPED])._replace(stopped_early=True)
            stopped_early = (
                sum(queries.counts(connection, early).values())
                if JobStatus.STOPPED in counts
                else 0
            )
            failures, self._last_event = queries.failures_since(
                connection, self.selection, self._last_event
            )
            waiting = queries.waiting_message(connection, self.selection)
            stuck = False
            if findings.paused and not any(s in counts for s in IN_FLIGHT):
                waiting_on = queries.unfinished_launches(connection, self.selection)
                stuck = all(self.launches.wrap(record) in findings.paused for record in waiting_on)
            # Again, since a search gives up in the same moment as its last jobs are stopped.
            halted = [s.halted for s in queries.searches(connection, self.selection) if s.halted]
        # Looking takes a small share of a core, however large the sweep.
        cost = time.process_time() - began
        self.pause = max(min(max(_SHORTEST_PAUSE, 50 * cost), _LONGEST_PAUSE), findings.pace)
        return Progress(counts, failures, waiting, findings, stuck, stopped_early, halted)

    def _archive_now_and_then(self) -> None:
        """A platform may drop the start of a long log, or all of a pod's that is taken away."""
        if (began := time.monotonic()) < self._archive_at:
            return
        with self.launches.history.read() as connection:
            running = queries.in_flight(connection, self.selection.having([JobStatus.RUNNING]))
        for launch, jobs in groupby(running, self.launches.of):
            with suppress(CalibanError):
                logs.archive(launch, list(map(launch.ref, jobs)), have_ended=False)
        self._archive_at = time.monotonic() + max(_ARCHIVE_PAUSE, 10 * (time.monotonic() - began))

    def see_supervisors_out(self) -> None:
        """Wait for those with no jobs left, so that nothing of ours runs once we have returned."""
        with self.launches.history.read() as connection:
            finished = [
                self.launches.wrap(record)
                for record in queries.launches_of(connection, self.selection)
                if not queries.unfinished_launches(connection, Selection(launches=[record.id]))
            ]
        deadline = time.monotonic() + _SUPERVISOR_EXIT
        for launch in finished:
            while locks.is_held(launch.seat.lock) and time.monotonic() < deadline:
                time.sleep(0.005)
        clear_finished_seats(self.launches)
