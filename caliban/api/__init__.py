"""Launch sweeps, read their results and go on from them, in Python. See docs/python.md."""

from caliban.api._groups import Group, groups
from caliban.api._jobs import Job, job, jobs
from caliban.api._launching import run
from caliban.errors import CalibanError, UsageError

__all__ = ["CalibanError", "Group", "Job", "UsageError", "groups", "job", "jobs", "run"]
