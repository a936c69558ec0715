"""Follows jobs to their end, one poll at a time."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path

from caliban._os import waiting
from caliban.client import job_views
from caliban.client.values import Job
from caliban.errors import CalibanError, HistoryOffline
from caliban.platform.shim_backend import CHANGED_LINKS, PARENT_FILES
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus, Reason
from caliban.store import queries
from caliban.store.history import Connection
from caliban.store.records import Selection
from caliban.sync import logs
from caliban.sync.launches import Launch, Launches
from caliban.sync.reconcile import SyncReport, reconcile, remove_finished_leases

# All of these are seconds.
_MIN_POLL_INTERVAL = 0.1
_MAX_POLL_INTERVAL = 2.0
_OFFLINE_POLL_INTERVAL = 1.0
_WAKE_CHECK_INTERVAL = 0.025
_MIN_ARCHIVE_INTERVAL = 5.0
_MAX_DATABASE_OUTAGE = 600
_MAX_SUPERVISOR_EXIT = 5.0

_IDLE_FACTOR = 50  # Wait this many times as long as a poll takes, to use little CPU.


@dataclass(frozen=True)
class Progress:
    counts: dict[JobStatus, int]  # Of the newest attempts, with a search's future jobs as queued.
    new_failures: list[int]  # The attempts that failed or were lost since the last poll.
    waiting_message: str | None  # Why the job at the head of the queue is waiting.
    report: SyncReport
    is_paused: bool  # Nothing more will happen without `resume`.
    stopped_early: int
    halted_searches: list[str]  # Why each gave up.

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return sum(self.counts.get(status, 0) for status in UNFINISHED)

    @property
    def is_over(self) -> bool:
        """Whether there is nothing left to wait for."""
        return self.unfinished == 0 or self.is_paused

    @property
    def all_succeeded(self) -> bool:
        """A job that was stopped early, as the user asked for, counts as a success."""
        succeeded = self.counts.get(JobStatus.SUCCEEDED, 0) + self.stopped_early
        return succeeded == self.total and not self.halted_searches


@dataclass(frozen=True)
class Ending:
    """What it takes to tell the user where to go next, once the jobs have ended."""

    example: Job  # A job that failed if there is one, or else one that succeeded.
    xgroup: str | None  # None if the jobs are in several groups.
    group_size: int  # How many jobs their groups have in all.
    # The folder that holds the jobs' folders, with `*` for several launches. None if it is remote.
    jobs_folder: Path | None
    can_fetch_outputs: bool
    has_retries: bool
    is_project_gone: bool
    contested_paths: list[str]  # The project's linked paths that changed during several jobs.
    parent_files: list[str]  # What jobs wrote to `../`.
    timed_out: list[int]  # The jobs that ran out of time, and whose outputs are kept.
    notification_problems: list[str]


class Watch:
    """A job that was selected by its id is followed into its later attempts."""

    def __init__(self, launches: Launches, selection: Selection, since_event: int) -> None:
        self.selection = selection
        self._launches = launches
        self._history = launches.history
        self._last_event = since_event
        self._interval = _MIN_POLL_INTERVAL
        self._last_poll_cost = 0.0
        self._supervised: set[Launch] = set()
        self._next_archive_at = 0.0
        self._last_progress: Progress | None = None
        self._last_progress_at = 0.0

    def poll(self, *, trust_supervisors: bool = True) -> Progress:
        """While a database server is restarting, this repeats the last progress that it saw."""
        try:
            progress = self._poll(trust_supervisors)
        except HistoryOffline as error:
            outage = time.monotonic() - self._last_progress_at
            if self._last_progress is None or outage > _MAX_DATABASE_OUTAGE:
                raise
            self._interval = _OFFLINE_POLL_INTERVAL
            self._supervised = set()
            return replace(self._last_progress, new_failures=[], waiting_message=str(error))
        self._last_progress = progress
        self._last_progress_at = time.monotonic()
        return progress

    def sleep(
        self, at_most: float = math.inf, should_wake: Callable[[], bool] = lambda: False
    ) -> None:
        """Wait until the next poll is due. It is due at once when the last supervisor exits."""
        deadline = time.monotonic() + min(self._interval, at_most)
        leases = [launch.lease for launch in self._supervised]
        while not should_wake():
            seconds_left = deadline - time.monotonic()
            have_supervisors_exited = bool(leases) and not any(lease.is_held() for lease in leases)
            if seconds_left <= 0 or have_supervisors_exited:
                return
            time.sleep(min(seconds_left, _WAKE_CHECK_INTERVAL))

    def wait(
        self, timeout: float | None, on_progress: Callable[[Progress], None] = lambda _: None
    ) -> Progress:
        """Poll until there is nothing left to wait for, or until `timeout` seconds have passed."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            progress = self.poll()
            on_progress(progress)
            seconds_left = deadline - time.monotonic()
            if progress.is_over or seconds_left <= 0:
                return progress
            self.sleep(seconds_left)

    def wait_for_supervisors(self) -> None:
        """Wait for those that have no jobs left, so that nothing of ours outlives the command."""
        with self._history.read() as connection:
            finished = [
                self._launches.from_record(record)
                for record in queries.launches_of(connection, self.selection)
                if not queries.unfinished_launches(connection, Selection(launches=[record.id]))
            ]
        deadline = time.monotonic() + _MAX_SUPERVISOR_EXIT
        leases = [launch.lease for launch in finished]
        with waiting.announced("waiting for the jobs' supervisor to finish"):
            while time.monotonic() < deadline:
                if not any(lease.is_held() and not lease.suspended_holder() for lease in leases):
                    break
                time.sleep(0.005)
        if any(launch.hosted for launch in finished):
            from caliban.launch import hosted_notifications

            hosted_notifications.collect_problems(finished, _MAX_SUPERVISOR_EXIT)
        remove_finished_leases(self._launches)

    def ending(self) -> Ending | None:
        """None if all of the jobs have been deleted."""
        newest = self.selection.newest()
        with self._history.read() as connection:
            records = queries.launches_of(connection, newest)
            examples = [
                *queries.job_records(
                    connection, newest.having((JobStatus.FAILED, JobStatus.LOST)), 1
                ),
                *queries.job_records(connection, newest.having([JobStatus.SUCCEEDED]), 1),
                *queries.job_records(connection, newest, 1),
            ]
            groups = Selection(xgroups=queries.xgroup_ids_of(connection, newest)).newest()
            group_size = sum(queries.counts(connection, groups).values())
            changed = Counter(chain(*queries.detail_values(connection, newest, CHANGED_LINKS)))
            parent_files = set(chain(*queries.detail_values(connection, newest, PARENT_FILES)))
            failed = queries.job_records(connection, newest.having([JobStatus.FAILED]))
            timed_out = [
                job.id
                for job in failed
                if job.reason == Reason.TIMEOUT and self._launches.of(job).keeps_outputs
            ]
        if not examples:
            return None
        example = examples[0]
        launch = self._launches.of(example)
        xgroups = {record.xgroup for record in records}
        all_launches = map(self._launches.from_record, records)
        receipts = [path for each in all_launches for path in each.notification_receipts()]
        jobs_folder = None
        if launch.has_files_here:
            is_one_folder = len(records) == 1 and launch.outputs_token == launch.token
            jobs_folder = launch.folder if is_one_folder else launch.folder.with_name("*")
        return Ending(
            example=job_views.job(example, launch, SyncReport()),
            xgroup=xgroups.pop() if len(xgroups) == 1 else None,
            group_size=group_size,
            jobs_folder=jobs_folder,
            can_fetch_outputs=example.started is not None and launch.keeps_outputs,
            contested_paths=sorted(path for path, jobs in changed.items() if jobs > 1),
            parent_files=sorted(parent_files),
            timed_out=timed_out,
            notification_problems=sorted({text for text in map(Path.read_text, receipts) if text}),
            has_retries=launch.config.retries > 0 or launch.outputs_token != launch.token,
            is_project_gone=bool(launch.code.project) and not os.path.isdir(launch.code.project),
        )

    def _poll(self, trust_supervisors: bool) -> Progress:
        began = time.process_time()
        report = reconcile(self._launches, self.selection, trust_supervisors=trust_supervisors)
        self._rebalance_hosts(report)
        self._archive_logs_if_due()
        with self._history.read() as connection:
            counts = self._count(connection)
            failures, self._last_event = queries.failures_since(
                connection, self.selection, self._last_event
            )
            # This comes after the counts, since a search gives up as its last jobs stop.
            searches = queries.searches(connection, self.selection)
            is_idle = counts.keys().isdisjoint(IN_FLIGHT)
            progress = Progress(
                counts=counts,
                new_failures=failures,
                waiting_message=queries.waiting_message(connection, self.selection),
                report=report,
                is_paused=is_idle and self._are_all_paused(connection, report),
                stopped_early=self._count_stopped_early(connection, counts),
                halted_searches=[search.halted for search in searches if search.halted],
            )
        # One costly poll, such as the first, says little. So the cheaper of the last two counts.
        cost = time.process_time() - began
        interval = min(_IDLE_FACTOR * min(cost, self._last_poll_cost), _MAX_POLL_INTERVAL)
        self._interval = max(interval, _MIN_POLL_INTERVAL, report.poll_interval)
        self._last_poll_cost = cost
        self._supervised = report.supervised
        return progress

    def _rebalance_hosts(self, report: SyncReport) -> None:
        if report.asked_hosts:
            from caliban.launch import rebalancing

            rebalancing.rebalance(self._launches, self.selection, report)

    def _count(self, connection: Connection) -> dict[JobStatus, int]:
        # Planned jobs are counted first. One that is queued in between is then counted twice
        # rather than not at all, which could pass for the end of the search.
        planned = sum(search.planned for search in queries.searches(connection, self.selection))
        counts = queries.counts(connection, self.selection.newest())
        while self.selection.ids and sum(counts.values()) < len(self.selection.ids):
            # Some of the named jobs have been retried or deleted.
            ids = queries.job_ids(connection, self.selection)
            newest = {queries.newest_attempt(connection, job_id) for job_id in ids}
            self.selection = self.selection._replace(ids=sorted(newest))
            counts = queries.counts(connection, self.selection.newest())
        if planned:
            counts[JobStatus.QUEUED] = counts.get(JobStatus.QUEUED, 0) + planned
        return counts

    def _count_stopped_early(self, connection: Connection, counts: dict[JobStatus, int]) -> int:
        if JobStatus.STOPPED not in counts:
            return 0
        early = self.selection.newest().having([JobStatus.STOPPED])._replace(stopped_early=True)
        return sum(queries.counts(connection, early).values())

    def _are_all_paused(self, connection: Connection, report: SyncReport) -> bool:
        return bool(report.paused) and all(
            self._launches.from_record(record) in report.paused
            for record in queries.unfinished_launches(connection, self.selection)
        )

    def _archive_logs_if_due(self) -> None:
        """A platform may drop the start of a long log, or the whole log of a pod that it evicts."""
        began = time.monotonic()
        if began < self._next_archive_at:
            return
        with self._history.read() as connection:
            running = queries.in_flight(connection, self.selection.having([JobStatus.RUNNING]))
        for launch, jobs in groupby(running, self._launches.of):
            with suppress(CalibanError):
                logs.archive(launch, [launch.ref(job) for job in jobs], have_ended=False)
        finished = time.monotonic()
        self._next_archive_at = finished + max(_MIN_ARCHIVE_INTERVAL, 10 * (finished - began))
