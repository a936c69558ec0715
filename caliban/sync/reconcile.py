"""Brings the stored states of jobs up to date with their platforms.

Any command that reports on jobs does this first. It finishes stops that were requested, and it
never starts a job.
"""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime

from caliban._os import waiting
from caliban.config import home
from caliban.errors import CalibanError, HistoryError
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus
from caliban.store import launch_hosts, queries, queues, reserved_ids, transitions
from caliban.store.records import LiveJob, Selection
from caliban.sync import observations
from caliban.sync.launches import Launch, Launches
from caliban.sync.lease import SupervisorLease

_READING_SECONDS = 1.0


@dataclass
class SyncReport:
    """What reconciling found out, beyond the states that it stored."""

    checked: dict[int, datetime] = field(default_factory=dict)  # When, by job id.
    ended: list[int] = field(default_factory=list)  # The jobs that were just seen to end.
    stale: set[int] = field(default_factory=set)  # The jobs that could not be checked.
    unreachable: dict[str, str] = field(default_factory=dict)  # What went wrong, by platform.
    # These have jobs that can be checked only from another machine or another home.
    elsewhere: set[Launch] = field(default_factory=set)
    poll_interval: float = 0  # The least seconds to wait before asking the platforms again.
    paused: list[Launch] = field(default_factory=list)  # These have a queue and no supervisor.
    # Those among them whose queued jobs have not reached the host that is to run them.
    not_handed_over: list[Launch] = field(default_factory=list)
    asked_hosts: bool = False  # Whether any of the jobs were launched with `--host`.
    held: set[Launch] = field(default_factory=set)  # The user has paused these, with `pause`.
    supervised: set[Launch] = field(default_factory=set)  # These have a supervisor on this host.
    suspended: dict[Launch, int] = field(default_factory=dict)  # The pids of stopped supervisors.
    # No platform was asked, because storing the answers would have meant waiting for a long write.
    skipped_for_long_write: bool = False


def reconcile(
    launches: Launches, selection: Selection, *, ask: bool = True, trust_supervisors: bool = False
) -> SyncReport:
    """Ask the platforms about the selected jobs that are in flight, and store the answers.

    Without `ask`, only paused queues are looked for. With `trust_supervisors`, launches that have
    a live supervisor are skipped, since it is polling them already.
    """
    report = SyncReport()
    jobs_by_launch = defaultdict(list)
    if ask:
        with launches.history.read() as connection:
            in_flight = queries.in_flight(connection, selection)
        for job in in_flight:
            if not launches.of(job).hosted:
                jobs_by_launch[launches.of(job)].append(job)
    for launch, jobs in jobs_by_launch.items():
        try:
            with waiting.announced(f"waiting for {launch.platform.lower()} to answer"):
                _reconcile_launch(launches, launch, jobs, report, trust_supervisors)
        except HistoryError:
            raise
        except Exception as error:  # A broken plug-in must not hide the other platforms' jobs.
            report.stale.update(job.id for job in jobs)
            problem = str(error) if isinstance(error, CalibanError) else repr(error)
            report.unreachable[launch.platform] = problem
    if ask:
        _look_at_hosts(launches, selection, report, trust_supervisors)
    _store_metrics_of_ended_jobs(launches, report)
    _find_paused(launches, selection, report)
    for launch in report.supervised:
        if pid := launch.lease.suspended_holder():
            report.suspended[launch] = pid
    remove_finished_leases(launches)
    return report


def reconcile_unless_busy(
    launches: Launches, selection: Selection, *, ask: bool = True
) -> SyncReport:
    """Reconcile for a report, which should be out of date rather than wait for a long write."""
    if not ask or not launches.history.is_long_write_running():
        return reconcile(launches, selection, ask=ask)
    report = reconcile(launches, selection, ask=False)
    report.skipped_for_long_write = True
    with launches.history.read() as connection:
        report.stale.update(queries.job_ids(connection, selection.having(IN_FLIGHT)))
    return report


def find_jobs_added_on_hosts(
    launches: Launches, selection: Selection, ids: range | None = None
) -> dict[str, str]:
    """Learn of the retries and trials that hosts have added to these launches since the last look.

    With `ids`, a host is asked only if it could have given out one of them. Returns what went
    wrong, by what could not be asked.
    """
    growing = []
    with launches.history.read() as connection:
        if not launch_hosts.any_exist(connection):
            return {}
        for record in queries.unfinished_launches(connection, selection):
            launch = launches.from_record(record)
            if not launch.hosted or not (launch.config.retries or launch.config.search.space):
                continue
            block = reserved_ids.block_of(connection, launch.id)
            if ids is None or block is None or (ids.start <= block.last and block.first < ids.stop):
                growing.append(launch.id)
    return reconcile(launches, Selection(launches=growing)).unreachable if growing else {}


def request_stop(
    launches: Launches, selection: Selection, grace: float | None = None
) -> SyncReport:
    """Commit a request to stop the jobs, and pass it on to their platforms. It does not wait.

    If this process dies in between, the next one to reconcile these jobs passes the request on.
    """
    with launches.history.write() as connection:
        transitions.request_stop(connection, selection, grace)
    return reconcile(launches, selection)


def remove_finished_leases(launches: Launches) -> None:
    """Delete the environments that dead supervisors left, once no job can need them."""
    for lease in SupervisorLease.with_saved_environments(launches.history.token):
        with lease.keep_free() as is_free, launches.history.read() as connection:
            if not is_free:
                continue
            ids = queries.launch_ids(connection, lease.launch_token)
            if not queries.unfinished_launches(connection, Selection(launches=ids)):
                lease.remove()


def _reconcile_launch(
    launches: Launches,
    launch: Launch,
    jobs: list[LiveJob],
    report: SyncReport,
    trust_supervisor: bool,
) -> None:
    if not launch.can_be_polled:
        report.stale.update(job.id for job in jobs)
        report.elsewhere.add(launch)
        return
    # The lease of a launch from another host cannot be seen, so it is taken to be held.
    with launch.lease.keep_free() if launch.is_from_here else nullcontext(False) as is_free:
        if launch.is_from_here and not is_free:
            report.supervised.add(launch)
            if trust_supervisor and not launch.lease.suspended_holder():
                return
        if not is_free:  # A supervisor may be about to submit these, so absence proves nothing.
            jobs = [job for job in jobs if job.status is not JobStatus.SUBMITTING]
        changes = observations.poll(launch, jobs)
        if changes:
            with launches.history.write() as connection:
                transitions.apply(connection, changes)
        report.ended += [change.job.id for change in changes if change.status.is_terminal()]
        lingering = [change.job.id for change in changes if observations.has_pending_status(change)]
        if lingering:  # Their results are committed now, so a second poll may stop them.
            with launches.history.read() as connection:
                to_stop = queries.in_flight(connection, Selection(ids=lingering))
            observations.poll(launch, to_stop)
    report.poll_interval = max(report.poll_interval, launch.backend.pace)
    report.checked.update(dict.fromkeys((job.id for job in jobs), datetime.now()))


def _look_at_hosts(
    launches: Launches, selection: Selection, report: SyncReport, trust_supervisors: bool
) -> None:
    """A host's queued jobs are asked about too, since it starts them by itself."""
    with launches.history.read() as connection:
        if not launch_hosts.any_exist(connection):
            return
        records = queries.unfinished_launches(connection, selection)
        hosted = {record.id: launches.from_record(record) for record in records}
        own = {each.launch_id: each for each in launch_hosts.of_user(connection, home.user())}
        others = [launch for launch in hosted.values() if launch.hosted and launch.id not in own]
        of_others = Selection(launches=[launch.id for launch in others], statuses=UNFINISHED)
        report.stale.update(queries.job_ids(connection, of_others))
    report.elsewhere.update(others)
    to_ask = [(record, own[record.id]) for record in records if record.id in own]
    if not to_ask:
        return
    from caliban.hosts import mirror

    # A lease that is held here means that another command is handing the launch over.
    being_handed_over = {record.id for record, _ in to_ask if hosted[record.id].lease.is_held()}
    findings = mirror.look(launches.history, to_ask, trust_supervisors)
    report.asked_hosts = True
    report.checked.update(dict.fromkeys(findings.checked, datetime.now()))
    report.stale.update(findings.stale)
    report.unreachable.update(findings.problems)
    report.poll_interval = max(report.poll_interval, findings.poll_interval)
    kept_back = [id_ for id_ in findings.not_handed_over if id_ not in being_handed_over]
    report.not_handed_over += [hosted[id_] for id_ in kept_back]
    report.paused += [hosted[id_] for id_ in sorted({*kept_back, *findings.paused})]


def _store_metrics_of_ended_jobs(launches: Launches, report: SyncReport) -> None:
    """Then they outlive the jobs' files. What is not reached in time is read when it is needed."""
    if report.ended:
        from caliban.sync import ingestion

        ingestion.refresh(launches, Selection(ids=report.ended), seconds=_READING_SECONDS)


def _find_paused(launches: Launches, selection: Selection, report: SyncReport) -> None:
    queued = [JobStatus.QUEUED]
    with launches.history.read() as connection:
        for record in queries.unfinished_launches(connection, selection, queued):
            launch = launches.from_record(record)
            if queues.is_held(connection, launch.id):
                report.held.add(launch)
            if not launch.is_from_here:
                continue
            with launch.lease.keep_free() as is_free:
                if not is_free:
                    report.supervised.add(launch)
                    continue
                # The supervisor may have emptied the queue and exited since the first query.
                in_this_launch = selection._replace(launches=[launch.id])
                if queries.unfinished_launches(connection, in_this_launch, queued):
                    report.paused.append(launch)
