"""Brings the laptop's copies of hosted launches up to date, and delivers requests to stop.

Each host is asked once, about all of its launches, and all hosts are asked at the same time. A look
never starts a job.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.hosts import protocol, release
from caliban.hosts.backend import portable_spec
from caliban.hosts.connection import connect, on_each
from caliban.hosts.protocol import LaunchQuery, LaunchReport, StopRequest
from caliban.platform.job_options import JobConfig
from caliban.snapshot.code_spec import CodeSpec
from caliban.states import NEVER_STARTED_MESSAGE, UNFINISHED, JobStatus, Reason
from caliban.store import (
    launch_hosts,
    mirrored_jobs,
    mirrored_metrics,
    queries,
    queues,
    reserved_ids,
)
from caliban.store.history import Connection, History
from caliban.store.launch_hosts import HostedLaunch, Remote
from caliban.store.mirrored_jobs import JobDefinition, moves
from caliban.store.records import LaunchRecord, LiveJob, Selection

_MIN_POLL_INTERVAL = 0.25
_POLL_INTERVAL_WHILE_UNREACHABLE = 1.0
# When nothing has changed, the time of the check is stored at most this often.
_CHECK_TIME_INTERVAL = timedelta(seconds=60)
_NOT_STARTED = (JobStatus.QUEUED, JobStatus.SUBMITTING)
_LOST_MESSAGE = "Its host no longer has it, so how it ended is unknown. resubmit runs it again."
_NO_HISTORY = (
    "It has no record of your jobs. Its disk may not be mounted, or the name may now lead to "
    "another machine. If they are gone for good: caliban hosts --forget {}"
)


@dataclass
class Findings:
    """What a look found out, beyond the states that it stored."""

    checked: list[int] = field(default_factory=list)  # Job ids.
    stale: list[int] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # By what could not be asked.
    paused: list[int] = field(default_factory=list)  # Launches whose supervisor there has died.
    not_handed_over: list[int] = field(default_factory=list)  # Launches, in whole or in part.
    poll_interval: float = _MIN_POLL_INTERVAL


@dataclass(frozen=True)
class _Known:
    """A launch as the laptop had it just before asking."""

    record: LaunchRecord
    hosted: HostedLaunch
    unfinished: dict[int, LiveJob]  # By number.
    is_held: bool
    query: LaunchQuery


def look(
    history: History,
    launches: Sequence[tuple[LaunchRecord, HostedLaunch]],
    trust_supervisors: bool = False,
) -> Findings:
    """With `trust_supervisors`, a host does not ask its platform about a supervised launch."""
    by_remote: dict[Remote, list[_Known]] = defaultdict(list)
    with history.read() as connection:
        for record, hosted in launches:
            by_remote[hosted.remote].append(_read(connection, record, hosted))

    def ask(remote: Remote) -> protocol.HostReport:
        known = by_remote[remote]
        configs = [LaunchConfig.parse(launch.record.options) for launch in known]
        features = set().union(*map(release.features_to_look, configs))
        request = protocol.Look([launch.query for launch in known], trust_supervisors)
        return connect(remote, features).call(request)

    findings = Findings()
    for remote, answer in zip(by_remote, on_each(ask, by_remote), strict=True):
        known = by_remote[remote]
        jobs = [job for launch in known for job in launch.unfinished.values()]
        if isinstance(answer, CalibanError):
            problem = str(answer)
        elif answer.launches.keys() != {launch.record.token for launch in known}:
            problem = "It answered about other launches."
        elif not answer.has_history and any(job.checked for job in jobs):
            problem = _NO_HISTORY.format(remote.destination)
        else:
            _store(history, remote, known, answer, findings)
            continue
        findings.problems[remote.destination] = problem
        findings.stale += [job.id for job in jobs]
        findings.poll_interval = max(findings.poll_interval, _POLL_INTERVAL_WHILE_UNREACHABLE)
    return findings


def _read(connection: Connection, record: LaunchRecord, hosted: HostedLaunch) -> _Known:
    numbers = mirrored_jobs.ids_by_number(connection, [record.id])
    jobs = mirrored_jobs.live_jobs(connection, Selection(launches=[record.id], statuses=UNFINISHED))
    unfinished = {job.number: job for job in jobs}
    query = LaunchQuery(
        token=record.token,
        ended=sorted(numbers.keys() - unfinished.keys()),
        unfinished={job.number: mirrored_jobs.checksum(job) for job in jobs},
        stops=[
            StopRequest(job.number, job.stop_grace, moves(job), may_be_on_its_way=not job.checked)
            for job in jobs
            if job.stop_grace is not None
        ],
        search_stop_grace=hosted.search_stop_grace,
    )
    return _Known(record, hosted, unfinished, queues.is_held(connection, record.id), query)


def _store(
    history: History,
    remote: Remote,
    known: Sequence[_Known],
    answer: protocol.HostReport,
    findings: Findings,
) -> None:
    now = datetime.now()
    stale = set(answer.stale)
    reports = [(launch, answer.launches[launch.record.token]) for launch in known]
    to_store = [(launch, report) for launch, report in reports if _has_news(launch, report, now)]
    if to_store:
        with history.write() as connection:
            for launch, report in to_store:
                _LaunchUpdate(connection, launch, report, now).store(stale)
            ids = mirrored_jobs.ids_by_number(connection, [launch.record.id for launch in known])
            readings = {ids[each.number]: each for each in answer.readings if each.number in ids}
            mirrored_metrics.apply(connection, readings)
    for launch, report in reports:
        launch_id = launch.record.id
        for job in launch.unfinished.values():
            (findings.stale if job.number in stale else findings.checked).append(job.id)
        if report.is_paused:
            findings.paused.append(launch_id)
        if (report.absent or report.released) and awaits_hand_over(history, launch_id):
            findings.not_handed_over.append(launch_id)
    for platform, problem in answer.problems.items():
        findings.problems[f"{platform} from {remote.destination}"] = problem
    findings.poll_interval = max(findings.poll_interval, answer.poll_interval)


def _has_news(launch: _Known, report: LaunchReport, now: datetime) -> bool:
    """Most looks while following find nothing, and should not take the history's write lock."""
    is_overdue = any(
        job.checked is None or abs(now - job.checked) > _CHECK_TIME_INTERVAL
        for job in launch.unfinished.values()
    )
    has_changes = bool(report.states or report.absent or report.released)
    is_search = LaunchConfig.parse(launch.record.options).search.needs_one_supervisor
    is_steered = (report.parallel, report.is_held) != (launch.record.parallel, launch.is_held)
    return is_overdue or has_changes or is_search or is_steered


def awaits_hand_over(history: History, launch_id: int) -> bool:
    """Whether the launch has jobs that are not known to have reached its host."""
    queued = Selection(launches=[launch_id], statuses=[JobStatus.QUEUED])
    with history.read() as connection:
        return any(job.checked is None for job in mirrored_jobs.live_jobs(connection, queued))


class _LaunchUpdate:
    """Stores one host's report on one launch, in the caller's transaction."""

    def __init__(
        self, connection: Connection, known: _Known, report: LaunchReport, now: datetime
    ) -> None:
        self._connection = connection
        self._known = known
        self._report = report
        self._now = now
        self._launch = known.record
        self._is_imported = known.hosted.is_imported

    def store(self, stale: set[int]) -> None:
        connection, report = self._connection, self._report
        if not queries.launch_ids(connection, self._launch.token):
            return  # It has just been deleted.
        self._add_new_jobs()
        jobs = self._jobs_as_they_are_now()
        reported = [(jobs[state.number], state) for state in report.states if state.number in jobs]
        mirrored_jobs.apply_states(connection, reported, self._now)
        unchanged = (jobs.keys() & self._known.unfinished.keys()) - stale
        unchanged -= {*report.absent, *report.released}
        mirrored_jobs.confirm(connection, [jobs[number].id for number in unchanged], self._now)
        self._settle_missing_jobs(jobs)
        if report.is_known:
            mirrored_jobs.update_launch(
                connection, self._launch.id, report.planned, report.halted, report.parallel
            )
            queues.set_held(connection, self._launch.id, report.is_held)
        elif not self._jobs_as_they_are_now():  # Its search can never begin, or go on.
            mirrored_jobs.update_launch(connection, self._launch.id, 0, None, self._launch.parallel)

    def _jobs_as_they_are_now(self) -> dict[int, LiveJob]:
        """The unfinished ones by number, less any that have moved since the host was asked."""
        own = Selection(launches=[self._launch.id], statuses=UNFINISHED)
        before = self._known.unfinished
        return {
            job.number: job
            for job in mirrored_jobs.live_jobs(self._connection, own)
            if moves(job) == moves(before.get(job.number, job))
        }

    def _add_new_jobs(self) -> None:
        """These are retries and trials that the host has added, or all jobs after an import."""
        connection, new = self._connection, self._report.new
        if not new:
            return
        imported_ids = None
        if self._is_imported:
            siblings = launch_hosts.imported_from(connection, self._known.hosted.history)
            imported_ids = mirrored_jobs.ids_by_number(connection, siblings)
            present = set(mirrored_jobs.ids_by_number(connection, [self._launch.id]))
        else:
            numbers = [job.number for job in new]
            present = set(queries.job_ids(connection, Selection(ids=numbers)))
            # Any other number may be the id of some later job here.
            block = reserved_ids.block_of(connection, self._launch.id)
            assert block
            present.update(number for number in numbers if not block.first <= number <= block.last)
        jobs = [(job, self._spec(job)) for job in new if job.number not in present]
        mirrored_jobs.add(connection, self._launch, jobs, imported_ids)

    def _spec(self, job: JobDefinition) -> dict[str, Any]:
        command = CodeSpec.parse(self._launch.container_spec).command
        return portable_spec([*command, *job.args], JobConfig.parse(self._launch.options))

    def _settle_missing_jobs(self, jobs: Mapping[int, LiveJob]) -> None:
        connection, report = self._connection, self._report
        # Only a job that the host had before it was asked can be lost. Another may be on its way.
        had = {number for number, job in self._known.unfinished.items() if job.checked}
        # What a host gave up before the job's last move says nothing about it now.
        given_up = {
            number
            for number, job in jobs.items()
            if report.released.get(number, -1) >= moves(job) and job.status in _NOT_STARTED
        }
        missing = {*report.absent, *report.released} - given_up
        lost = [jobs[number].id for number in had.intersection(missing, jobs)]
        mirrored_jobs.end(connection, lost, JobStatus.LOST, Reason.LOST, _LOST_MESSAGE)

        released = [jobs[number] for number in sorted(given_up)]
        to_stop = [job.id for job in released if job.stop_grace is not None]
        mirrored_jobs.end(
            connection, to_stop, JobStatus.STOPPED, Reason.STOPPED, NEVER_STARTED_MESSAGE
        )
        others = [job for job in released if job.stop_grace is None]
        if self._is_imported:  # The laptop that launched them has moved them to another host.
            mirrored_jobs.remove(connection, [job.id for job in others])
        else:  # A move was cut short, or is under way. They are ours again, to hand over anew.
            mirrored_jobs.reassign(connection, others, self._launch, is_a_move=True)
