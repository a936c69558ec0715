"""Selects, lists, watches, stops and deletes jobs."""

import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from caliban._os import waiting
from caliban.client import job_views, overview, selection
from caliban.client.selection import Resolver
from caliban.client.session import Session
from caliban.client.values import Job, JobDetails, JobQuery, Overview
from caliban.errors import CalibanError, UsageError
from caliban.states import UNFINISHED, JobStatus
from caliban.store import labels, lineage, queries
from caliban.store.records import GroupRecord, Selection
from caliban.sync import reconcile
from caliban.sync.reconcile import SyncReport
from caliban.text import phrases

if TYPE_CHECKING:
    from caliban.client.watch import Watch

_STOP_POLL_INTERVAL = 0.05
_SECONDS_FOR_OTHER_HOSTS = 5


class Jobs:
    """Methods that read jobs give what the history holds. Call `refresh` first to update that."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._launches = session.launches
        self._history = session.history

    def select(self, query: JobQuery, *, to_change: bool = False, ask: bool = True) -> Selection:
        """The jobs that the query names, or all of the user's if it names none.

        Raises UsageError for a job or group that does not exist. With `to_change`, raises
        NotYourJobError for a job that belongs to someone other than the query's user. Without
        `ask`, `best` and conditions go by what the history holds, and no platform is asked.
        """
        resolver = Resolver(self._session, query, to_change=to_change, ask=ask)
        return resolver.filtered(resolver.named())

    def ids_in_order(self, query: JobQuery) -> list[int]:
        """The jobs that the query's ids and selectors stand for. `best:3` is best first."""
        return Resolver(self._session, query, to_change=False, ask=True).filtered_in_order()

    def select_one(self, query: JobQuery) -> int:
        """The id of the one job that the query names. Raises UsageError if it names several."""
        ids = self.ids(self.select(query))
        if len(ids) != 1:
            raise UsageError(f"This takes one job, and that is {len(ids):,}. Name one by its id.")
        return ids[0]

    def select_or_latest_group(self, query: JobQuery) -> Selection:
        """The jobs for a table: those that are named, or else the group of the user's latest job.

        The query's conditions are left for the table to apply.
        """
        selected = Resolver(self._session, query, to_change=False, ask=True).named()
        if query.names_jobs:
            return selected
        with self._history.read() as connection:
            return selection.latest_group(connection, selected)

    def select_or_current_launches(self, query: JobQuery) -> Selection:
        """As `select`, but a query that names nothing means the active and the latest launches."""
        resolver = Resolver(self._session, query, to_change=False, ask=True)
        selected = resolver.named()
        if not query.names_jobs:
            with self._history.read() as connection:
                selected = selection.current_launches(connection, selected)
        return resolver.filtered(selected)

    def newest_attempts(self, jobs: Selection) -> Selection:
        with self._history.read() as connection:
            return selection.newest_attempts(connection, jobs)

    def refresh(
        self, jobs: Selection, *, ask: bool = True, trust_supervisors: bool = False
    ) -> SyncReport:
        """Ask the platforms about the jobs, and store the answers. See `sync.reconcile`."""
        report = reconcile.reconcile(
            self._launches, jobs, ask=ask, trust_supervisors=trust_supervisors
        )
        if ask:
            self._session.catch_up_with_uploads()
        return report

    def refresh_unless_busy(self, jobs: Selection, *, ask: bool = True) -> SyncReport:
        """As `refresh`, but it never waits for another command that is recording a large sweep."""
        report = reconcile.reconcile_unless_busy(self._launches, jobs, ask=ask)
        if ask:
            self._session.catch_up_with_uploads()
        return report

    def get(self, job_id: int, report: SyncReport | None = None) -> Job:
        """Raises UsageError if there is no such job. `report` says how current its state is."""
        record = job_views.require_record(self._history, job_id)
        return job_views.job(record, self._launches.of(record), report or SyncReport())

    def details(
        self, job_id: int, report: SyncReport | None = None, *, log_lines: int, max_outputs: int
    ) -> JobDetails:
        from caliban.client import job_details

        record = job_views.require_record(self._history, job_id)
        return job_details.details(
            self._launches, record, report or SyncReport(), log_lines, max_outputs
        )

    def iterate(
        self, jobs: Selection, report: SyncReport | None = None, *, last: int | None = None
    ) -> Iterator[Job]:
        """Oldest first, in memory that does not grow with their number."""
        report = report or SyncReport()
        with self._history.read() as connection:
            for record in queries.job_records(connection, jobs, last):
                yield job_views.job(record, self._launches.of(record), report)

    def ids(self, jobs: Selection) -> list[int]:
        with self._history.read() as connection:
            return queries.job_ids(connection, jobs)

    def exist(self, jobs: Selection) -> bool:
        with self._history.read() as connection:
            return queries.any_job(connection, jobs)

    def counts(self, jobs: Selection) -> dict[JobStatus, int]:
        with self._history.read() as connection:
            return queries.counts(connection, jobs)

    def planned_count(self, jobs: Selection) -> int:
        """How many more jobs the searches among these have yet to choose."""
        with self._history.read() as connection:
            return sum(search.planned for search in queries.searches(connection, jobs))

    def groups(self, jobs: Selection, last: int) -> list[GroupRecord]:
        """The newest groups that these jobs belong to, oldest first."""
        with self._history.read() as connection:
            ids = queries.xgroup_ids_of(connection, jobs)[-last:]
            return queries.group_records(connection, ids)

    def users(self) -> list[str]:
        """Everyone who has a job in the history."""
        with self._history.read() as connection:
            return sorted(queries.users_of(connection, Selection()))

    def overview(self, jobs: Selection, report: SyncReport, max_jobs: int | None) -> Overview:
        return overview.overview(self._launches, jobs, report, max_jobs)

    def latest_event(self) -> int:
        """Marks the present moment in the history, for `watch`."""
        with self._history.read() as connection:
            return queries.newest_event(connection)

    def watch(self, jobs: Selection, since_event: int | None = None) -> "Watch":
        """Follow jobs to their end. It reports the failures after `since_event`, or after now."""
        from caliban.client.watch import Watch

        if since_event is None:
            since_event = self.latest_event()
        return Watch(self._launches, jobs, since_event)

    @waiting.announced("asking the jobs to stop")
    def request_stop(self, jobs: Selection, grace: float | None = None) -> SyncReport:
        """Ask for the jobs to stop, without waiting. `grace` is the time until SIGKILL."""
        return reconcile.request_stop(self._launches, jobs, grace)

    def stop(self, jobs: Selection, grace: float | None = None) -> SyncReport:
        """Stop the jobs, and return once all that can be checked from here have ended.

        The others are given a few seconds, in which a supervisor elsewhere may stop them.
        """
        jobs = self.newest_attempts(jobs)  # A retry may have been queued since they were selected.
        with self._history.read() as connection:
            unfinished = queries.job_ids(connection, jobs.having(UNFINISHED))
        report = self.request_stop(jobs, grace)
        with waiting.announced("waiting for the jobs to end. After their grace, they are killed"):
            report = self._wait_until_stopped(jobs, report)
        self.watch(Selection(ids=unfinished)).wait_for_supervisors()
        return report

    def _wait_until_stopped(self, jobs: Selection, report: SyncReport) -> SyncReport:
        deadline = time.monotonic() + _SECONDS_FOR_OTHER_HOSTS
        while True:
            with self._history.read() as connection:
                in_flight = queries.in_flight(connection, jobs)
            stopping = [job.id for job in in_flight if job.stop_grace is not None]
            may_end_elsewhere = stopping and report.elsewhere and time.monotonic() < deadline
            if report.stale.issuperset(stopping) and not may_end_elsewhere:
                return report
            time.sleep(max(_STOP_POLL_INTERVAL, report.poll_interval))
            report = self.refresh(Selection(ids=stopping))

    def without_tagged(self, jobs: Selection, named: Collection[int]) -> Selection:
        """Leave out the jobs that have a tag, unless they are `named` by their ids."""
        with self._history.read() as connection:
            tagged = sorted(set(labels.tagged_ids(connection, jobs)) - set(named))
        if not tagged:
            return jobs
        self._session.notify(
            f"Passing over {phrases.job_ids(tagged)}: tagged, and not named by id."
        )
        return Selection(ids=sorted(set(self.ids(jobs)) - set(tagged)))

    def deletable_ids(self, jobs: Selection) -> list[int]:
        """Their ids. Raises CalibanError unless all of them have ended."""
        # In this order, a retry that is queued between the two queries cannot be deleted.
        ids = self.ids(jobs)
        unfinished = self.ids(jobs.having(UNFINISHED))
        if unfinished:
            raise CalibanError(
                f"Nothing was deleted, because these jobs have not ended: "
                f"{phrases.listed(unfinished)}. Stop them first, with caliban stop."
            )
        with self._history.read() as connection:
            needed = lineage.needed_parents(connection)
        if needed.keys() & set(ids):
            job_id = min(needed.keys() & set(ids))
            raise CalibanError(
                f"Nothing was deleted, because job {needed[job_id]} has yet to copy the outputs of "
                f"job {job_id}. Wait for it to start, or stop it."
            )
        return ids

    def delete(self, jobs: Selection) -> None:
        """Delete finished jobs, with their logs and outputs."""
        from caliban.launch import deletion

        finished = Selection(ids=self.deletable_ids(jobs))
        with waiting.announced("deleting the jobs and their files"):
            deletion.delete_jobs(self._launches, finished, self._session.notify)
