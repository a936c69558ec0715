"""The history's classes, for use with a SQLAlchemy session."""

from sqlalchemy import Engine

from caliban.states import JobStatus, Platform
from caliban.store import schema
from caliban.store.models import (
    Base,
    ContainerSpec,
    Experiment,
    ExperimentGroup,
    Job,
    JobSpec,
    sorted_dict,
)

__all__ = [
    "Base",
    "ContainerSpec",
    "Experiment",
    "ExperimentGroup",
    "Job",
    "JobSpec",
    "JobStatus",
    "Platform",
    "init_db",
    "sorted_dict",
]


def init_db(engine: Engine) -> None:
    """Create or upgrade the tables, for an engine of your own making. Safe to repeat."""
    with engine.connect() as connection:
        is_current = schema.is_current(connection, repr(engine.url))
    if not is_current:
        schema.upgrade(engine)
