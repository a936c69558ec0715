"""The supervisor: one background process for each launch, which submits its queued jobs.

It repeats a round of three steps:

1. Poll the platform about the jobs in flight, and store what has changed.
2. Claim as many queued jobs as `admission` allows, by committing them as SUBMITTING.
3. Give those jobs their files (see `staging`), submit them, and store the outcomes.

Between rounds it stores the metrics of the jobs that have ended.

A job is claimed before it is submitted. If the supervisor dies in between, the next process to poll
asks the platform for the job by name, and either adopts it or puts it back in the queue. So no job
is submitted twice, and nothing in memory matters: the supervisor can be killed at any moment, and
`caliban resume` starts another. It holds the launch's lease, so there is never more than one.

It exits once it has nothing left to decide, which on a cluster may be long before the jobs end.
It also exits when its queue is paused and no job is left in flight.
"""

import os
import sys
import time
from contextlib import suppress
from datetime import datetime

from caliban.config.launch_options import NOTIFY
from caliban.errors import CalibanError
from caliban.platform.api import Busy, JobRef, Refused, Rejected
from caliban.runtime import processes
from caliban.search.controller import SearchController
from caliban.states import IN_FLIGHT, JobStatus
from caliban.store import queries, transitions
from caliban.store.history import History
from caliban.store.records import LaunchRecord, LiveJob, Selection
from caliban.store.transitions import Change
from caliban.supervisor import standby
from caliban.supervisor.admission import Admission
from caliban.supervisor.metric_backlog import MetricBacklog
from caliban.supervisor.notifier import Notifier
from caliban.supervisor.prefetcher import ClaimPrefetcher
from caliban.supervisor.staging import Stager
from caliban.sync import background, logs, observations
from caliban.sync.launches import Launch, Launches
from caliban.sync.lease import SupervisorLease

_MAX_BATCH = 500  # The most jobs in one call to a backend.
# Seconds between rounds. The delay doubles while nothing happens, up to one of the maximums.
_NO_DELAY = 0.001
_MIN_DELAY = 0.05
_MAX_DELAY = 2.0
_MAX_DELAY_WHILE_BUSY = 0.4
# With early stopping, the delay is this share of the time since the newest job was submitted. So a
# losing job runs on for little of its time, and long jobs are not looked at needlessly often.
_EARLY_STOPPING_DELAY_SHARE = 0.01
_MAX_DELAY_WITH_EARLY_STOPPING = 0.4


def main() -> None:
    """The process's one argument is the id of its launch. It inherits the locked lease.

    With no argument, it is a `standby`.
    """
    launch_id = int(sys.argv[1]) if sys.argv[1:] else standby.wait_for_launch()
    if launch_id is not None:
        supervisor = background.when_online(lambda: _connect(launch_id))
        if supervisor:
            supervisor.run()
    # Commands take a free lease to mean that this process is gone, so skip Python's slow shutdown.
    os._exit(0)


def _connect(launch_id: int) -> "Supervisor | None":
    """Returns None if the launch was stopped and deleted while this process was starting."""
    history = History.open()
    with history.read() as connection:
        records = queries.launch_records(connection, [launch_id])
    return Supervisor(history, records[0]) if records else None


class Supervisor:
    def __init__(self, history: History, record: LaunchRecord) -> None:
        environ = SupervisorLease(history.token, record.token).saved_environment() or {}
        notify_url = environ.pop(NOTIFY.variable, None)
        self._history = history
        self._launch = Launch(history, record.platform, record, environ)
        launches = Launches(history)
        self._admission = Admission(launches, self._launch)
        self._stager = Stager(launches, self._launch)
        self._notifier = Notifier(history, self._launch, notify_url) if notify_url else None
        self._has_left_paused_queue = False
        self._search = SearchController.for_launch(launches, self._launch)
        self._metric_backlog = MetricBacklog(launches)
        self._prefetcher = ClaimPrefetcher(history, self._launch)
        self._delay = _MIN_DELAY
        self._last_submitted_at = time.monotonic()
        # The platform turned the last submission away, so only one job at a time is offered.
        self._is_platform_busy = False
        self._has_more_to_submit = False
        # The outcomes of submissions wait here if the history cannot be written just now.
        self._unsaved_outcomes: list[Change] = []
        # Why the platform would refuse every job of the launch, if it has said so.
        self._refusal: str | None = None
        self._last_logged_error = ""
        if self._launch.backend.on_this_host:
            processes.become_subreaper()  # So it adopts the jobs of a shim that is killed.

    def run(self) -> None:
        self._launch.lease.note_own_pid()
        # The lease's file is gone only if the user has removed the whole home.
        while self._launch.lease.exists():
            try:
                if not self._run_round():
                    self._metric_backlog.store_all()
                    if self._notifier and not self._has_left_paused_queue:
                        self._notifier.report_end()
                    break
                if self._notifier:
                    self._notifier.report_first_failure()
                self._metric_backlog.store_some()
            except CalibanError as error:  # Nothing has changed, so trying again is safe.
                self._log_error(error)
            self._wait_for_next_round()
        self._launch.backend.close()
        if self._notifier:
            self._notifier.close()
        self._history.close()
        if os.fstat(sys.stderr.fileno()).st_size == 0:
            self._launch.supervisor_log.unlink(missing_ok=True)
        if not self._has_left_paused_queue:  # Otherwise `resume` needs the saved environment.
            self._launch.lease.remove()

    def _wait_for_next_round(self) -> None:
        if self._launch.config.search.early_stop:
            age = time.monotonic() - self._last_submitted_at
            longest = min(_EARLY_STOPPING_DELAY_SHARE * max(age, 1), _MAX_DELAY_WITH_EARLY_STOPPING)
        elif self._is_platform_busy or self._admission.waits_for_others:
            longest = _MAX_DELAY_WHILE_BUSY
        else:
            longest = _MAX_DELAY
        shortest = 0 if self._has_more_to_submit else self._launch.backend.pace
        self._launch.backend.wait(max(min(self._delay, longest), shortest))
        self._delay = min(2 * self._delay, _MAX_DELAY)

    def _run_round(self) -> bool:
        """Poll, claim and submit once. Returns whether another round is needed."""
        self._has_more_to_submit = False
        self._save_outcomes()
        if self._search:
            self._search.stop_losing_jobs()

        self._admission.refresh()
        polled, changes = self._poll()
        left_platform = {change.job.id for change in changes if change.status not in IN_FLIGHT}
        in_flight = [job for job in polled if job.id not in left_platform]
        with self._history.read() as connection:
            free_slots = self._admission.free_slots(connection, len(in_flight))
        batch_limit = 1 if self._is_platform_busy and not left_platform else _MAX_BATCH
        can_submit = min(free_slots, batch_limit)
        if not changes and not can_submit and not self._extra_claims():
            return bool(polled) or self._must_wait_for_a_slot()

        # One commit serves both, and a retry that a failure queues can be claimed at once.
        with self._history.write() as connection:
            transitions.apply(connection, changes)
            # Another process may have paused the queue, or taken a slot, since we last looked.
            free_slots = self._admission.free_slots(connection, len(in_flight))
            can_submit = min(can_submit, free_slots)
            to_claim = can_submit + self._extra_claims()
            claimed = transitions.claim(connection, self._launch.id, to_claim) if to_claim else []
        for change in changes:
            if change.status.is_terminal():
                self._metric_backlog.add(change.job.id)
        if left_platform:
            self._delay = _MIN_DELAY
            if self._search:
                self._search.halt_if_metric_is_missing()

        if not claimed:
            self._is_platform_busy = False
            return not can_submit or self._handle_empty_queue(polled, in_flight)
        self._submit(claimed, in_flight)
        self._has_more_to_submit = len(claimed) < free_slots and not self._is_platform_busy
        if len(claimed) > can_submit:  # Claim the next batch while these jobs are running.
            self._delay = _NO_DELAY
        return True

    def _extra_claims(self) -> int:
        admission = self._admission
        is_plain_queue = not (admission.is_paused or admission.is_shared or self._stager.has_work)
        if self._is_platform_busy or self._search or not is_plain_queue:
            return 0
        return self._prefetcher.extra_claims()

    def _must_wait_for_a_slot(self) -> bool:
        """No job is in flight, and none may start. Returns whether another round is needed."""
        with self._history.read() as connection:
            if not queries.unfinished_launches(connection, Selection(launches=[self._launch.id])):
                return False
        if self._admission.is_paused:
            self._has_left_paused_queue = self._admission.leave_paused_queue()
        return not self._has_left_paused_queue

    def _poll(self) -> tuple[list[LiveJob], list[Change]]:
        """The jobs that the history has in flight, and what has changed about them."""
        with self._history.read() as connection:
            jobs = queries.in_flight_of_launch(connection, self._launch.id)
        changes = observations.poll(self._launch, jobs)
        self._prefetcher.note_ended_jobs(sum(change.status.is_terminal() for change in changes))
        if self._launch.backend.replicas():
            # A platform may delete one replica's log the moment that another replica ends.
            running = [self._launch.ref(job) for job in jobs if job.status is JobStatus.RUNNING]
            with suppress(CalibanError):
                logs.archive(self._launch, running, have_ended=False)
        return jobs, changes

    def _handle_empty_queue(self, polled: list[LiveJob], in_flight: list[LiveJob]) -> bool:
        """There is a free slot and no job for it. Returns whether another round is needed."""
        if self._search and self._search.has_trials_left():
            self._has_more_to_submit = self._search.queue_next_trial()
            self._delay = _NO_DELAY
            return True
        may_return_to_queue = any(job.status is JobStatus.SUBMITTING for job in polled)
        if self._admission.has_waiting_children:
            return True
        return may_return_to_queue or (bool(in_flight) and self._must_see_jobs_end())

    def _must_see_jobs_end(self) -> bool:
        config, backend = self._launch.config, self._launch.backend
        return (
            backend.on_this_host  # Only this host can pass a stop request on to a local job.
            or config.retries > 0
            or self._notifier is not None
            or config.search.early_stop is not None
            or bool(backend.replicas())  # A replica that keeps crashing must be ended.
        )

    def _submit(self, claimed: list[LiveJob], in_flight: list[LiveJob]) -> None:
        for batch in self._prefetcher.batches(claimed, in_flight, self._admission.limit):
            self._submit_batch(batch)
            if self._is_platform_busy or self._refusal:
                break
        self._save_outcomes()

    def _stage(self, claimed: list[LiveJob]) -> tuple[list[LiveJob], list[JobRef]]:
        """The jobs that are ready to submit. The others fail, or go back to the queue."""
        ready: list[tuple[LiveJob, JobRef]] = []
        for job in claimed:
            staged = self._stager.stage(job)
            if isinstance(staged, Busy | Rejected):
                self._unsaved_outcomes.append(observations.change_after_staging(job, staged))
            else:
                ready.append((job, staged))
        if ready and self._stager.has_work:  # A long copy leaves time for a stop to be requested.
            with self._history.read() as connection:
                jobs = queries.in_flight_of_launch(connection, self._launch.id)
            stopping = {job.id for job in jobs if job.stop_grace is not None}
            ready = [(job, ref) for job, ref in ready if job.id not in stopping]
        return [job for job, _ in ready], [ref for _, ref in ready]

    def _submit_batch(self, claimed: list[LiveJob]) -> None:
        batch, refs = self._stage(claimed)
        if not batch:
            self._is_platform_busy = True  # So that the next try comes after a pause.
            return
        try:
            outcomes = self._launch.backend.submit(refs)
        except CalibanError as error:
            # The platform may or may not have the jobs. They stay SUBMITTING, and the next poll
            # asks for them by name.
            columns = {"message": f"Waiting for the platform: {error}"}
            self._unsaved_outcomes += [Change(job, JobStatus.SUBMITTING, columns) for job in batch]
            self._is_platform_busy = True
            self._log_error(error)
            return
        for job, outcome in zip(batch, outcomes, strict=True):
            self._unsaved_outcomes.append(observations.change_after_submit(job, outcome))
        refusals = [outcome for outcome in outcomes if isinstance(outcome, Refused)]
        self._refusal = str(refusals[0]) if refusals else None
        turned_away = sum(isinstance(outcome, Busy) for outcome in outcomes)
        self._is_platform_busy = turned_away > 0
        if turned_away < len(outcomes):
            self._last_submitted_at = time.monotonic()
            self._delay = _MIN_DELAY

    def _save_outcomes(self) -> None:
        if not self._unsaved_outcomes:
            return
        with self._history.write() as connection:
            transitions.apply(connection, self._unsaved_outcomes)
            if self._refusal:
                transitions.stop_refused(connection, self._launch.id, self._refusal)
        self._unsaved_outcomes = []

    def _log_error(self, error: CalibanError) -> None:
        """Write to the supervisor's log. An error that repeats every round is written once."""
        message = str(error)
        if message == self._last_logged_error:
            return
        self._last_logged_error = message
        with suppress(OSError):  # The error may well be a full disk.
            os.write(2, os.fsencode(f"{datetime.now():%Y-%m-%d %H:%M:%S} {message}\n"))
