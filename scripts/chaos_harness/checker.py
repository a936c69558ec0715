"""Compares what Caliban reported with what the harness did, and with what the jobs logged.

Each job appends two lines to a log of its own, outside Caliban's records: "ID TIME started", and
"ID TIME EXIT_CODE" just before it exits. Here the last word of such a line is called an event.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

Job = dict[str, Any]  # As `status --json` prints it.
_MAX_START_SECONDS = 5  # How long a job may take to start, on a busy machine.
_FINAL_STATES = ("SUCCEEDED", "FAILED", "STOPPED", "LOST")


def has_ended(job: Job) -> bool:
    return job["status"] in _FINAL_STATES


class Checker:
    def __init__(self, keeps_outputs: bool = True) -> None:
        self.keeps_outputs = keeps_outputs
        # What the harness did.
        self.kills: Counter[str] = Counter()  # By kind of process.
        self.outages: Counter[str] = Counter()  # By the name of the service.
        self.outage_spans: list[tuple[float, float]] = []
        self.suspensions: Counter[str] = Counter()  # By kind of process.
        self.sweeps: Counter[str] = Counter()  # By kind of workload.
        self.sweep_sizes: dict[str, int] = {}  # By group.
        self.appended: dict[str, int] = {}  # The jobs that `--append` may have added to each.
        self.plain_groups: set[str] = set()  # These may be appended to, or be parents.
        self.searches: set[str] = set()
        self.pruned_groups: set[str] = set()
        self.stopped_groups: set[str] = set()
        self.deleted_jobs: set[int] = set()  # The delete may or may not have succeeded.
        self.killed_jobs: set[int] = set()
        self.orphaned_jobs: set[int] = set()  # Their shim or their engine's client was killed.
        self.idle_shims_killed = 0  # Each of these may have been about to receive a job.

        # What Caliban reported.
        self.announced_groups: set[str] = set()  # Their `run` said that it had recorded them.
        self.jobs: dict[int, Job] = {}  # The first final report of each job, or else the latest.
        self._reported_ended_at: dict[int, float] = {}
        self._faults: list[str] = []

    def record_status(self, jobs: Iterable[Job]) -> None:
        """Record a report. Reports may arrive out of order, so an unfinished job is no fault."""
        for job in jobs:
            job_id = job["id"]
            earlier = self.jobs.get(job_id)
            if not earlier or not has_ended(earlier):
                self.jobs[job_id] = job
            elif has_ended(job) and job["status"] != earlier["status"]:
                self.record_fault(f"job {job_id} was {earlier['status']}, then {job['status']}")
            if has_ended(job):
                self._reported_ended_at.setdefault(job_id, time.time())

    def record_stop(self, jobs: list[Job]) -> None:
        """Record the report of a `stop` that succeeded."""
        self.record_status(jobs)
        for job in jobs:
            if not has_ended(job):
                self.record_fault(f"stop returned while job {job['id']} was {job['status']}")

    def record_fault(self, fault: str) -> None:
        self._faults.append(fault)

    def faults(self, job_log: Path, final_jobs: list[Job]) -> Iterator[str]:
        """Describe every fault. `final_jobs` are all that the history holds at the end."""
        self.record_status(final_jobs)
        yield from self._faults

        events = defaultdict(list)
        for line in job_log.read_text().splitlines():
            id_text, logged_at, event = line.split()
            job_id = int(id_text)
            events[job_id].append(event)
            ended_at = self._reported_ended_at.get(job_id)
            if ended_at is not None and float(logged_at) > ended_at:
                yield f"job {job_id} ran on after it was said to have ended"

        for job_id in events.keys() - self.jobs.keys():
            yield f"job {job_id} ran unrecorded"
        for job_id in self.jobs.keys() - {job["id"] for job in final_jobs} - self.deleted_jobs:
            yield f"job {job_id} has gone from the history"
        for job_id, job in self.jobs.items():
            starts = events[job_id].count("started")
            if starts > 1:
                yield f"job {job_id} ran {starts} times"
            if "no-inputs" in events[job_id]:
                yield f"job {job_id} ran without the outputs of its parent"
            if not self._is_result_true(job, events[job_id]):
                result = f"{job['status']} ({job['message']})"
                yield f"job {job_id} is {result}, and wrote {events[job_id]}"
        yield from self._incomplete_sweeps()
        yield from self._missing_retries()
        yield from self._unexplained_losses()

    def _is_result_true(self, job: Job, events: list[str]) -> bool:
        if job["status"] == "SUCCEEDED":
            return "0" in events
        if job["status"] == "STOPPED":
            return job["xgroup"] in self.stopped_groups
        if job["status"] == "LOST":
            # Lost jobs that never started are left to `_unexplained_losses`, which counts them.
            return self._explains_loss(job) or not events
        if job["reason"] == "exit_code":
            return str(job["exit_code"]) in events
        if job["reason"] == "signal":
            return job["id"] in self.killed_jobs
        if job["reason"] == "could_not_start" and not events:
            if _lacks_parent_files(job):
                return bool(self.pruned_groups or self.deleted_jobs)
            return self._started_in_outage(job) or job["id"] in self.orphaned_jobs
        return False

    def _explains_loss(self, job: Job) -> bool:
        """Whether the harness did something that can make this job LOST."""
        if job["id"] in self.orphaned_jobs:
            return True
        # If a container is killed while its engine is cut off, it looks as if the engine had died.
        return job["id"] in self.killed_jobs and self._started_in_outage(job)

    def _started_in_outage(self, job: Job) -> bool:
        if not job["started"]:
            return False
        started = datetime.fromisoformat(job["started"]).timestamp()
        return any(begin - _MAX_START_SECONDS < started < end for begin, end in self.outage_spans)

    def _incomplete_sweeps(self) -> Iterator[str]:
        first_attempts = Counter(job["xgroup"] for job in self.jobs.values() if job["attempt"] == 1)
        for group in sorted({*first_attempts, *self.announced_groups}):
            size, count = self.sweep_sizes[group], first_attempts[group]
            is_cut_short = count < size and self._may_search_end_early(group)
            if count not in (size, size + self.appended.get(group, 0)) and not is_cut_short:
                yield f"{group} has {count} of its {size} jobs"

    def _may_search_end_early(self, group: str) -> bool:
        """A stop ends a search, and so does the deletion of all its jobs so far."""
        has_deleted = any(self.jobs[job_id]["xgroup"] == group for job_id in self.deleted_jobs)
        return group in self.searches and (group in self.stopped_groups or has_deleted)

    def _missing_retries(self) -> Iterator[str]:
        retried = {job["retry_of"] for job in self.jobs.values()}
        # A stop or a delete can rightly prevent a retry.
        excused_groups = self.stopped_groups | {
            self.jobs[job_id]["xgroup"] for job_id in self.deleted_jobs
        }
        for job_id, job in self.jobs.items():
            has_failed_once = job["status"] == "FAILED" and job["attempt"] == 1
            needs_retry = has_failed_once and not _lacks_parent_files(job)
            if needs_retry and job_id not in retried and job["xgroup"] not in excused_groups:
                yield f"job {job_id} failed, and was never retried"

    def _unexplained_losses(self) -> Iterator[str]:
        lost = [job for job in self.jobs.values() if job["status"] == "LOST"]
        unexplained = [job["id"] for job in lost if not self._explains_loss(job)]
        if len(unexplained) > self.idle_shims_killed:
            yield f"more jobs are LOST than idle shims were killed: {unexplained}"


def _lacks_parent_files(job: Job) -> bool:
    """Such a job is never submitted, and is not retried, since the files will not come back."""
    return job["reason"] == "could_not_start" and any(
        cause in str(job["message"]) for cause in ("been pruned", "been deleted")
    )
