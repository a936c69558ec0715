"""Writes a new launch and its jobs to the history."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, insert, select, update

from caliban.config.launch import LabelConfig, LaunchConfig
from caliban.errors import CalibanError
from caliban.states import JobStatus, Reason
from caliban.store import bulk, labels, queries, queues, reserved_ids, uploads
from caliban.store.records import LaunchRecord, Selection
from caliban.store.reuse import digest, find_or_insert
from caliban.store.specs import NewJob, SpecifiedJob, SpecWriter
from caliban.store.tables import container_specs, job_inputs, jobs, launches, xgroups
from caliban.sweep.inputs import NO_INPUTS, Inputs

_Job = TypeVar("_Job")
# Jobs are inserted this many at a time. An old SQLite takes at most 999 parameters in a statement.
_BATCH_SIZE = 900
_JOB_COLUMNS = (
    "experiment_id",
    "job_spec_id",
    "retry_of",
    "outputs_of",
    "attempt",
    "reason",
    "message",
)


class NewLaunch(NamedTuple):
    """A launch that is about to be recorded."""

    token: str
    xgroup: str
    user: str
    host: str
    home: str
    platform: str
    parallel: int | None
    options: dict[str, Any]
    container_spec: dict[str, Any]
    image: str | None
    planned: int = 0  # How many more jobs its search will choose later.
    joins: int | None = None  # The id of a launch whose queue it shares.

    @classmethod
    def like(cls, launch: LaunchRecord) -> "NewLaunch":
        return cls(
            token=launch.token,
            xgroup=launch.xgroup,
            user=launch.user,
            host=launch.host,
            home=launch.home,
            platform=launch.platform,
            parallel=launch.parallel,
            options=launch.options,
            container_spec=launch.container_spec,
            image=launch.container_spec["environment"].get("image"),
        )


def record(connection: Connection, launch: NewLaunch, new_jobs: Iterable[NewJob]) -> int | None:
    """Queue the jobs, and return the launch's id. With no jobs, nothing is written."""
    recorder = None
    for batch in _batches(new_jobs):
        if recorder is None:
            recorder = _Recorder(connection, launch)
        recorder.add(recorder.specify(batch))
    return recorder.launch_id if recorder else None


def record_specified(
    connection: Connection, launch: NewLaunch, new_jobs: Iterable[SpecifiedJob]
) -> int:
    """As `record`, for jobs whose experiments and job specs have been written already."""
    recorder = _Recorder(connection, launch)
    for batch in _batches(new_jobs):
        recorder.add(batch)
    return recorder.launch_id


def record_planned(connection: Connection, launch: LaunchRecord, new_jobs: list[NewJob]) -> None:
    """Queue a search's next jobs, unless it has been stopped meanwhile."""
    take_from_plan = (
        update(launches)
        .where(launches.c.id == launch.id, launches.c.planned >= len(new_jobs))
        .values(planned=launches.c.planned - len(new_jobs))
    )
    if not connection.execute(take_from_plan).rowcount:
        return
    recorder = _Recorder(connection, NewLaunch.like(launch), launch.id)
    for batch in _batches(new_jobs):
        ids = reserved_ids.take_for_trial(connection, launch.id, len(batch))
        recorder.add(recorder.specify(batch), ids)


def insert_launch(connection: Connection, launch: NewLaunch) -> int:
    """Write a launch that has no jobs yet, and return its id."""
    return _Recorder(connection, launch).launch_id


def insert_specs(
    connection: Connection, launch: LaunchRecord, new_jobs: Iterable[NewJob]
) -> list[dict[str, Any]]:
    """Write the rows that these jobs refer to. Returns the columns with which each does so."""
    recorder = _Recorder(connection, NewLaunch.like(launch), launch.id)
    return [
        {
            **recorder.shared_columns,
            "experiment_id": job.experiment_id,
            "job_spec_id": job.job_spec_id,
        }
        for batch in _batches(new_jobs)
        for job in recorder.specify(batch)
    ]


def find_or_insert_container_spec(connection: Connection, launch: NewLaunch) -> int:
    user, spec = launch.user, launch.container_spec
    row = {"user": user, "spec": spec, "created": datetime.now(), "digest": digest(user, spec)}
    return find_or_insert(connection, container_specs, row)


def add_labels(connection: Connection, config: LabelConfig, new_jobs: Selection) -> None:
    """Give new jobs the tags and the note of their launch."""
    for tag in config.tags:
        labels.add_tag(connection, new_jobs, tag)
    if config.note:
        labels.set_note(connection, new_jobs, config.note)


def reason_and_message(inputs: Inputs) -> tuple[str | None, str | None]:
    """Those of a new job. They keep it from being claimed until its parent has succeeded."""
    if inputs.parent and inputs.parent.must_succeed:
        return str(Reason.WAITING_FOR_PARENT), f"Waiting for job {inputs.parent.id}."
    return None, None


def _batches(new_jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
    remaining = iter(new_jobs)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        yield batch


class _Recorder:
    """Adds jobs to a launch. Unless it is given a `launch_id`, it inserts the launch first."""

    def __init__(
        self, connection: Connection, launch: NewLaunch, launch_id: int | None = None
    ) -> None:
        self._connection = connection
        self._launch = launch
        self._config = LaunchConfig.parse(launch.options)
        self._now = datetime.now()
        # The launch and each of its experiments refer to these two rows.
        self._parents = {
            "xgroup_id": self._find_or_insert_xgroup(),
            "container_spec_id": find_or_insert_container_spec(connection, launch),
        }
        self._specs = SpecWriter(**self._parents, platform=launch.platform)
        if launch_id is None:
            row = {name: value for name, value in launch._asdict().items() if name in launches.c}
            connection.execute(insert(launches), {**row, **self._parents, "created": self._now})
        (self.launch_id,) = queries.launch_ids(connection, launch.token)
        store = self._config.artifacts.store
        if launch_id is None and store:
            uploads.create(connection, self.launch_id, store, launch.container_spec["code"])
        if launch_id is None and launch.joins is None:
            queues.create(connection, self.launch_id)
        elif launch.joins is not None:
            queues.join(connection, self.launch_id, launch.joins)

    def _find_or_insert_xgroup(self) -> int:
        user, name = self._launch.user, self._launch.xgroup
        # A group that was made through the Python API may have no digest, so look for its name.
        existing = queries.xgroup_ids(self._connection, user, name)
        if existing:
            return min(existing)
        row = {"user": user, "name": name, "created": self._now, "digest": digest(user, name)}
        return find_or_insert(self._connection, xgroups, row)

    @property
    def shared_columns(self) -> dict[str, Any]:
        """Those that are the same for all of the launch's jobs."""
        return {
            "xgroup_id": self._parents["xgroup_id"],
            "launch_id": self.launch_id,
            "user": self._launch.user,
            "container": self._launch.image,
        }

    def specify(self, batch: list[NewJob]) -> list[SpecifiedJob]:
        return self._specs.write(self._connection, [self._specs.encode(job) for job in batch])

    def add(self, batch: list[SpecifiedJob], ids: list[int] | None = None) -> None:
        """Without `ids`, the database chooses them."""
        connection = self._connection
        attempts = self._supersede([job.retry_of for job in batch if job.retry_of])
        shared = {
            **self.shared_columns,
            "details": {},
            "superseded": False,
            "restarts": 0,
            "retries_left": self._config.retries,
            "status": JobStatus.QUEUED,
            "created": self._now,
        }
        rows: list[tuple[Any, ...]] = [
            (
                job.experiment_id,
                job.job_spec_id,
                job.retry_of,
                job.outputs_of,
                attempts.get(job.retry_of, 0) + 1,
                *reason_and_message(job.inputs),
            )
            for job in batch
        ]
        if ids:
            rows = [(job_id, *row) for job_id, row in zip(ids, rows, strict=True)]
        bulk.insert(connection, jobs, shared, ("id", *_JOB_COLUMNS) if ids else _JOB_COLUMNS, rows)
        has_inputs = any(job.inputs != NO_INPUTS for job in batch)
        if has_inputs or self._config.labels != LabelConfig():
            own_jobs = Selection(launches=[self.launch_id])
            ids = ids or queries.job_ids(connection, own_jobs, last=len(batch))
            add_labels(connection, self._config.labels, Selection(ids=ids))
            if has_inputs:
                self._add_inputs(ids, batch)

    def _add_inputs(self, ids: list[int], batch: list[SpecifiedJob]) -> None:
        rows: list[dict[str, Any]] = [
            {
                "job_id": job_id,
                "parent_id": job.inputs.parent.id if job.inputs.parent else None,
                "like_id": job.inputs.like,
                "inputs": job.inputs.to_json(),
            }
            for job_id, job in zip(ids, batch, strict=True)
        ]
        related = {row[name] for row in rows for name in ("parent_id", "like_id")} - {None}
        existing = set(queries.job_ids(self._connection, Selection(ids=sorted(related))))
        for row in rows:  # The jobs that it refers to may have been deleted since it was planned.
            row.update(
                {name: None for name in ("parent_id", "like_id") if row[name] not in existing}
            )
        self._connection.execute(insert(job_inputs), rows)

    def _supersede(self, ids: list[int]) -> dict[int | None, int]:
        """Mark the jobs as superseded, and return their attempt numbers."""
        if not ids:
            return {}
        newest = (jobs.c.id.in_(ids), ~jobs.c.superseded)
        found = self._connection.execute(select(jobs.c.id, jobs.c.attempt).where(*newest))
        attempts = {row.id: row.attempt for row in found}
        missing = set(ids) - attempts.keys()
        if missing:
            raise CalibanError(
                f"Job {min(missing)} has just been resubmitted or deleted by another command, so "
                "nothing was recorded. Look at status, and try again."
            )
        self._connection.execute(update(jobs).where(*newest).values(superseded=True))
        return attempts
