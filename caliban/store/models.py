"""The tables of the history. The first five classes are public; see docs/python.md.

A row made by `get_or_create`, or by a launch, has a digest of what identifies it under a unique
index, so that concurrent launches cannot make twins.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from sqlalchemy import JSON, Double, Enum, ForeignKey, Index, MetaData, select
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    object_session,
    relationship,
)

from caliban import home
from caliban.states import JobStatus
from caliban.store.columns import Moment, PlatformName
from caliban.store.reuse import digest, insert_missing
from caliban.sweep import styles

_Row = TypeVar("_Row", "ExperimentGroup", "ContainerSpec", "Experiment", "JobSpec")


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: Moment,
        dict[str, Any]: JSON,
        list[Any]: JSON,
        JobStatus: Enum(JobStatus, native_enum=False, length=16),
    }


class ExperimentGroup(Base):
    """A user's named collection of experiments."""

    __tablename__ = "experiment_groups"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    user: Mapped[str]
    created: Mapped[datetime]
    digest: Mapped[str | None] = mapped_column(unique=True)

    experiments: Mapped[list["Experiment"]] = relationship(
        back_populates="xgroup", order_by="Experiment.id"
    )

    def __init__(self, name: str | None = None, user: str | None = None) -> None:
        self.user = user or home.user()
        self.name = name or self.generate_name(self.user)
        self.created = datetime.now()

    @staticmethod
    def generate_name(user: str | None = None, date: datetime | None = None) -> str:
        return home.default_xgroup(user, date)

    @classmethod
    def get_or_create(
        cls, session: Session, name: str | None = None, user: str | None = None
    ) -> "ExperimentGroup":
        new = cls(name, user)
        named = select(cls).filter_by(name=new.name, user=new.user).order_by(cls.id)
        return session.scalars(named).first() or _reuse(session, new, digest(new.user, new.name))


class ContainerSpec(Base):
    """Code and environment, also for jobs that run in no container."""

    __tablename__ = "container_specs"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str]
    spec: Mapped[dict[str, Any]]
    created: Mapped[datetime]
    digest: Mapped[str | None] = mapped_column(unique=True)

    experiments: Mapped[list["Experiment"]] = relationship(
        back_populates="container_spec", order_by="Experiment.id"
    )

    def __init__(self, spec: Mapping[str, Any], user: str | None = None) -> None:
        self.user = user or home.user()
        self.spec = sorted_dict(spec)
        self.created = datetime.now()

    @classmethod
    def get_or_create(
        cls, session: Session, spec: Mapping[str, Any], user: str | None = None
    ) -> "ContainerSpec":
        new = cls(spec, user)
        return _reuse(session, new, digest(new.user, new.spec))


class Experiment(Base):
    """One point of a sweep, on one container spec."""

    __tablename__ = "experiments"

    id: Mapped[int] = mapped_column(primary_key=True)
    xgroup_id: Mapped[int] = mapped_column(ForeignKey("experiment_groups.id"), index=True)
    container_spec_id: Mapped[int] = mapped_column(ForeignKey("container_specs.id"), index=True)
    args: Mapped[list[Any]]  # What was typed after `--`.
    kwargs: Mapped[dict[str, Any]]  # The sweep's parameters.
    argv: Mapped[list[Any]]  # Both together, as the script gets them.
    spelling: Mapped[dict[str, Any]]  # Parameters as typed, where they print otherwise.
    created: Mapped[datetime]
    digest: Mapped[str | None] = mapped_column(unique=True)

    xgroup: Mapped[ExperimentGroup] = relationship(back_populates="experiments")
    container_spec: Mapped[ContainerSpec] = relationship(back_populates="experiments")
    job_specs: Mapped[list["JobSpec"]] = relationship(
        back_populates="experiment", order_by="JobSpec.id"
    )
    jobs: Mapped[list["Job"]] = relationship(back_populates="experiment", order_by="Job.id")

    def __init__(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.args = list(args or [])
        self.kwargs = sorted_dict(kwargs)
        flags = [word for item in self.kwargs.items() for word in styles.flag(*item)]
        self.argv = [*map(str, self.args), *flags]
        self.spelling = {}
        self.created = datetime.now()

    @classmethod
    def get_or_create(
        cls,
        xgroup: ExperimentGroup,
        container_spec: ContainerSpec,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> "Experiment":
        row = cls(args, kwargs)
        if session := _flushed_session(xgroup, container_spec):
            row.xgroup_id, row.container_spec_id = xgroup.id, container_spec.id
            identity = digest(xgroup.id, container_spec.id, row.args, row.kwargs, row.argv)
            row = _reuse(session, row, identity)
        else:
            wanted = (container_spec, row.args, row.kwargs)
            same = (e for e in xgroup.experiments if (e.container_spec, e.args, e.kwargs) == wanted)
            row = next(same, row)
        row.xgroup, row.container_spec = xgroup, container_spec
        return row


class JobSpec(Base):
    """One platform's request for an experiment."""

    __tablename__ = "job_specs"

    id: Mapped[int] = mapped_column(primary_key=True)
    experiment_id: Mapped[int] = mapped_column(ForeignKey("experiments.id"), index=True)
    platform: Mapped[str] = mapped_column(PlatformName)
    spec: Mapped[dict[str, Any]]
    created: Mapped[datetime]
    digest: Mapped[str | None] = mapped_column(unique=True)

    experiment: Mapped[Experiment] = relationship(back_populates="job_specs")
    jobs: Mapped[list["Job"]] = relationship(back_populates="spec", order_by="Job.id")

    def __init__(self, spec: Mapping[str, Any], platform: str) -> None:
        self.spec = sorted_dict(spec)
        self.platform = platform
        self.created = datetime.now()

    @classmethod
    def get_or_create(
        cls, experiment: Experiment, spec: Mapping[str, Any], platform: str
    ) -> "JobSpec":
        row = cls(spec, platform)
        if session := _flushed_session(experiment):
            row.experiment_id = experiment.id
            row = _reuse(session, row, digest(experiment.id, str(platform).upper(), row.spec))
        else:
            same = (s for s in experiment.job_specs if (s.platform, s.spec) == (platform, row.spec))
            row = next(same, row)
        row.experiment = experiment
        return row


class Job(Base):
    """One attempt at a job spec. Attempts that retry each other form a line."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_xgroup_id", "xgroup_id", "superseded", "status"),
        Index("ix_jobs_launch_id", "launch_id", "status"),
        {"sqlite_autoincrement": True},  # The id of a deleted job is never given to another.
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    job_spec_id: Mapped[int] = mapped_column(ForeignKey("job_specs.id"), index=True)
    experiment_id: Mapped[int] = mapped_column(ForeignKey("experiments.id"), index=True)
    xgroup_id: Mapped[int] = mapped_column(ForeignKey("experiment_groups.id"))
    launch_id: Mapped[int | None] = mapped_column(ForeignKey("launches.id"))
    user: Mapped[str]
    container: Mapped[str | None]
    details: Mapped[dict[str, Any]]

    attempt: Mapped[int] = mapped_column(default=1)
    retry_of: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), unique=True)
    superseded: Mapped[bool] = mapped_column(default=False)
    retries_left: Mapped[int] = mapped_column(default=0)
    # An automatic retry works in the output folder of this earlier job.
    outputs_of: Mapped[int | None]
    # For an imported job: a digest of where it came from, and the id there, which names its files.
    origin: Mapped[str | None] = mapped_column(unique=True)
    first_id: Mapped[int | None]

    status: Mapped[JobStatus] = mapped_column(index=True)
    reason: Mapped[str | None]
    message: Mapped[str | None]
    exit_code: Mapped[int | None]
    restarts: Mapped[int] = mapped_column(default=0)
    url: Mapped[str | None]
    # Set when a stop is requested: the seconds allowed between SIGTERM and SIGKILL.
    stop_grace: Mapped[float | None] = mapped_column(Double)
    losing: Mapped[str | None]  # How it was found to be losing, if that is why it is stopped.

    created: Mapped[datetime]
    claimed: Mapped[datetime | None]  # When it last became SUBMITTING.
    started: Mapped[datetime | None]
    ended: Mapped[datetime | None]
    checked: Mapped[datetime | None]

    spec: Mapped[JobSpec] = relationship(back_populates="jobs")
    experiment: Mapped[Experiment] = relationship(back_populates="jobs")
    _xgroup: Mapped[ExperimentGroup] = relationship()

    def __init__(
        self,
        spec: JobSpec,
        container: str | None,
        details: Mapping[str, Any] | None,
        status: JobStatus = JobStatus.SUBMITTED,
        user: str | None = None,
    ) -> None:
        experiment, xgroup = spec.experiment, spec.experiment.xgroup
        self.user = user or home.user()
        self.container = container
        self.details = sorted_dict(details)
        self.status = status
        self.created = datetime.now()
        self.spec, self.experiment, self._xgroup = spec, experiment, xgroup
        if session := object_session(spec):
            session.add(self)


class Launch(Base):
    """One `run` or `resubmit`: the jobs that share a supervisor, code and options."""

    __tablename__ = "launches"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    token: Mapped[str] = mapped_column(unique=True)  # Names its folders and its jobs.
    xgroup_id: Mapped[int] = mapped_column(ForeignKey("experiment_groups.id"), index=True)
    container_spec_id: Mapped[int] = mapped_column(ForeignKey("container_specs.id"), index=True)
    user: Mapped[str]
    host: Mapped[str]
    home: Mapped[str]
    platform: Mapped[str] = mapped_column(PlatformName)
    parallel: Mapped[int | None]
    options: Mapped[dict[str, Any]]
    # A search's jobs that are still to be chosen; and why it gave up, if it did.
    planned: Mapped[int] = mapped_column(default=0)
    halted: Mapped[str | None]
    created: Mapped[datetime]


class Event(Base):
    """A job's change of state after submission."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    status: Mapped[JobStatus]
    at: Mapped[datetime]


class Reading(Base):
    """How far a job's log and files have been read for metrics, and what was found."""

    __tablename__ = "readings"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    version: Mapped[int]  # Of two readers that began at one version, only the first may write.
    state: Mapped[dict[str, Any]]
    summaries: Mapped[dict[str, Any]]  # By name: its kind, size, and last, lowest and highest.
    is_complete: Mapped[bool]


class MetricChunk(Base):
    """A run of one metric's points."""

    __tablename__ = "metric_chunks"
    __table_args__ = (Index("ix_metric_chunks_job_id", "job_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    name: Mapped[str]
    kind: Mapped[str]
    source: Mapped[str]
    restart: Mapped[int]
    points: Mapped[bytes]


class Identity(Base):
    """One row, whose token keeps this history's files apart from another's in the same folder."""

    __tablename__ = "identity"

    token: Mapped[str] = mapped_column(primary_key=True)


def sorted_dict(d: Mapping[str, Any] | None) -> dict[str, Any]:
    return dict(sorted((d or {}).items()))


def _flushed_session(*parents: Base) -> Session | None:
    """The session that any of the rows is in, with all of them added to it and given ids."""
    session = next(filter(None, map(object_session, parents)), None)
    if session:
        session.add_all(parents)
        session.flush()
    return session


def _reuse(session: Session, new: _Row, identity: str) -> _Row:
    """The stored row with this identity, made from `new` if there was none."""
    kind = type(new)
    stored = select(kind).filter_by(digest=identity)
    if row := session.scalars(stored).first():
        return row
    table = Base.metadata.tables[kind.__tablename__]
    values = {column.name: getattr(new, column.name) for column in table.c if column.name != "id"}
    insert_missing(session.connection(), table, [values | {"digest": identity}])
    return session.scalars(stored).one()
