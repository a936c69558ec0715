"""The history's public classes, mapped onto its tables. See docs/python.md."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, object_session, relationship

from caliban.config import home
from caliban.states import JobStatus
from caliban.store import tables
from caliban.store.reuse import digest, find_or_insert
from caliban.sweep import styles

_Row = TypeVar("_Row", "ExperimentGroup", "ContainerSpec", "Experiment", "JobSpec")


class Base(DeclarativeBase):
    metadata = tables.metadata


class ExperimentGroup(Base):
    """A user's named collection of experiments."""

    __table__ = tables.xgroups

    id: Mapped[int]
    name: Mapped[str]
    user: Mapped[str]
    created: Mapped[datetime]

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
        # A group that was added to a session directly has no digest, so look for its name first.
        same_name = select(cls).filter_by(name=new.name, user=new.user).order_by(cls.id)
        existing = session.scalars(same_name).first()
        if existing:
            return existing
        return _reuse(session, new, digest(new.user, new.name))


class ContainerSpec(Base):
    """The code and environment of experiments, even of those that run in no container."""

    __table__ = tables.container_specs

    id: Mapped[int]
    user: Mapped[str]
    spec: Mapped[dict[str, Any]]
    created: Mapped[datetime]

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

    __table__ = tables.experiments

    id: Mapped[int]
    xgroup_id: Mapped[int]
    container_spec_id: Mapped[int]
    args: Mapped[list[Any]]
    kwargs: Mapped[dict[str, Any]]
    argv: Mapped[list[Any]]
    spelling: Mapped[dict[str, Any]]
    created: Mapped[datetime]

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
        session = _flushed_session(xgroup, container_spec)
        if session:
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

    __table__ = tables.job_specs

    id: Mapped[int]
    experiment_id: Mapped[int]
    platform: Mapped[str]
    spec: Mapped[dict[str, Any]]
    created: Mapped[datetime]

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
        session = _flushed_session(experiment)
        if session:
            row.experiment_id = experiment.id
            row = _reuse(session, row, digest(experiment.id, str(platform).upper(), row.spec))
        else:
            same = (s for s in experiment.job_specs if (s.platform, s.spec) == (platform, row.spec))
            row = next(same, row)
        row.experiment = experiment
        return row


class Job(Base):
    """One attempt at a job spec. A later attempt names the one before it in `retry_of`."""

    __table__ = tables.jobs

    id: Mapped[int]
    user: Mapped[str]
    container: Mapped[str | None]
    details: Mapped[dict[str, Any]]
    attempt: Mapped[int]
    retry_of: Mapped[int | None]
    superseded: Mapped[bool]
    status: Mapped[JobStatus]
    reason: Mapped[str | None]
    message: Mapped[str | None]
    exit_code: Mapped[int | None]
    restarts: Mapped[int]
    url: Mapped[str | None]
    created: Mapped[datetime]
    started: Mapped[datetime | None]
    ended: Mapped[datetime | None]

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
        session = object_session(spec)
        if session:
            session.add(self)


def sorted_dict(d: Mapping[str, Any] | None) -> dict[str, Any]:
    return dict(sorted((d or {}).items()))


def _flushed_session(*parents: Base) -> Session | None:
    """If any of the rows is in a session, add them all to it, give them ids, and return it."""
    session = next(filter(None, map(object_session, parents)), None)
    if session:
        session.add_all(parents)
        session.flush()
    return session


def _reuse(session: Session, new: _Row, identity: str) -> _Row:
    """The stored row with this identity, made from `new` if there was none."""
    model = type(new)
    stored = select(model).filter_by(digest=identity)
    row = session.scalars(stored).first()
    if row:
        return row
    table = model.__table__
    values = {column.name: getattr(new, column.name) for column in table.c if column.name != "id"}
    find_or_insert(session.connection(), table, values | {"digest": identity})
    return session.scalars(stored).one()
