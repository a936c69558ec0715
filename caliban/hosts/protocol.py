"""The messages between a laptop and the agent on a host.

The laptop sends a request. The agent answers with any number of notices and heartbeats, and then
with either the request's reply or a `Failure`. Every request is safe to repeat.

Both ends run the same code, so these classes may change freely between releases. A job is named by
its `number`: its id in the history that launched it, which is its id on the host too.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, get_args

from caliban.hosts.release import Feature
from caliban.store.mirrored_jobs import JobDefinition, JobState
from caliban.store.mirrored_metrics import KnownReading, ReadingUpdate
from caliban.store.reserved_ids import IdBlock

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    # Whether the agent sends heartbeats while it works. For other requests it stays silent, so that
    # one which hangs, as on a dead network disk, is given up on.
    may_take_long: ClassVar[bool] = False

    @classmethod
    def reply_class(cls) -> type[Reply]:
        (reply_class,) = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        return reply_class  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Greeting:
    """The answer of `bootstrap`."""

    missing: list[Feature]
    machine: Any  # The fields of `bundle.Machine`, if anything is missing.


@dataclass(frozen=True)
class Notice:
    message: str


@dataclass(frozen=True)
class Failure:
    message: str
    is_usage_error: bool


@dataclass(frozen=True)
class Done:
    """The reply to a request that has nothing to tell."""


@dataclass(frozen=True)
class Ping(Request[Done]):
    pass


# Frozen code.


@dataclass(frozen=True)
class CodeReceipt:
    lacks_base: bool = False
    missing: list[str] = field(default_factory=list)  # The contents that it still needs, by digest.


@dataclass(frozen=True)
class PutCode(Request[CodeReceipt]):
    """Store a snapshot. Its manifest is that of `base`, with these changes."""

    may_take_long = True

    work_dir: str | None
    laptop_home: str
    base: str | None
    changes: dict[str, Any]  # See `code_transfer.manifest_changes`.
    contents: bytes  # Some of its files. See `code_transfer.pack_contents`.


@dataclass(frozen=True)
class Code:
    manifest: bytes
    contents: bytes


@dataclass(frozen=True)
class GetCode(Request[Code]):
    """A launch's manifest, and as many of the contents with these digests as fit in a reply."""

    may_take_long = True

    token: str
    digests: list[str]


# Handing a launch over.


@dataclass(frozen=True)
class LaunchOffer:
    """A launch as the laptop has planned it. The host settles what depends on the machine."""

    options: dict[str, Any]
    flags: list[str]  # The names of the options that were typed as flags.
    code: dict[str, Any]  # Its `CodeSpec`.
    shared_args: list[str]
    trial_size: int
    data_paths: list[str]  # The snapshot's linked paths, less the laptop's tools and environments.
    secrets: dict[str, str] = field(repr=False)  # Variables whose values are never stored.
    laptop_home: str  # Paths under it also stand for the same paths in the user's home there.


@dataclass(frozen=True)
class Readiness:
    parallel: int | None
    location: str  # Where the jobs will run, as in "on Slurm, in gpu".
    environment: dict[str, Any]  # What the backend's `prepare` returned.
    fingerprints: dict[str, str]  # Of the paths of `--data`, as they are there.
    last_id: int  # The highest job id that the host knows to be taken.


@dataclass(frozen=True)
class Prepare(Request[Readiness]):
    """Check a launch whose code has been sent, and build its environment. Nothing is recorded."""

    may_take_long = True

    offer: LaunchOffer


@dataclass(frozen=True)
class Acceptance:
    lacks_code: bool = False  # If so, nothing was recorded.


@dataclass(frozen=True)
class HandOver(Request[Acceptance]):
    """Record the launch and those of the jobs that are new, and see that a supervisor runs it."""

    may_take_long = True

    offer: LaunchOffer
    token: str
    xgroup: str
    joins: str | None  # The token of a launch whose queue it shares.
    ids: IdBlock
    planned: int  # How many more jobs its search is to choose.
    jobs: list[JobDefinition]


@dataclass(frozen=True)
class SteerQueues(Request[Done]):
    """Pause these launches' queues, or else reopen them. It starts no supervisor."""

    may_take_long = True

    tokens: list[str]
    pause: bool
    parallel: int | None  # A new limit for reopened queues.
    is_parallel_auto: bool  # The host is to work the new limit out.


@dataclass(frozen=True)
class Resumed:
    has_started: bool  # False if the launch had a supervisor already.


@dataclass(frozen=True)
class Resume(Request[Resumed]):
    """Start a supervisor for a launch that has none."""

    may_take_long = True

    token: str
    secrets: dict[str, str] = field(repr=False)  # In case the launch's own environment is gone.


@dataclass(frozen=True)
class Released:
    moves: dict[int, int]  # For each job that was given up, how often it had moved before.


@dataclass(frozen=True)
class Release(Request[Released]):
    """Give up those of these jobs that are still queued, so that another host may run them."""

    numbers: list[int]


@dataclass(frozen=True)
class NotificationProblems:
    messages: list[str]


@dataclass(frozen=True)
class AwaitNotifications(Request[NotificationProblems]):
    """Wait a while for an ended launch's messages to be sent, and say why any was not."""

    may_take_long = True

    token: str
    seconds: float


# Looking at jobs.


@dataclass(frozen=True)
class StopRequest:
    number: int
    grace: float
    moves: int
    may_be_on_its_way: bool  # The host is not known to have had the job.


@dataclass(frozen=True)
class LaunchQuery:
    """What the laptop knows of a launch, and what it wants stopped."""

    token: str
    ended: list[int]
    unfinished: dict[int, int]  # The checksum of each job's state.
    stops: list[StopRequest]
    search_stop_grace: float | None  # Set if the launch's search is to be stopped.


@dataclass(frozen=True)
class LaunchReport:
    """How a launch differs from what the laptop knows."""

    is_known: bool  # Whether the host has the launch at all.
    new: list[JobDefinition]
    states: list[JobState]  # Of the new jobs, and of those that have changed.
    absent: list[int]  # The host has no trace of these.
    released: dict[int, int]  # As in `Released`.
    planned: int = 0
    halted: str | None = None
    parallel: int | None = None
    is_paused: bool = False  # It has a queue and no supervisor.
    is_held: bool = False  # The user has paused it.


@dataclass(frozen=True)
class HostReport:
    has_history: bool
    launches: dict[str, LaunchReport]  # By token.
    readings: list[ReadingUpdate]  # The metrics of jobs that have just ended, as far as they fit.
    problems: dict[str, str]  # Why a platform could not be asked from there, by platform.
    stale: list[int]  # The jobs that this affects.
    poll_interval: float


@dataclass(frozen=True)
class Look(Request[HostReport]):
    """Carry out the stops, bring the launches up to date, and report on them."""

    launches: list[LaunchQuery]
    trust_supervisors: bool


@dataclass(frozen=True)
class Metrics:
    readings: list[ReadingUpdate]
    behind: list[int]  # These jobs have more to read, or did not fit in the reply.
    problems: dict[str, str]


@dataclass(frozen=True)
class ReadMetrics(Request[Metrics]):
    """Read the jobs' logs and files for a while, and send the points that the laptop lacks."""

    jobs: list[KnownReading]
    settings: dict[str, Any]  # The fields of `ReadingSettings`.
    seconds: float


@dataclass(frozen=True)
class LogPiece:
    compressed: bytes  # With zlib.


@dataclass(frozen=True)
class ReadLog(Request[LogPiece]):
    number: int
    replica: str | None
    offset: int


@dataclass(frozen=True)
class OutputFile:
    path: str
    size: int
    modified: int  # In nanoseconds.
    is_executable: bool
    link_target: str | None  # Set for a symbolic link.


@dataclass(frozen=True)
class Listing:
    files: list[OutputFile]


@dataclass(frozen=True)
class ListOutputs(Request[Listing]):
    """Name a job's outputs. Those of an ended job are not copied for this, wherever they are."""

    may_take_long = True

    number: int


@dataclass(frozen=True)
class OpenOutputs(Request[Listing]):
    """Make these outputs, or all, ready for `ReadOutputs`, and describe them.

    Those that are on a cluster's volume are copied to the host, and kept until `CloseOutputs`.
    """

    may_take_long = True

    number: int
    paths: list[str] | None


@dataclass(frozen=True)
class CloseOutputs(Request[Done]):
    may_take_long = True

    number: int


@dataclass(frozen=True)
class FileRange:
    path: str
    offset: int
    size: int


@dataclass(frozen=True)
class FilePieces:
    pieces: list[bytes]  # One for each range. It is shorter if the file has shrunk or gone.


@dataclass(frozen=True)
class ReadOutputs(Request[FilePieces]):
    number: int
    ranges: list[FileRange]


# Removing things.


@dataclass(frozen=True)
class RemoveOutputs(Request[Done]):
    may_take_long = True

    number: int
    paths: list[str]


@dataclass(frozen=True)
class Delete(Request[Done]):
    may_take_long = True

    numbers: list[int]


@dataclass(frozen=True)
class Collected:
    """The fields of `Garbage` that apply to a host."""

    snapshots: int = 0
    size: int = 0
    images: int = 0
    cleared_jobs: int = 0
    environments: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CollectGarbage(Request[Collected]):
    may_take_long = True

    dry_run: bool


# The host itself.


@dataclass(frozen=True)
class Gpu:
    number: str
    name: str
    is_free: bool


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: list[Gpu]
    gpu_problem: str | None


@dataclass(frozen=True)
class DescribeHardware(Request[Hardware]):
    pass


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    message: str


@dataclass(frozen=True)
class Checks:
    checks: list[Check]


@dataclass(frozen=True)
class CheckSetUp(Request[Checks]):
    may_take_long = True

    options: dict[str, Any]
    laptop_home: str


@dataclass(frozen=True)
class Histories:
    names: list[str]


@dataclass(frozen=True)
class ListHistories(Request[Histories]):
    """Name the histories that the user's laptops have there."""


@dataclass(frozen=True)
class LaunchDescription:
    token: str
    xgroup: str
    platform: str
    planned: int
    options: dict[str, Any]  # As the laptop gave them.
    code: dict[str, Any]
    numbers: list[int]


@dataclass(frozen=True)
class LaunchList:
    launches: list[LaunchDescription]


@dataclass(frozen=True)
class ListLaunches(Request[LaunchList]):
    pass
