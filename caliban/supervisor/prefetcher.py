"""Claims several jobs ahead of their turn when jobs are very short.

Claiming a job takes a database commit, which costs more than a very short job does. So the
supervisor claims a batch in one commit, and submits its jobs one by one as running jobs end. That
goes on for at most half a second, and ends at once on a stop or a pause. A claimed job that was not
reached is SUBMITTING and absent from its platform, so the next poll puts it back in the queue.
"""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from caliban.platform.api import JobRef
from caliban.store import queues
from caliban.store.history import History
from caliban.store.records import LiveJob
from caliban.sync.launches import Launch

_MAX_SECONDS = 0.5  # How long one batch of claims is worked through.
_MIN_MEASURED_SECONDS = 0.05  # A rate measured over less time than this would be noise.
_MIN_ENDED_JOBS = 32  # Nothing is claimed ahead until this many jobs have ended.
_MIN_BATCH = 8  # A smaller batch would save too little.
_SHARE_OF_RATE = 0.75  # Claim fewer than are expected to start, so that few must be put back.


class _Sample(NamedTuple):
    time: float
    ended_jobs: int


class ClaimPrefetcher:
    def __init__(self, history: History, launch: Launch) -> None:
        self._history = history
        self._launch = launch
        self._ended_jobs = 0
        self._recent: deque[_Sample] = deque(maxlen=4)

    def note_ended_jobs(self, count: int) -> None:
        if count:
            self._ended_jobs += count
            self._recent.append(_Sample(time.monotonic(), self._ended_jobs))

    def extra_claims(self) -> int:
        """How many jobs to claim beyond the free slots, judging by how fast jobs are ending."""
        is_rate_limited = self._launch.backend.pace > 0
        if self._ended_jobs < _MIN_ENDED_JOBS or is_rate_limited:
            return 0
        oldest = self._recent[0]
        seconds = max(time.monotonic() - oldest.time, _MIN_MEASURED_SECONDS)
        jobs_per_second = (self._ended_jobs - oldest.ended_jobs) / seconds
        count = int(_SHARE_OF_RATE * jobs_per_second * _MAX_SECONDS)
        return count if count >= _MIN_BATCH else 0

    def batches(
        self, claimed: list[LiveJob], in_flight: list[LiveJob], parallel: int
    ) -> Iterator[list[LiveJob]]:
        """Yield the claimed jobs as slots come free. The caller submits each batch at once."""
        deadline = time.monotonic() + _MAX_SECONDS
        running = [self._launch.ref(job) for job in in_flight]
        while True:
            free_slots = max(0, parallel - len(running))
            batch, claimed = claimed[:free_slots], claimed[free_slots:]
            if batch:
                yield batch
            seconds_left = deadline - time.monotonic()
            if not claimed or seconds_left <= 0:
                return
            running += [self._launch.ref(job) for job in batch]
            self._launch.backend.wait(seconds_left)
            running = self._still_running(running)
            with self._history.read() as connection:
                if not queues.may_submit_claimed_jobs(connection, self._launch.id):
                    return

    def _still_running(self, jobs: list[JobRef]) -> list[JobRef]:
        """Results are not stored here. The supervisor's next poll sees them again."""
        observations = self._launch.backend.poll(jobs)
        return [
            job
            for job, observation in zip(jobs, observations, strict=True)
            if not observation or observation.lingers or not observation.status.is_terminal()
        ]
