"""The states of a job, the reasons for them, and the built-in platforms."""

from enum import Enum


class _StrEnum(str, Enum):
    """An enum that prints as its value, like the StrEnum of Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)


class JobStatus(_StrEnum):
    """Where a job is in its life. A final state never changes."""

    QUEUED = "QUEUED"
    SUBMITTING = "SUBMITTING"
    SUBMITTED = "SUBMITTED"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    STOPPED = "STOPPED"
    LOST = "LOST"
    UNKNOWN = "UNKNOWN"

    def is_terminal(self) -> bool:
        return self in FINAL


FINAL = (JobStatus.SUCCEEDED, JobStatus.FAILED, JobStatus.STOPPED, JobStatus.LOST)
UNSUCCESSFUL = (JobStatus.FAILED, JobStatus.STOPPED, JobStatus.LOST)
# Jobs in these states have been given to a platform, or may have been.
IN_FLIGHT = (JobStatus.SUBMITTING, JobStatus.SUBMITTED, JobStatus.RUNNING, JobStatus.UNKNOWN)
UNFINISHED = (JobStatus.QUEUED, *IN_FLIGHT)

DEFAULT_GRACE = 10.0  # Seconds from SIGTERM to SIGKILL.
STOPPED_MESSAGE = "Stopped on request."
NEVER_STARTED_MESSAGE = "Stopped before it started."


def may_become(old: JobStatus, new: JobStatus) -> bool:
    """Whether a job may go from `old` to `new`. A late observation never moves a job backwards.

    The one exception is a claimed job that was never submitted, which goes back to the queue.
    """
    if old in FINAL or new is JobStatus.UNKNOWN:
        return False
    if new is JobStatus.QUEUED:
        return old is JobStatus.SUBMITTING
    if new in FINAL or old is JobStatus.UNKNOWN:
        return True
    return UNFINISHED.index(new) >= UNFINISHED.index(old)


class Reason(_StrEnum):
    """Why a job waits or ended."""

    WAITING_FOR_GPU = "waiting_for_gpu"
    WAITING_FOR_PARENT = "waiting_for_parent"
    PLATFORM_BUSY = "platform_busy"
    PENDING = "pending"
    UNSCHEDULABLE = "unschedulable"
    OVER_QUOTA = "over_quota"
    IMAGE_PULL = "image_pull"
    VOLUME = "volume"
    NO_OPERATOR = "no_operator"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    COULD_NOT_START = "could_not_start"
    REJECTED = "rejected"
    EVICTED = "evicted"
    NODE_FAILURE = "node_failure"
    CRASH_LOOP = "crash_loop"
    PLATFORM_ERROR = "platform_error"
    STOPPED = "stopped"
    EARLY_STOPPED = "early_stopped"
    PARENT_FAILED = "parent_failed"
    LOST = "lost"


# The reasons for which a job that was submitted can be FAILED, and so be retried.
FAILURE_REASONS = (
    Reason.TIMEOUT,
    Reason.EVICTED,
    Reason.NODE_FAILURE,
    Reason.OUT_OF_MEMORY,
    Reason.EXIT_CODE,
    Reason.SIGNAL,
    Reason.COULD_NOT_START,
    Reason.IMAGE_PULL,
    Reason.CRASH_LOOP,
    Reason.PLATFORM_ERROR,
)


class Platform(_StrEnum):
    """Platforms as the history spells them. A plug-in's platform is its name, as plain text."""

    LOCAL = "LOCAL"
    KUBERNETES = "KUBERNETES"
    GKE = "GKE"
    VERTEX = "VERTEX"
    CAIP = "CAIP"
    SLURM = "SLURM"
    TEST = "TEST"
