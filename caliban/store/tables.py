"""The tables of the history.

Commands use these alone. The classes in `models` map onto them, and are slower to import.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

from caliban.states import JobStatus
from caliban.store.columns import Moment, PlatformName

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)
_Status = Enum(JobStatus, native_enum=False, length=16)


def _table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(name, metadata, Column("id", Integer, primary_key=True), *parts, **options)


def _reusable(name: str, *parts: Any) -> Table:
    """A digest of what identifies a row keeps concurrent launches from making twins."""
    return _table(name, *parts, _required("created", Moment), Column("digest", String, unique=True))


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _link(name: str, parent: Table, index: bool = True) -> Column[Any]:
    return Column(name, Integer, ForeignKey(parent.c.id), nullable=False, index=index)


xgroups = _reusable(
    "experiment_groups", _required("name", String, index=True), _required("user", String)
)

DRAFT_USER = "/draft"  # No user can have this name. See `caliban.store.drafts`.

container_specs = _reusable("container_specs", _required("user", String), _required("spec", JSON))

experiments = _reusable(
    "experiments",
    _link("xgroup_id", xgroups),
    _link("container_spec_id", container_specs),
    _required("args", JSON),  # What was typed after `--`.
    _required("kwargs", JSON),  # The sweep's parameters.
    _required("argv", JSON),  # Both together, as the script gets them.
    _required("spelling", JSON),  # Parameters as typed, where they print otherwise.
)

job_specs = _reusable(
    "job_specs",
    _link("experiment_id", experiments),
    _required("platform", PlatformName),
    _required("spec", JSON),
)

# One `run` or `resubmit`: the jobs that share a supervisor, code and options.
launches = _table(
    "launches",
    _required("token", String, unique=True),  # Names its folders and its jobs.
    _link("xgroup_id", xgroups),
    _link("container_spec_id", container_specs),
    _required("user", String),
    _required("host", String),
    _required("home", String),
    _required("platform", PlatformName),
    Column("parallel", Integer),
    _required("options", JSON),
    _required("planned", Integer, default=0),  # A search's jobs that are still to be chosen.
    Column("halted", String),  # Why the search gave up, if it did.
    _required("created", Moment),
    sqlite_autoincrement=True,
)

jobs = _table(
    "jobs",
    _link("job_spec_id", job_specs),
    _link("experiment_id", experiments),
    _link("xgroup_id", xgroups, index=False),
    Column("launch_id", Integer, ForeignKey(launches.c.id)),
    _required("user", String),
    Column("container", String),
    _required("details", JSON),
    # Its line of attempts. An automatic retry works in the output folder of an earlier job.
    _required("attempt", Integer, default=1),
    Column("retry_of", Integer, ForeignKey("jobs.id"), unique=True),
    _required("superseded", Boolean, default=False),
    _required("retries_left", Integer, default=0),
    Column("outputs_of", Integer),
    # For an imported job: a digest of where it came from, and the id there, which names its files.
    Column("origin", String, unique=True),
    Column("first_id", Integer),
    _required("status", _Status, index=True),
    Column("reason", String),
    Column("message", String),
    Column("exit_code", Integer),
    _required("restarts", Integer, default=0),
    Column("url", String),
    Column("stop_grace", Double),  # Set by a stop: the seconds between SIGTERM and SIGKILL.
    Column("losing", String),  # How it was found to be losing, if that is why it is stopped.
    _required("created", Moment),
    Column("claimed", Moment),  # When it last became SUBMITTING.
    Column("started", Moment),
    Column("ended", Moment),
    Column("checked", Moment),
    Index("ix_jobs_xgroup_id", "xgroup_id", "superseded", "status"),
    Index("ix_jobs_launch_id", "launch_id", "status"),
    sqlite_autoincrement=True,  # The id of a deleted job is never given to another.
)

# A job's changes of state after submission.
events = _table(
    "events", _link("job_id", jobs), _required("status", _Status), _required("at", Moment)
)

# How far a job's log and files have been read for metrics, and what was found.
metric_readings = Table(
    "metric_readings",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    # Raised by each write. Of two readers that began at the same one, only the first may write.
    _required("revision", Integer),
    _required("reader_version", Integer),
    _required("is_complete", Boolean),
    _required("summaries", JSON),  # By name. See `caliban.metrics.summary`.
    Column("notices", JSON(none_as_null=True)),
    Column("links", JSON(none_as_null=True)),
    _required("state", LargeBinary),  # See `caliban.metrics.reading`.
)

# Runs of the points of one segment of a series. See `caliban.metrics.series`.
metric_points = _table(
    "metric_points",
    _link("job_id", jobs, index=False),
    _required("segment", Integer),
    _required("stop", Integer),  # The position in the segment after the last of these points.
    _required("source", String),
    _required("restart", Integer),
    _required("points", LargeBinary),
    Index("ix_metric_points_job_id", "job_id", "segment", "stop"),
)

# What `results --save` remembers for a group. See `caliban.config.ranking`.
saved_rankings = Table(
    "saved_rankings",
    metadata,
    Column("xgroup_id", Integer, ForeignKey(xgroups.c.id, ondelete="CASCADE"), primary_key=True),
    _required("options", JSON),
)

job_tags = Table(
    "job_tags",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    Column("name", String, primary_key=True, index=True),
)

job_notes = Table(
    "job_notes",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    _required("text", String),
)

xgroup_notes = Table(
    "xgroup_notes",
    metadata,
    Column("xgroup_id", Integer, ForeignKey(xgroups.c.id, ondelete="CASCADE"), primary_key=True),
    _required("text", String),
)

# What a job that has ended used, in seconds and bytes, if its platform told.
job_usage = Table(
    "job_usage",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    Column("cpu_time", Double),
    Column("peak_memory", BigInteger),
    Column("gpu_memory", BigInteger),
)

# A row for each job that is given more than its code and arguments. See `caliban.sweep.inputs`.
job_inputs = Table(
    "job_inputs",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    # The job whose outputs it starts with, and the one that it was modelled on. Each becomes null
    # if that job is deleted.
    Column("parent_id", Integer, ForeignKey(jobs.c.id), index=True),
    Column("like_id", Integer, ForeignKey(jobs.c.id), index=True),
    _required("inputs", JSON),
)

# The queue that each launch's jobs wait in. See `caliban.store.queues`.
launch_queues = Table(
    "launch_queues",
    metadata,
    Column("launch_id", Integer, ForeignKey(launches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("queue", Integer, index=True),  # The id of the queue's first launch.
    _required("state", String),
)

# The host that runs each launch made with `--host`. See `caliban.store.launch_hosts`.
launch_hosts = Table(
    "launch_hosts",
    metadata,
    Column("launch_id", Integer, ForeignKey(launches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("destination", String),
    _required("history", String),
    Column("sweep", String),
    Column("search_stop_grace", Double),
    _required("is_forgotten", Boolean),
)

# The job ids that are set aside for such a launch. See `caliban.store.reserved_ids`.
id_blocks = Table(
    "id_blocks",
    metadata,
    Column("launch_id", Integer, ForeignKey(launches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("first", Integer),
    _required("stride", Integer),
    _required("attempts", Integer),
    _required("next_trial", Integer),
)

# On a host, the jobs that it has given up. See `caliban.store.mirrored_jobs`.
released_jobs = Table(
    "released_jobs",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("moves", Integer),
)

# What has reached the artifact store. See `caliban.store.uploads`.
launch_uploads = Table(
    "launch_uploads",
    metadata,
    Column("launch_id", Integer, ForeignKey(launches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("store", String),
    _required("code", String, index=True),
    _required("has_code", Boolean),
    _required("is_done", Boolean, index=True),
    Column("problem", String),
)

job_uploads = Table(
    "job_uploads",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("loss", String),
)

code_collections = Table(
    "code_collections",
    metadata,
    Column("store", String, primary_key=True),
    _required("number", Integer),
    Column("until", Moment),  # Null once it has ended.
)

# The folders of deleted jobs that are still to be removed. See `caliban.store.leftovers`.
leftovers = _table(
    "leftovers",
    _required("user", String),
    _required("launch_token", String),
    _required("number", Integer),
    _required("keeps_outputs", Boolean),
    Column("store", String),
    Column("host", String),
    Column("work_dir", String),
    Column("host_history", String),
)

# These two hold the metrics that version 0001 of the schema stored. Nothing is added to them. A
# job's rows are removed once it has been read again; see `caliban.store.old_metrics`.
readings = Table(
    "readings",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    _required("version", Integer),
    _required("state", JSON),
    _required("summaries", JSON),
    _required("is_complete", Boolean),
)

metric_chunks = _table(
    "metric_chunks",
    _link("job_id", jobs, index=False),
    _required("name", String),
    _required("kind", String),
    _required("source", String),
    _required("restart", Integer),
    _required("points", LargeBinary),
    Index("ix_metric_chunks_job_id", "job_id", "name"),
)

# One row, whose token keeps this history's files apart from another's in the same folder.
identity = Table("identity", metadata, Column("token", String, primary_key=True))

# The tables whose rows each belong to one job, and so are copied and deleted with it.
ABOUT_JOBS = (
    events,
    job_tags,
    job_notes,
    job_inputs,
    job_usage,
    metric_readings,
    metric_points,
    readings,
    metric_chunks,
)
