"""Moves queued jobs from a sweep's busy hosts to its idle ones, while a command follows it.

A move has three steps: the job's host gives it up, the laptop's history puts it in the other host's
launch, and that host is offered it. Whichever step is cut short, at most one host has the job. The
next look finds one that no host has, and it is then handed over like any other.
"""

from collections import defaultdict
from collections.abc import Sequence

from caliban.config import home
from caliban.errors import CalibanError
from caliban.hosts import balancing, protocol
from caliban.hosts.balancing import Load
from caliban.hosts.connection import connect
from caliban.launch import hosted
from caliban.states import IN_FLIGHT, UNFINISHED, JobStatus, Reason
from caliban.store import launch_hosts, mirrored_jobs, queries
from caliban.store.history import History
from caliban.store.records import JobRecord, Selection
from caliban.sync.launches import Launch, Launches
from caliban.sync.reconcile import SyncReport

_BLOCKING_REASONS = (Reason.WAITING_FOR_GPU, Reason.PLATFORM_BUSY)


def rebalance(launches: Launches, selection: Selection, report: SyncReport) -> None:
    """`report` is that of a look just before. It is amended with what has been handed over."""
    history = launches.history
    for sweep in _sweeps(launches, selection):
        reachable = [launch for launch in sweep if launch.host not in report.unreachable]
        if not report.held.isdisjoint(sweep):  # The user has paused it.
            continue
        waiting = [launch for launch in reachable if launch in report.not_handed_over]
        running = [launch for launch in reachable if launch not in report.paused]
        loads = [_load(history, launch) for launch in running]
        for move in balancing.moves(loads):
            source, target = running[move.source], running[move.target]
            if _move(history, source, target, move.job_ids) and target not in waiting:
                waiting.append(target)
        errors = hosted.hand_over(history, waiting, notify=lambda notice: None)
        for launch in waiting:
            if launch in errors:
                report.unreachable[launch.host] = str(errors[launch])
            elif launch in report.paused:
                report.paused.remove(launch)


def _sweeps(launches: Launches, selection: Selection) -> list[list[Launch]]:
    """The launches of each selected sweep that has several hosts, and jobs still queued."""
    with launches.history.read() as connection:
        queued = queries.unfinished_launches(connection, selection, [JobStatus.QUEUED])
        by_sweep = defaultdict(list)
        for launch in launch_hosts.of_user(connection, home.user()):
            if launch.sweep:
                by_sweep[launch.sweep].append(launch.launch_id)
        queued_ids = {record.id for record in queued}
        return [
            list(map(launches.from_record, queries.launch_records(connection, ids)))
            for ids in by_sweep.values()
            if len(ids) > 1 and not queued_ids.isdisjoint(ids)
        ]


def _load(history: History, launch: Launch) -> Load:
    own_jobs = Selection(launches=[launch.id], statuses=UNFINISHED)
    with history.read() as connection:
        jobs = list(queries.job_records(connection, own_jobs))
        records = queries.launch_records(connection, [launch.id])
    queued = [job for job in jobs if job.status is JobStatus.QUEUED]
    return Load(
        capacity=records[0].parallel if records else 0,  # It may have just been deleted.
        in_flight=sum(job.status in IN_FLIGHT for job in jobs),
        queued=len(queued),
        movable=[job.id for job in queued if _is_movable(job)],
        is_blocked=any(job.reason in _BLOCKING_REASONS for job in jobs),
    )


def _is_movable(job: JobRecord) -> bool:
    """A job that starts from another's outputs must stay where those are."""
    needs_files_there = job.outputs_of is not None or job.inputs.parent is not None
    is_settled = job.checked is not None and job.stop_grace is None
    return is_settled and not needs_files_there and mirrored_jobs.moves(job) < balancing.MAX_MOVES


def _move(history: History, source: Launch, target: Launch, ids: Sequence[int]) -> bool:
    """Returns whether any of the jobs is now waiting to be handed over to the target."""
    assert source.hosted and target.record
    secrets = source.lease.saved_environment()
    if secrets is None:  # The sweep was launched from another machine that shares this history.
        return False
    try:
        released = connect(source.hosted.remote).call(protocol.Release(list(ids))).moves
    except CalibanError:  # The next look will report it, and find any job that it gave up.
        return False
    unstarted = Selection(
        ids=ids, launches=[source.id], statuses=[JobStatus.QUEUED, JobStatus.SUBMITTING]
    )
    with history.write() as connection:
        # Another command may have seen to a job since its host gave it up.
        jobs = [
            job
            for job in mirrored_jobs.live_jobs(connection, unstarted)
            if released.get(job.id) == mirrored_jobs.moves(job)
        ]
        mirrored_jobs.reassign(connection, jobs, target.record, is_a_move=True)
        if jobs:
            target.lease.save_environment(secrets)
    return bool(jobs)
