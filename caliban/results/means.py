"""`--mean_over`: averages the jobs that differ only in some parameters, such as their seed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from caliban.results import parameters
from caliban.results.rows import Row
from caliban.states import JobStatus


class Spread(NamedTuple):
    mean: float
    std: float | None  # The sample standard deviation. None for a single value.


class Setting:
    """The jobs that share all parameters but those averaged over. Only successes are averaged."""

    def __init__(
        self, jobs: list[Row], over: Collection[str], value: Callable[[Row, str], float | None]
    ) -> None:
        self.jobs = jobs
        self.succeeded = [job for job in jobs if job.status is JobStatus.SUCCEEDED]
        self.failed_count = sum(job.has_failed for job in jobs)
        self._over = over
        self._value = value

    @property
    def charted(self) -> list[Row]:
        """The jobs whose curves are averaged. Until one has succeeded, those that are running."""
        return self.succeeded or [job for job in self.jobs if job.status is JobStatus.RUNNING]

    @property
    def parameters(self) -> parameters.Parameters:
        first = self.jobs[0].parameters
        shared = {name: value for name, value in first.values.items() if name not in self._over}
        return first._replace(values=shared)

    @property
    def swept_params(self) -> dict[str, Any]:
        """The shared parameters that any of the jobs got from its sweep."""
        swept = {name: value for job in self.jobs for name, value in job.result.params.items()}
        return {name: swept[name] for name in sorted(swept) if name not in self._over}

    def spread(self, name: str) -> Spread | None:
        """None if no job that succeeded has the metric."""
        return spread_of([self._value(job, name) for job in self.succeeded])


def spread_of(found: Sequence[float | None]) -> Spread | None:
    """Missing values are left out. None if all are missing."""
    values = [value for value in found if value is not None]
    if not values:
        return None
    if not all(map(math.isfinite, values)):  # One run that diverged must not be averaged away.
        return Spread(math.nan, math.nan)
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return Spread(statistics.mean(values), deviation)


def newest_of_each(jobs: Sequence[Row]) -> list[Row]:
    """Of the jobs with equal parameters, keep the newest, so that no seed is counted twice."""
    oldest_first = sorted(jobs, key=lambda job: job.id)
    kept = {job.id for job in {parameters.setting_key(job): job for job in oldest_first}.values()}
    return [job for job in jobs if job.id in kept]


def group(
    jobs: Sequence[Row], over: Collection[str], value: Callable[[Row, str], float | None]
) -> list[Setting]:
    by_key = defaultdict(list)
    for job in jobs:
        by_key[parameters.setting_key(job, ignoring=over)].append(job)
    return [Setting(members, over, value) for members in by_key.values()]
