"""Tells the laptop what has changed about its jobs and their metrics, and carries out its stops."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from caliban.agent.session import AS_OFFERED, Session, histories_folder, reach_platforms
from caliban.hosts import protocol
from caliban.hosts.protocol import LaunchQuery, LaunchReport
from caliban.metrics.settings import ReadingSettings
from caliban.snapshot.code_spec import CodeSpec
from caliban.store import engines, mirrored_jobs, mirrored_metrics, queries, queues, transitions
from caliban.store.history import Connection, History
from caliban.store.mirrored_jobs import JobDefinition
from caliban.store.mirrored_metrics import KnownReading, ReadingUpdate
from caliban.store.records import LaunchRecord, Selection
from caliban.sync import ingestion, reconcile

_METRIC_BYTES_IN_A_LOOK = 2**22
_METRIC_BYTES_IN_A_REPLY = 2**25
_READING_SECONDS_IN_A_LOOK = 1.0


def look(session: Session, request: protocol.Look) -> protocol.HostReport:
    has_history = session.has_history()
    # Without a history, only a job that may still be on its way here can be stopped.
    may_be_on_its_way = any(
        stop.may_be_on_its_way for query in request.launches for stop in query.stops
    )
    if not has_history and not may_be_on_its_way:
        reports = {
            query.token: LaunchReport(
                is_known=False, new=[], states=[], absent=list(query.unfinished), released={}
            )
            for query in request.launches
        }
        return protocol.HostReport(
            False, reports, readings=[], problems={}, stale=[], poll_interval=0
        )

    history = session.history
    has_stops = _record_stops(history, request.launches)
    records = session.records(query.token for query in request.launches)
    sync = reconcile.reconcile(
        session.launches,
        Selection(launches=[record.id for record in records.values()]),
        trust_supervisors=request.trust_supervisors and not has_stops,
    )
    paused = {launch.token for launch in sync.paused}
    # In one transaction, so that a failure is never seen without its retry.
    with history.write() as connection:
        reports = {
            query.token: _report(connection, query, query.token in paused)
            for query in request.launches
        }
    problems = dict(sync.unreachable)
    if sync.elsewhere:
        machines = ", ".join(sorted({launch.host for launch in sync.elsewhere}))
        problems["the jobs' machine"] = f"They run on {machines}, and ssh now leads to another."
    ended = [
        state.number
        for report in reports.values()
        for state in report.states
        if state.status.is_terminal()
    ]
    readings: list[ReadingUpdate] = []
    if ended:
        ingestion.refresh(
            session.launches, Selection(ids=ended), seconds=_READING_SECONDS_IN_A_LOOK
        )
        nothing_yet = [KnownReading(number, revision=0, stops={}) for number in ended]
        readings, _ = _updates(history, nothing_yet, _METRIC_BYTES_IN_A_LOOK)
    return protocol.HostReport(
        has_history=has_history,
        launches=reports,
        readings=readings,
        problems={str(platform): problem for platform, problem in problems.items()},
        stale=sorted(sync.stale),
        poll_interval=sync.poll_interval,
    )


def _record_stops(history: History, launch_queries: Sequence[LaunchQuery]) -> bool:
    """Returns whether there were any."""
    with_stops = [
        query for query in launch_queries if query.stops or query.search_stop_grace is not None
    ]
    if not with_stops:
        return False
    with history.write() as connection:
        for query in with_stops:
            own_jobs = Selection(launches=queries.launch_ids(connection, query.token))
            if query.search_stop_grace is not None:
                transitions.request_stop(connection, own_jobs, query.search_stop_grace)
            present = set(queries.job_ids(connection, own_jobs))
            by_grace = defaultdict(list)
            for stop in query.stops:
                if stop.number in present:  # It may have been retried since the laptop saw it.
                    by_grace[stop.grace].append(queries.newest_attempt(connection, stop.number))
            for grace, ids in by_grace.items():
                transitions.request_stop(connection, own_jobs._replace(ids=ids), grace)
            # An offer of these may still be on its way, and must be refused when it arrives.
            absent = {
                stop.number: stop.moves
                for stop in query.stops
                if stop.may_be_on_its_way and stop.number not in present
            }
            mirrored_jobs.refuse(connection, absent)
    return True


def _report(connection: Connection, query: LaunchQuery, is_paused: bool) -> LaunchReport:
    own_jobs = Selection(launches=queries.launch_ids(connection, query.token))
    record = next(iter(queries.launch_records(connection, own_jobs.launches)), None)
    present = set(queries.job_ids(connection, own_jobs))
    new = present.difference(query.ended, query.unfinished)
    asked_about = Selection(ids=sorted(present & query.unfinished.keys()))
    changed = [
        job.id
        for job in mirrored_jobs.live_jobs(connection, asked_about)
        if mirrored_jobs.checksum(job) != query.unfinished[job.id]
    ]
    jobs = list(queries.job_records(connection, Selection(ids=[*changed, *new])))
    missing = query.unfinished.keys() - present
    released = mirrored_jobs.released(connection) if missing else {}
    searches = queries.searches(connection, own_jobs)
    return LaunchReport(
        is_known=record is not None,
        new=[JobDefinition.of(job) for job in jobs if job.id in new],
        states=mirrored_jobs.states(connection, jobs),
        absent=sorted(missing - released.keys()),
        released={number: released[number] for number in missing & released.keys()},
        planned=searches[0].planned if searches else 0,
        halted=searches[0].halted if searches else None,
        parallel=record.parallel if record else None,
        is_paused=is_paused,
        is_held=record is not None and queues.is_held(connection, record.id),
    )


def read_metrics(session: Session, request: protocol.ReadMetrics) -> protocol.Metrics:
    if not session.has_history():
        return protocol.Metrics(readings=[], behind=[], problems={})
    jobs = Selection(ids=[job.number for job in request.jobs])
    with session.history.read() as connection:
        reach_platforms(queries.launches_of(connection, jobs))
    settings = ReadingSettings(**request.settings)
    shortfall = ingestion.refresh(session.launches, jobs, settings, request.seconds)
    readings, left_out = _updates(session.history, request.jobs, _METRIC_BYTES_IN_A_REPLY)
    problems = {str(platform): problem for platform, problem in shortfall.problems.items()}
    return protocol.Metrics(readings, sorted(shortfall.behind.union(left_out)), problems)


def _updates(
    history: History, copies: Sequence[KnownReading], max_bytes: int
) -> tuple[list[ReadingUpdate], list[int]]:
    """What the laptop's copies lack, and the numbers of the jobs that there was no room for."""
    updates: list[ReadingUpdate] = []
    size = 0
    with history.write() as connection:
        for index, copy in enumerate(copies):
            if size > max_bytes:
                return updates, [copy.number for copy in copies[index:]]
            update = mirrored_metrics.update_for(connection, copy)
            if update:
                updates.append(update)
                size += update.size
    return updates, []


def await_notifications(
    session: Session, request: protocol.AwaitNotifications
) -> protocol.NotificationProblems:
    """A supervisor exits only once its messages have been sent, or have failed."""
    record = session.records([request.token]).get(request.token)
    if record is None:
        return protocol.NotificationProblems([])
    launch = session.launches.from_record(record)
    deadline = time.monotonic() + request.seconds
    while launch.lease.is_held() and time.monotonic() < deadline:
        time.sleep(0.02)
    receipts = [path.read_text() for path in launch.notification_receipts()]
    return protocol.NotificationProblems(sorted({text for text in receipts if text}))


def list_histories(request: protocol.ListHistories) -> protocol.Histories:
    files = histories_folder().glob(f"*/{engines.DEFAULT_FILE}")
    return protocol.Histories(sorted(file.parent.name for file in files))


def list_launches(session: Session, request: protocol.ListLaunches) -> protocol.LaunchList:
    with session.history.read() as connection:
        described = [
            _describe(connection, record) for record in queries.launches_of(connection, Selection())
        ]
    return protocol.LaunchList(described)


def _describe(connection: Connection, record: LaunchRecord) -> protocol.LaunchDescription:
    own_jobs = Selection(launches=[record.id])
    offered: Mapping[str, dict[str, object]] = record.options[AS_OFFERED]
    code = replace(CodeSpec.parse(offered["code"]), code=record.container_spec["code"])
    return protocol.LaunchDescription(
        token=record.token,
        xgroup=record.xgroup,
        platform=str(record.platform),
        planned=sum(search.planned for search in queries.searches(connection, own_jobs)),
        options=offered["options"],
        code=code.to_mapping(),
        numbers=queries.job_ids(connection, own_jobs),
    )
