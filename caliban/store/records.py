"""Rows as plain values, and the ways to choose jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from caliban.states import JobStatus
from caliban.sweep.inputs import Inputs


class Selection(NamedTuple):
    """The jobs that meet every condition given."""

    ids: Sequence[int] | None = None
    xgroups: Sequence[int] | None = None
    launches: Sequence[int] | None = None
    user: str | None = None
    statuses: Sequence[JobStatus] | None = None
    newest_only: bool = False  # Leave out attempts that a later one supersedes.
    stopped_early: bool | None = None
    # The ids of the jobs that passed a filter. Unlike those in `ids`, the user did not name them.
    only: Sequence[int] | None = None

    @property
    def names_jobs(self) -> bool:
        """Whether it chooses jobs or groups, rather than all of someone's or of everyone's."""
        return not (self.ids is None and self.xgroups is None and self.launches is None)

    def within(self, ids: Sequence[int]) -> "Selection":
        kept = ids if self.only is None else sorted(set(ids) & set(self.only))
        return self._replace(only=kept)

    def having(self, statuses: Sequence[JobStatus]) -> "Selection":
        kept = [status for status in statuses if self.statuses is None or status in self.statuses]
        return self._replace(statuses=kept)

    def newest(self) -> "Selection":
        return self._replace(newest_only=True)


class LaunchRecord(NamedTuple):
    id: int
    token: str
    xgroup_id: int
    user: str
    host: str
    home: str
    platform: str
    parallel: int | None
    options: dict[str, Any]
    created: datetime
    xgroup: str
    container_spec: dict[str, Any]


class Search(NamedTuple):
    id: int  # Of its launch.
    planned: int
    halted: str | None


class LiveJob(NamedTuple):
    """As much of a job as it takes to drive it."""

    id: int
    launch_id: int | None
    attempt: int
    number: int  # Its id in the history that first had it, which names its files.
    outputs_of: int | None
    origin: str | None
    status: JobStatus
    reason: str | None
    message: str | None
    restarts: int
    details: dict[str, Any]
    stop_grace: float | None
    checked: datetime | None
    platform: str
    spec: dict[str, Any]


class JobRecord(NamedTuple):
    """All that is known about a job."""

    id: int
    launch_id: int | None
    attempt: int
    number: int  # Its id in the history that first had it, which names its files.
    outputs_of: int | None
    origin: str | None
    status: JobStatus
    reason: str | None
    message: str | None
    restarts: int
    details: dict[str, Any]
    stop_grace: float | None
    checked: datetime | None
    platform: str
    spec: dict[str, Any]
    experiment_id: int
    xgroup_id: int
    retry_of: int | None
    superseded: bool
    user: str
    container: str | None
    exit_code: int | None
    url: str | None
    created: datetime
    claimed: datetime | None
    started: datetime | None
    ended: datetime | None
    xgroup: str
    args: list[str]
    script_args: list[str]
    params: dict[str, Any]
    spelling: dict[str, str]
    joined_tags: str | None  # With commas between them.
    note: str | None
    parent_id: int | None
    like_id: int | None
    stored_inputs: dict[str, Any] | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None

    @property
    def tags(self) -> list[str]:
        return _split_tags(self.joined_tags)

    @property
    def inputs(self) -> Inputs:
        return Inputs.from_json(self.stored_inputs)


class JobOutline(NamedTuple):
    """A job's labels and cost. It has no JSON, which makes it quick to read for a large table."""

    id: int
    launch_id: int | None
    status: JobStatus
    reason: str | None
    platform: str
    xgroup: str
    user: str
    started: datetime | None
    ended: datetime | None
    joined_tags: str | None
    note: str | None
    parent_id: int | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None

    @property
    def tags(self) -> list[str]:
        return _split_tags(self.joined_tags)


def _split_tags(joined: str | None) -> list[str]:
    return sorted(joined.split(",")) if joined else []


class GroupRecord(NamedTuple):
    id: int
    name: str
    user: str
    created: datetime
    counts: dict[JobStatus, int]  # Of the newest attempt of each line.
    note: str | None
