"""Jobs that are in two histories: a host's, which runs them, and a laptop's, which mirrors that.

On the laptop, a job whose `checked` is null is not known to have reached its host.

A queued job may move from one host to another. Its details count the moves. A host that gives a job
up remembers the count, and refuses the job unless it is offered with a higher one. So an offer that
arrives late, or twice, cannot bring back a job that has since gone elsewhere.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from caliban.config.launch import LaunchConfig
from caliban.states import FINAL, UNFINISHED, JobStatus, Reason, may_become
from caliban.store import labels, queries, recording
from caliban.store.records import JobRecord, LaunchRecord, LiveJob, Selection
from caliban.store.specs import NewJob
from caliban.store.tables import (
    ABOUT_JOBS,
    events,
    job_inputs,
    job_usage,
    jobs,
    launches,
    released_jobs,
)
from caliban.sweep.inputs import Inputs
from caliban.sweep.points import Point

_MOVES = "moves"  # The key in a job's details.
_STATE_COLUMNS = (
    "status reason message exit_code restarts url details claimed started ended".split()
)
_USAGE_COLUMNS = ("cpu_time", "peak_memory", "gpu_memory")
_UPDATE_JOB = update(jobs).where(jobs.c.id == bindparam("job"))


@dataclass(frozen=True)
class JobDefinition:
    """What a job is. It names other jobs by their numbers."""

    number: int
    args: list[str]
    script_args: list[str]
    params: dict[str, Any]
    spelling: dict[str, str]
    inputs: dict[str, Any] | None
    parent: int | None
    attempt: int
    retry_of: int | None
    outputs_of: int | None
    moves: int
    created: datetime

    @classmethod
    def of(cls, job: JobRecord) -> "JobDefinition":
        """For a job of the history that launched it, or of its host's. There, ids are numbers."""
        return cls(
            number=job.id,
            args=job.args,
            script_args=job.script_args,
            params=job.params,
            spelling=job.spelling,
            inputs=job.stored_inputs,
            parent=job.parent_id,
            attempt=job.attempt,
            retry_of=job.retry_of,
            outputs_of=job.outputs_of,
            moves=moves(job),
            created=job.created,
        )

    @property
    def point(self) -> Point:
        return Point(
            self.args, self.script_args, self.params, self.spelling, Inputs.from_json(self.inputs)
        )


@dataclass(frozen=True)
class Event:
    status: JobStatus
    at: datetime


@dataclass(frozen=True)
class JobState:
    """All that can change about a job."""

    number: int
    status: JobStatus
    reason: str | None
    message: str | None
    exit_code: int | None
    restarts: int
    url: str | None
    details: dict[str, Any]
    claimed: datetime | None
    started: datetime | None
    ended: datetime | None
    stop_grace: float | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None
    stored_inputs: dict[str, Any] | None  # The host fills in the paths of `--pick`.
    parent_id: int | None  # If its parent is retried, the host changes this to the retry.
    events: list[Event]


def moves(job: LiveJob | JobRecord) -> int:
    return int(job.details.get(_MOVES, 0))


def checksum(job: LiveJob) -> int:
    """It differs between the two histories if the laptop's copy of the job is out of date."""
    state = [job.status, job.reason, job.message, job.restarts, job.details]
    return zlib.crc32(json.dumps(state, sort_keys=True).encode())


def live_jobs(connection: Connection, selection: Selection) -> list[LiveJob]:
    query = queries.LIVE_JOBS.where(*queries.conditions(selection)).order_by(jobs.c.id)
    return list(map(LiveJob._make, connection.execute(query)))


def ids_by_number(connection: Connection, launch_ids: Collection[int]) -> dict[int, int]:
    query = select(jobs.c.first_id, jobs.c.id).where(jobs.c.launch_id.in_(launch_ids))
    return {row.first_id or row.id: row.id for row in connection.execute(query)}


def add(
    connection: Connection,
    launch: LaunchRecord,
    new_jobs: Sequence[tuple[JobDefinition, dict[str, Any]]],
    imported_ids: dict[int, int] | None = None,
) -> None:
    """Queue jobs that the other history has defined. Each comes with its spec.

    A job's id is its number, unless the launch was imported. Then `imported_ids` must map the
    numbers of its history's jobs to their ids here, and the new jobs are added to it.
    """
    config = LaunchConfig.parse(launch.options)
    references = recording.insert_specs(
        connection, launch, [NewJob(job.point, spec) for job, spec in new_jobs]
    )

    def id_of(number: int | None) -> int | None:
        """None for a job that this history lacks."""
        job_id = number if imported_ids is None else imported_ids.get(number or 0)
        return connection.scalar(select(jobs.c.id).filter_by(id=job_id)) if job_id else None

    for (job, _), row in zip(new_jobs, references, strict=True):
        previous = id_of(job.retry_of)
        supersede = update(jobs).filter_by(id=previous, superseded=False).values(superseded=True)
        if previous and not connection.execute(supersede).rowcount:
            previous = None  # Another attempt has been made at it, which this one does not follow.
        row |= {
            "id" if imported_ids is None else "first_id": job.number,
            "details": {_MOVES: job.moves} if job.moves else {},
            "attempt": job.attempt,
            "retry_of": previous,
            "outputs_of": job.outputs_of,
            "retries_left": config.retries,
            "status": JobStatus.QUEUED,
            "created": job.created,
        }
        row["reason"], row["message"] = recording.reason_and_message(job.point.inputs)
        job_id = connection.execute(insert(jobs), row).inserted_primary_key[0]  # type: ignore[index]
        if imported_ids is not None:
            imported_ids[job.number] = job_id
        if previous and job.outputs_of:
            labels.copy_to_next_attempt(connection, previous, job_id)
        else:
            recording.add_labels(connection, config.labels, Selection(ids=[job_id]))
        if job.inputs:
            links = {"parent_id": id_of(job.parent), "like_id": id_of(job.point.inputs.like)}
            connection.execute(
                insert(job_inputs), {"job_id": job_id, "inputs": job.inputs, **links}
            )


# On the host.


def states(connection: Connection, records: Sequence[JobRecord]) -> list[JobState]:
    is_chosen = queries.conditions(Selection(ids=[job.id for job in records]))
    query = select(events).join(jobs).where(*is_chosen).order_by(events.c.id)
    by_job = defaultdict(list)
    for event in connection.execute(query):
        by_job[event.job_id].append(Event(event.status, event.at))
    names = (*_STATE_COLUMNS, *_USAGE_COLUMNS, "stop_grace", "stored_inputs", "parent_id")
    return [
        JobState(job.id, events=by_job[job.id], **{name: getattr(job, name) for name in names})
        for job in records
    ]


def release(connection: Connection, moves_by_number: Mapping[int, int]) -> None:
    """Remove queued jobs, and refuse any offer of them that was made before."""
    remove(connection, list(moves_by_number))
    refuse(connection, moves_by_number)


def refuse(connection: Connection, moves_by_number: Mapping[int, int]) -> None:
    """Refuse any offer of these jobs that has no higher count of moves."""
    earlier = released(connection)
    for number, count in moves_by_number.items():
        connection.execute(delete(released_jobs).filter_by(number=number))
        row = {"number": number, "moves": max(count, earlier.get(number, 0))}
        connection.execute(insert(released_jobs), row)


def released(connection: Connection) -> dict[int, int]:
    """How often each job had moved when it was last given up."""
    return {row.number: row.moves for row in connection.execute(select(released_jobs))}


def remove(connection: Connection, ids: Sequence[int]) -> None:
    """Remove jobs that never ran. Their launch stays, since it may be given others."""
    is_chosen = queries.conditions(Selection(ids=ids))
    chosen_ids = select(jobs.c.id).where(*is_chosen).correlate(None)
    previous = connection.scalars(select(jobs.c.retry_of).where(*is_chosen)).all()
    is_newest_again = queries.conditions(Selection(ids=list(filter(None, previous))))
    connection.execute(update(jobs).where(*is_newest_again).values(superseded=False))
    for link in (job_inputs.c.parent_id, job_inputs.c.like_id):
        connection.execute(update(job_inputs).where(link.in_(chosen_ids)).values({link: None}))
    for table in ABOUT_JOBS:
        connection.execute(delete(table).where(table.c.job_id.in_(chosen_ids)))
    connection.execute(delete(jobs).where(*is_chosen))


def parents(connection: Connection) -> set[int]:
    """The jobs that others start from."""
    return set(connection.scalars(select(job_inputs.c.parent_id).distinct()))


# On the laptop.


def apply_states(
    connection: Connection, reported: Sequence[tuple[LiveJob, JobState]], now: datetime
) -> None:
    """Store each state in its job, which must have been read in the same transaction.

    A report that another has overtaken, and that would move its job backwards, is dropped.
    """
    current = [
        (job, state)
        for job, state in reported
        if may_become(job.status, state.status) or job.status is state.status is JobStatus.QUEUED
    ]
    if not current:
        return
    is_chosen = queries.conditions(Selection(ids=[job.id for job, _ in current]))
    query = select(events.c.job_id, events.c.status).join(jobs).where(*is_chosen)
    stored_events = set(map(tuple, connection.execute(query)))
    rows, new_events, usage = [], [], []
    for job, state in current:
        row = {name: getattr(state, name) for name in _STATE_COLUMNS}
        stop_grace = state.stop_grace if job.stop_grace is None else job.stop_grace
        rows.append({**row, "job": job.id, "stop_grace": stop_grace, "checked": now})
        new_events += [
            {"job_id": job.id, **vars(event)}
            for event in state.events
            if (job.id, event.status) not in stored_events
        ]
        used = {name: getattr(state, name) for name in _USAGE_COLUMNS}
        if state.status in FINAL and any(value is not None for value in used.values()):
            usage.append({"job_id": job.id, **used})
        if state.stored_inputs:
            _apply_inputs(connection, job, state)
    connection.execute(_UPDATE_JOB, rows)
    for table, new_rows in ((events, new_events), (job_usage, usage)):
        if new_rows:
            connection.execute(insert(table), new_rows)


def _apply_inputs(connection: Connection, job: LiveJob, state: JobState) -> None:
    values: dict[str, Any] = {"inputs": state.stored_inputs}
    is_imported = job.id != job.number  # If so, the host's ids are not those of this history.
    if not is_imported and queries.any_job(connection, Selection(ids=[state.parent_id or 0])):
        values["parent_id"] = state.parent_id
    connection.execute(update(job_inputs).filter_by(job_id=job.id).values(values))


def confirm(connection: Connection, ids: Sequence[int], now: datetime) -> None:
    """Record that their host had these jobs at this time."""
    connection.execute(
        update(jobs).where(*queries.conditions(Selection(ids=ids))).values(checked=now)
    )


def end(
    connection: Connection, ids: Sequence[int], status: JobStatus, reason: Reason, message: str
) -> None:
    """End jobs that no host has."""
    now = datetime.now()
    unfinished = queries.job_ids(connection, Selection(ids=ids, statuses=UNFINISHED))
    if unfinished:
        values = {"status": status, "reason": str(reason), "message": message, "ended": now}
        connection.execute(_UPDATE_JOB, [{"job": job_id, **values} for job_id in unfinished])
        ended = [{"job_id": job_id, "status": status, "at": now} for job_id in unfinished]
        connection.execute(insert(events), ended)


def reassign(
    connection: Connection, queued: Sequence[LiveJob], launch: LaunchRecord, is_a_move: bool
) -> None:
    """Put jobs that no host has in this launch, to be handed over to its host."""
    shared = {
        "launch_id": launch.id,
        "container": launch.container_spec["environment"].get("image"),
        "status": JobStatus.QUEUED,
        **dict.fromkeys(("reason", "message", "claimed", "checked")),
    }
    rows = [
        {"job": job.id, "details": {_MOVES: moves(job) + 1} if is_a_move else {}, **shared}
        for job in queued
    ]
    if rows:
        connection.execute(_UPDATE_JOB, rows)


def update_launch(
    connection: Connection, launch_id: int, planned: int, halted: str | None, parallel: int | None
) -> None:
    """A search's plan only ever shrinks, so a report that was overtaken cannot make it grow."""
    is_current = (launches.c.id == launch_id, launches.c.planned >= planned)
    values = {"planned": planned, "halted": halted, "parallel": parallel}
    connection.execute(update(launches).where(*is_current).values(values))
