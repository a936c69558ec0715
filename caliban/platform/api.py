"""The backend protocol: what Caliban needs from a platform on which jobs run.

For a new launch, Caliban calls `settle`, `render` for each job, and `prepare`, and stores what they
return. It then calls `submit`, and `poll` until each job has ended. Those later calls may come from
other processes, each with an instance of its own, so a backend cannot rely on remembering anything.

Backends take and return plain values. They never see the history, and never print.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from caliban.config.launch import CodeConfig
from caliban.config.options import Option, Options
from caliban.errors import CalibanError
from caliban.runtime.usage import Usage
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot
from caliban.snapshot.workdir import Workdir
from caliban.states import JobStatus, Reason

__all__ = [
    "PROTOCOL",
    "Backend",
    "Busy",
    "Context",
    "JobRef",
    "JobStatus",
    "Observation",
    "Option",
    "Outcome",
    "Reason",
    "Refused",
    "Rejected",
    "Task",
    "Unreachable",
    "Usage",
]

PROTOCOL = 1
# The key in a job's details for the `python` and `packages` that `Backend.prepare` could not know.
FOUND_ENVIRONMENT = "environment"
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Busy(CalibanError):
    """Nothing was created. The job goes back to the queue, and is tried again later."""

    def __init__(self, message: str, reason: Reason = Reason.PLATFORM_BUSY) -> None:
        super().__init__(message)
        self.reason = reason


class Rejected(CalibanError):
    """Nothing was created. The job fails, with this message."""


class Refused(Rejected):
    """Every other job would be rejected too, as with a missing permission. The launch stops."""


class Unreachable(CalibanError):
    """The platform did not answer, so the outcome is unknown. No state changes."""


class Context(NamedTuple):
    """What a backend knows about its launch."""

    # The value of each option, by name, including every option that the backend declares.
    options: Options
    # The launch's environment variables when submitting, and otherwise the present command's.
    environ: Mapping[str, str]
    # Shows the user a line about slow or surprising work.
    notify: Callable[[str], None] = lambda message: None
    # The names of the options that were given as flags. A flag that cannot be followed is an error.
    # A value from a settings file is ignored instead, since it may be meant for other runs.
    flags: Collection[str] = ()
    # The project's folder. It is None for a job that Caliban has no record of launching.
    project: Path | None = None

    @property
    def subfolder(self) -> str:
        """With `--root`, the project's path within the frozen code. Otherwise it is empty."""
        return CodeConfig.parse(self.options).subfolder(self.project) if self.project else ""


class Task(NamedTuple):
    """One point of a sweep, before it is a job."""

    program: Program
    args: Sequence[str]
    params: Mapping[str, Any] = _NOTHING


class JobRef(NamedTuple):
    """A recorded job, as a backend sees it."""

    id: int
    name: str  # Unique everywhere, valid as a DNS label, and fixed before submission.
    xgroup: str
    attempt: int
    spec: Mapping[str, Any]  # What `Backend.render` returned.
    environment: Mapping[str, Any]  # What `Backend.prepare` returned.
    snapshot: Snapshot | None
    folder: Path  # The job's own folder on this machine. It may not exist yet.
    output_dir: Path  # An automatic retry has the same one as the attempt before it.
    grace: float  # Seconds from SIGTERM to SIGKILL, if it is stopped.
    details: Mapping[str, Any] = _NOTHING  # The stored `details` of its earlier observations.
    mlflow: bool = False  # Whether to tell MLflow the job's group and name.
    # Variables that only this job gets, such as a sweep's values. They are set only for `submit`.
    extra_variables: Mapping[str, str] = _NOTHING
    # If it is another user's, no credentials or paths in `environment` may be used.
    is_colleagues: bool = False

    def workdir(self, args: Sequence[str] = ()) -> Workdir:
        """Its `output_dir`. `fill()` adds the code before a run, and `clear()` removes it."""
        assert self.snapshot
        return Workdir(self.output_dir, self.snapshot, self.snapshot.manifest(), args)

    @property
    def launch(self) -> str:
        """The part of its name that it shares with the other jobs of its launch."""
        return self.name.rpartition("-")[0]

    @property
    def output_key(self) -> str:
        """A relative path for its outputs in a platform's storage. A retry has the same one."""
        launch_and_job = self.output_dir.parts[-3:-1]
        return "/".join(("caliban", *launch_and_job))

    def variables(self) -> dict[str, str]:
        """The environment variables that every job gets. Those of `--env` overrule them.

        The backend must add `CALIBAN_OUTPUT_DIR` itself.
        """
        variables = dict(self.extra_variables)
        if self.mlflow:
            variables["MLFLOW_EXPERIMENT_NAME"] = self.xgroup
            variables["MLFLOW_RUN_NAME"] = f"job-{self.id}"
        return variables | {
            "CALIBAN_JOB_ID": str(self.id),
            "CALIBAN_JOB_NAME": self.name,
            "CALIBAN_XGROUP": self.xgroup,
            "CALIBAN_ATTEMPT": str(self.attempt),
            "PYTHONUNBUFFERED": "1",
        }


class Observation(NamedTuple):
    """What a platform says about a job that it has. Times are seconds since the epoch."""

    status: JobStatus
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None
    restarts: int = 0
    url: str | None = None
    details: Mapping[str, Any] = _NOTHING  # Merged into the job's stored details.
    # Set this with a final status if the result is known but parts of the job still run. Caliban
    # then stops the job before it counts as ended.
    lingers: bool = False
    usage: Usage | None = None  # What a job that has ended used, as far as the platform tells.


# What became of an attempt to submit one job.
Outcome = Observation | Busy | Rejected


class Backend(ABC):
    """One platform, for one launch. Making an instance is cheap and touches nothing."""

    protocol: ClassVar[int]  # Set this to `PROTOCOL`.
    # These become flags and settings. Flags that a backend does not declare are refused for it.
    options: ClassVar[Sequence[Option]] = ()
    # Whether jobs write straight to the file `log` in `JobRef.folder`, and to `output_dir`.
    shares_files: ClassVar[bool] = False
    # Whether they do that and also run on the launching host, so that only it can poll them.
    on_this_host: ClassVar[bool] = False
    # Whether the platform deletes a log with its job. Caliban then saves it as the job ends.
    has_fleeting_logs: ClassVar[bool] = False
    # Whether jobs start in `Program.subfolder` of their code. If not, `--root` is refused.
    supports_root: ClassVar[bool] = False
    # The flag to suggest to the user when `keeps_outputs` is false.
    outputs_flag: ClassVar[str] = ""
    pace: float = 0  # The shortest time between polls while jobs are followed, in seconds.

    def __init__(self, context: Context) -> None:
        self.context = context

    def settle(self) -> Options:
        """Check that the options fit together, and return values to store over them.

        That is for defaults that could change later, such as the current cluster. Raises
        UsageError. Needs no credentials and writes nothing.
        """
        return {}

    def capacity(self) -> int | None:
        """How many jobs `--parallel auto` runs at once. None means all."""
        return None

    def describe(self) -> str | None:
        """One line on where the jobs will run."""
        return None

    def replicas(self) -> list[str]:
        """The names of a distributed job's replicas, the lead's first. Empty for other jobs.

        A name becomes part of a file's name, and cannot be `times` or `cursor`.
        """
        return []

    def keeps_outputs(self) -> bool:
        """Whether, with these options, the files that a job writes outlast it."""
        return True

    def links_to_project(self) -> bool:
        """Whether each job works in a copy of the code, with links to the rest of the project."""
        return False

    def examine(self) -> str:
        """What `doctor` reports. Raises CalibanError, saying what to do, if jobs could not run."""
        return "available"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Do the slow work that a launch needs once, and describe the jobs' environment.

        The description is stored; its keys `image`, `python` and `packages` are shown to users.
        `recorded` is an earlier one to reproduce. A dry run never calls this.
        """
        return {}

    @abstractmethod
    def render(self, task: Task) -> dict[str, Any]:
        """The spec that is stored, and that a dry run prints. Pure; raises UsageError."""

    def export(self, job: JobRef) -> dict[str, Any]:
        """What `submit` would send, for a backend that declares the option `export`."""
        return dict(job.spec)

    @abstractmethod
    def submit(self, jobs: Sequence[JobRef]) -> Sequence[Outcome]:
        """An outcome for each job, in order. The same name gives the same job.

        Raises Unreachable if any outcome is unknown.
        """

    @abstractmethod
    def poll(self, jobs: Sequence[JobRef]) -> Sequence[Observation | None]:
        """An observation for each job, in order, with None for one that is not there.

        Works from names alone. Raises Unreachable rather than give part of an answer.
        """

    @abstractmethod
    def stop(self, jobs: Sequence[JobRef]) -> None:
        """Ask for the jobs to end. Does not wait, and is repeated until they have."""

    @abstractmethod
    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        """The next piece of the job's output, and the cursor for the piece after it.

        A cursor of None is the start, and a replica of None is the lead.
        No bytes means that there is no more for now.
        """

    def log_is_whole(self, job: JobRef, cursor: str | None) -> bool:
        """Whether no more can arrive in the log of an ended job that was read to this cursor."""
        return True

    @abstractmethod
    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        """Copy what the job wrote into the folder."""

    def fetch_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        """Copy at least those outputs whose names match a pattern, such as `*.csv`.

        A pattern that has a slash is matched against a file's whole path, which starts with `./`.
        Its `*` then matches slashes too.
        """
        self.fetch_outputs(job, folder)

    @abstractmethod
    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        """Remove what finished jobs left on the platform. Safe to repeat."""

    def wait(self, timeout: float) -> None:
        """Pause between rounds of polling. May return early if a job has changed."""
        time.sleep(timeout)

    def close(self) -> None:  # noqa: B027 (most backends hold nothing)
        """Release connections and helper processes. Jobs carry on."""
