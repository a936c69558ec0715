"""The values that describe jobs to a client's callers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from caliban.client import selectors
from caliban.errors import UsageError
from caliban.results.job_columns import Cost
from caliban.results.parameters import Parameters
from caliban.snapshot.code_spec import CodeSpec
from caliban.states import JobStatus
from caliban.store.records import GroupRecord, Selection
from caliban.sweep.inputs import Inputs
from caliban.sync.reconcile import SyncReport

__all__ = [
    "GroupRecord",
    "Job",
    "JobDetails",
    "JobQuery",
    "Log",
    "NotYourJobError",
    "OutputFile",
    "Overview",
    "Replica",
    "Selection",
    "StateChange",
    "SyncReport",
]


class NotYourJobError(UsageError):
    """An operation would change a job that belongs to another user."""

    def __init__(self, owner: str) -> None:
        super().__init__(f"That includes a job of {owner}'s.")
        self.owner = owner


@dataclass(frozen=True)
class JobQuery:
    """Jobs as a user names them. `Jobs.select` checks one, and turns it into a `Selection`."""

    ids: Sequence[int] = ()
    selectors: Sequence[str] = ()  # Such as `12-20` or `tune/best:3`. See `client.selectors`.
    # Their jobs are meant. With `selectors`, they are only where `best` and the like look.
    xgroups: Sequence[str] = ()
    where: Sequence[str] = ()  # Conditions that the jobs must meet, such as `lr<0.01`.
    user: str | None = None  # Whose jobs and groups are meant, if not the present user's.
    all_users: bool = False

    @classmethod
    def from_words(
        cls,
        words: Sequence[str],
        *,
        xgroups: Sequence[str] = (),
        where: Sequence[str] = (),
        user: str | None = None,
        all_users: bool = False,
    ) -> "JobQuery":
        """Each word is an id or a selector. Raises UsageError for one that is neither."""
        parsed = {word: selectors.parse(word) for word in words}
        ids = [each.id for each in parsed.values() if isinstance(each, selectors.Id)]
        # The ids stay among any selectors too, so that the words keep their order.
        in_order = list(parsed) if len(ids) < len(parsed) else []
        if user and all_users:
            raise UsageError("--user and --all_users disagree. Drop one.")
        return cls(ids, in_order, xgroups, where, user, all_users)

    @property
    def names_jobs(self) -> bool:
        return bool(self.ids or self.selectors or self.xgroups)


class Job(NamedTuple):
    """One attempt at running an experiment."""

    id: int
    experiment_id: int
    attempt: int
    retry_of: int | None
    superseded: bool
    restarts: int
    exit_code: int | None
    xgroup: str
    user: str
    platform: str
    status: JobStatus
    container: str | None
    code: str | None  # The digest of its snapshot.
    output_dir: Path | None  # None if its outputs are not on this machine.
    url: str | None
    reason: str | None
    message: str | None
    args: list[str]  # All that the script got.
    params: dict[str, Any]  # Those of its sweep.
    parameters: Parameters  # Those, and the ones that it got after `--` or from `--env`.
    created: datetime
    started: datetime | None
    ended: datetime | None
    checked: datetime | None  # When its platform last confirmed its state.
    stale: bool  # Its platform could not be asked just now.
    is_stopping: bool
    was_refused: bool  # It was never submitted, because the platform refused its whole launch.
    failed_replica: str | None  # The replica whose failure failed the job.
    tags: list[str]
    note: str | None
    host: str | None  # The machine that supervises it.
    parent: int | None  # The job whose outputs it started with.
    cost: Cost


class StateChange(NamedTuple):
    status: JobStatus
    at: datetime


class OutputFile(NamedTuple):
    path: str  # Relative to the job's output folder.
    size: int


class Replica(NamedTuple):
    """One process or pod of a distributed job."""

    name: str
    state: str
    restarts: int
    exit_code: int | None
    pod: str | None


class Log(NamedTuple):
    path: Path  # The file may not exist yet.
    problem: str | None  # Why the file may lack some of the job's output.


@dataclass(frozen=True)
class JobDetails:
    """All that `show` and the dashboard tell about one job."""

    job: Job
    newest_attempt: int
    host: str  # Where it was launched from.
    command: list[str]
    code: CodeSpec
    history: list[StateChange]
    replicas: list[Replica]
    replica_warning: str | None
    remote_name: str | None  # What its platform calls it.
    namespace: str | None
    env: Mapping[str, str]
    env_from_shell: Sequence[str]  # The names of variables whose values were never stored.
    log: Log
    log_tail: list[str]
    is_log_live: bool  # The job is writing straight to the file, so its time says how active it is.
    outputs: list[OutputFile] | None  # None until it has ended, or if they are not here.
    can_fetch_outputs: bool
    wandb_urls: list[str]  # The pages of the online W&B runs that it announced.
    changed_links: Sequence[str]  # The project's linked paths that changed while it ran.
    unchecked_links: Sequence[str]  # Those that were too large to examine in full.
    parent_files: Sequence[str]  # What it wrote to `../` or above, by its path from `../`.
    inputs: Inputs
    params_file: str | None
    like: int | None  # The job that it was modelled on.
    children: list[int]  # The jobs that start with its outputs.
    pruned: Sequence[str]  # The globs of the outputs that `prune` has removed.
    # The backend's own records, as it stored them.
    spec: Mapping[str, Any]
    platform_details: Mapping[str, Any]


@dataclass(frozen=True)
class Overview:
    """What `status` shows."""

    groups: list[GroupRecord]
    jobs: list[Job]
    # More jobs of the same group, from which to tell which parameters vary.
    peers: list[Job]
    has_more_jobs: bool
    planned_jobs: int  # How many jobs searches have yet to choose.
    halted_searches: list[str]  # Why the latest group's search gave up, if it did.
    # The group of the last job listed, if the user has said how to rank it.
    ranked_group: Selection | None
