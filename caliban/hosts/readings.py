"""Has hosts read their jobs' logs and files for metrics, and copies the points that they find."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from caliban.config import home
from caliban.errors import CalibanError
from caliban.hosts import protocol
from caliban.hosts.connection import connect, on_each
from caliban.metrics.settings import ReadingSettings
from caliban.store import launch_hosts, mirrored_jobs, mirrored_metrics
from caliban.store.history import History
from caliban.store.launch_hosts import Remote
from caliban.store.records import Selection

# A host reads for at most this long before it answers, which is well within the time limit.
_SECONDS_FOR_EACH_REQUEST = 3.0


@dataclass
class Unread:
    behind: set[int] = field(default_factory=set)  # The ids of the jobs with more to read.
    problems: dict[str, str] = field(default_factory=dict)  # By what could not be asked.


def refresh(
    history: History, job_ids: Sequence[int], settings: ReadingSettings, deadline: float
) -> Unread:
    """`deadline` is a time of `time.monotonic`. Each host is asked at least once."""
    unread = Unread()
    pending = _by_remote(history, job_ids)
    while pending:
        seconds = max(0.0, min(_SECONDS_FOR_EACH_REQUEST, deadline - time.monotonic()))
        with history.read() as connection:
            requests = {
                remote: protocol.ReadMetrics(
                    mirrored_metrics.known(connection, numbers), asdict(settings), seconds
                )
                for remote, numbers in pending.items()
            }
        replies = on_each(lambda item: connect(item[0]).call(item[1]), requests.items())
        for remote, reply in zip(requests, replies, strict=True):
            numbers = pending.pop(remote)
            if isinstance(reply, CalibanError):
                unread.problems[remote.destination] = str(reply)
                continue
            _store(history, numbers, reply)
            for platform, problem in reply.problems.items():
                unread.problems[f"{platform} from {remote.destination}"] = problem
            behind = {job_id: numbers[job_id] for job_id in _ids_of(reply.behind, numbers)}
            if time.monotonic() >= deadline:
                unread.behind.update(behind)
            elif behind:
                pending[remote] = behind
    return unread


def _by_remote(history: History, job_ids: Sequence[int]) -> dict[Remote, dict[int, int]]:
    """For each host's history, the number of each job by its id."""
    with history.read() as connection:
        hosted = launch_hosts.of_user(connection, home.user())
        jobs = mirrored_jobs.live_jobs(connection, Selection(ids=job_ids))
    remotes = {launch.launch_id: launch.remote for launch in hosted}
    by_remote: dict[Remote, dict[int, int]] = defaultdict(dict)
    for job in jobs:
        if job.launch_id in remotes:
            by_remote[remotes[job.launch_id]][job.id] = job.number
    return by_remote


def _ids_of(wanted: Sequence[int], numbers: dict[int, int]) -> list[int]:
    wanted_numbers = set(wanted)
    return [job_id for job_id, number in numbers.items() if number in wanted_numbers]


def _store(history: History, numbers: dict[int, int], reply: protocol.Metrics) -> None:
    updates = {update.number: update for update in reply.readings}
    if not updates:
        return
    with history.write() as connection:
        # A job may have been deleted while its host was reading.
        jobs = mirrored_jobs.live_jobs(connection, Selection(ids=_ids_of(list(updates), numbers)))
        mirrored_metrics.apply(connection, {job.id: updates[job.number] for job in jobs})
