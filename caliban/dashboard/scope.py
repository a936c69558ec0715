"""Keeps a dashboard to the jobs that it was started with."""

from collections.abc import Sequence
from dataclasses import dataclass

from caliban.client import Client
from caliban.client.values import Selection
from caliban.errors import UsageError

_MAX_ID = 2**31 - 1  # A database would refuse a larger one.


@dataclass(frozen=True)
class Scope:
    selection: Selection

    @property
    def names_jobs(self) -> bool:
        return self.selection.names_jobs

    def of_groups(self, ids: Sequence[int]) -> Selection:
        return self.selection._replace(xgroups=_allowed(ids, self.selection.xgroups))

    def of_jobs(self, ids: Sequence[int]) -> Selection:
        return self.selection._replace(ids=_allowed(ids, self.selection.ids))

    def require_jobs(self, client: Client, ids: Sequence[int]) -> None:
        """Raises UsageError unless all of these jobs are within the scope."""
        missing = set(ids) - set(client.jobs.ids(self.of_jobs(ids)))
        if missing:
            raise UsageError(
                f"Job {min(missing)} has been deleted, or is not among the jobs that this "
                "dashboard was started with."
            )


def _allowed(requested: Sequence[int], selected: Sequence[int] | None) -> list[int]:
    valid = {id_ for id_ in requested if 0 <= id_ <= _MAX_ID}
    return sorted(valid if selected is None else valid.intersection(selected))
