"""The columns that every job has, besides its parameters and metrics: its labels and its cost."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from caliban.config import options
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import JobOutline, JobRecord, Selection
from caliban.sync.launches import Launch, Launches
from caliban.text import phrases


class Cost(NamedTuple):
    """What a job used, in seconds and bytes. Each is None where it is not known."""

    duration: float | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None

    @classmethod
    def of(cls, job: JobRecord | JobOutline) -> "Cost":
        duration = None
        # A lost job is stored as having ended when somebody noticed.
        if job.started and job.ended and job.status is not JobStatus.LOST:
            duration = max(0.0, job.ended.timestamp() - job.started.timestamp())
        return cls(duration, job.cpu_time, job.peak_memory, job.gpu_memory)


class Facts(NamedTuple):
    """A job's value in each of the columns."""

    status: str
    reason: str | None
    tag: list[str]
    note: str | None
    platform: str
    host: str | None
    xgroup: str
    user: str
    parent: int | None
    duration: float | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_memory: int | None

    @classmethod
    def of(cls, job: JobOutline, launch: Launch) -> "Facts":
        cost = Cost.of(job)
        return cls(
            status=str(job.status),
            reason=job.reason,
            tag=job.tags,
            note=job.note,
            platform=str(job.platform),
            host=launch.host if launch.record else None,
            xgroup=job.xgroup,
            user=job.user,
            parent=job.parent_id,
            duration=cost.duration,
            cpu_time=cost.cpu_time,
            peak_memory=cost.peak_memory,
            gpu_memory=cost.gpu_memory,
        )


class Quantity(NamedTuple):
    """How the numbers of a column are typed and shown, as in `10m` or `2G`."""

    parse: Callable[[str], float]
    show: Callable[[float], str]


NAMES = Facts._fields
_SECONDS = Quantity(options.duration, phrases.duration)
_BYTES = Quantity(options.size, phrases.size)
QUANTITIES = {
    "duration": _SECONDS,
    "cpu_time": _SECONDS,
    "peak_memory": _BYTES,
    "gpu_memory": _BYTES,
}


def as_text(name: str, value: Any) -> str:
    """A value of the column `name`, for people to read. It is empty if there is none."""
    if value is None:
        return ""
    if name in QUANTITIES:
        return QUANTITIES[name].show(value)
    return ",".join(value) if isinstance(value, list) else str(value)


class FactLoader:
    """Reads the facts of some jobs, all at once, when the first is asked for. Few tables ask."""

    def __init__(self, launches: Launches, ids: list[int]) -> None:
        self._launches = launches
        self._ids = ids

    def get(self, job_id: int, name: str) -> Any:
        """None if the job has been deleted meanwhile."""
        return getattr(self.all_of(job_id), name, None)

    def all_of(self, job_id: int) -> Facts | None:
        return self._by_id.get(job_id)

    @cached_property
    def _by_id(self) -> dict[int, Facts]:
        with self._launches.history.read() as connection:
            jobs = queries.job_outlines(connection, Selection(ids=self._ids))
            return {job.id: Facts.of(job, self._launches.of(job)) for job in jobs}
