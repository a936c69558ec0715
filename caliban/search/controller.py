"""The decisions that a supervisor makes from its jobs' metrics.

It queues a search's next trial, stops losing jobs early, and halts a search whose metric no job
reports. What it holds in memory is only a cache of the history.
"""

import math
import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from caliban.metrics.curves import has_only_grown
from caliban.metrics.objective import Objective, resolve
from caliban.metrics.summary import Summary
from caliban.platform.api import Task
from caliban.search import trials
from caliban.search.early_stop import RULES
from caliban.states import FINAL, JobStatus
from caliban.store import metrics, queries, recording, transitions
from caliban.store.history import Connection
from caliban.store.metrics import Result
from caliban.store.records import Selection
from caliban.store.specs import NewJob
from caliban.sync import ingestion
from caliban.sync.launches import Launch, Launches

# The most seconds to spend reading logs in one round, however much a job prints.
_READING_SECONDS = 0.5
# After checking for losing jobs, wait this many times as long as the check took.
_IDLE_FACTOR = 4
# The metric is taken to be misspelt once this many jobs have ended without reporting it.
_MAX_SUCCESSES_WITHOUT_METRIC = 2
_MAX_ENDINGS_WITHOUT_METRIC = 10


@dataclass
class _CachedCurve:
    summary: Summary  # As it was when the curve was read.
    best_so_far: "array[float]"


class SearchController:
    def __init__(self, launches: Launches, launch: Launch, objective: Objective) -> None:
        self._launches = launches
        self._history = launches.history
        self._launch = launch
        self._objective = objective
        self._own_jobs = Selection(launches=[launch.id]).newest()
        self._curves: dict[int, _CachedCurve] = {}
        # How many reports each job had made when it was found to be losing.
        self._judged_at: dict[int, int] = {}
        self._has_checked_metric = False
        self._next_check_at = 0.0

    @classmethod
    def for_launch(cls, launches: Launches, launch: Launch) -> "SearchController | None":
        """None if the launch neither searches nor stops jobs early."""
        objective = Objective.from_config(launch.config.metrics)
        search = launch.config.search
        if objective and (search.trials or search.early_stop):
            return cls(launches, launch, objective)
        return None

    def has_trials_left(self) -> bool:
        with self._history.read() as connection:
            return any(search.planned for search in queries.searches(connection, self._own_jobs))

    def queue_next_trial(self) -> bool:
        """Returns False, and queues nothing, while some results are still to be read."""
        record = self._launch.record
        assert record
        ended = Selection(xgroups=[record.xgroup_id]).newest().having(FINAL)
        if ingestion.refresh(self._launches, ended, seconds=_READING_SECONDS).behind:
            return False
        with self._history.read() as connection:
            points = trials.next_trial(connection, self._launch.config, [record.xgroup_id])
        program, backend = self._launch.code.program, self._launch.backend
        jobs = [
            NewJob(point, backend.render(Task(program, point.args, point.params)))
            for point in points
        ]
        with self._history.write() as connection:
            recording.record_planned(connection, record, jobs)
        return True

    def halt_if_metric_is_missing(self) -> None:
        """Call this when a job has ended. A misspelt metric would waste the whole search."""
        if self._has_checked_metric:
            return
        ended_jobs = self._own_jobs.having(FINAL)
        unread = ingestion.refresh(self._launches, ended_jobs, seconds=_READING_SECONDS)
        with self._history.read() as connection:
            results = metrics.results(connection, ended_jobs)
        ended = [job for job in results if job.status is not JobStatus.STOPPED]
        names = list(dict.fromkeys(name for job in ended for name in job.summaries or ()))
        if any(self._objective.summary(job.summaries) for job in ended):
            self._has_checked_metric = True
            return
        if unread.behind or unread.problems:
            return
        successes = sum(job.status is JobStatus.SUCCEEDED for job in ended)
        if successes >= _MAX_SUCCESSES_WITHOUT_METRIC or len(ended) >= _MAX_ENDINGS_WITHOUT_METRIC:
            message = (
                f"The search stopped, because its first {len(ended)} jobs did not report "
                f"{self._objective.metric}. They reported: {', '.join(names[:20]) or 'nothing'}."
            )
            with self._history.write() as connection:
                transitions.halt_search(connection, self._launch.id, message)
            self._has_checked_metric = True

    def stop_losing_jobs(self) -> None:
        """Call this every round. It limits itself to a fifth of the supervisor's time."""
        rule_name = self._launch.config.search.early_stop
        began = time.monotonic()
        if rule_name is None or began < self._next_check_at:
            return
        ingestion.refresh(self._launches, self._own_jobs, seconds=_READING_SECONDS)
        self._apply_rule(rule_name)
        finished = time.monotonic()
        self._next_check_at = finished + _IDLE_FACTOR * (finished - began)

    def _apply_rule(self, rule_name: str) -> None:
        with self._history.read() as connection:
            results = {job.id: job for job in metrics.results(connection, self._own_jobs)}
            curves = {job.id: self._best_so_far(connection, job) for job in results.values()}
            running = queries.in_flight(connection, self._own_jobs.having([JobStatus.RUNNING]))
        # What a loser reports before it ends is left out. It could otherwise stop the job that it
        # lost to, and none would run to the end.
        for job_id in self._judged_at.keys() & curves.keys():
            curves[job_id] = curves[job_id][: self._judged_at[job_id]]
        for job in running:
            if job.stop_grace is not None or job.id not in curves:
                continue
            own = curves[job.id]
            if self._objective.value(results[job.id].summaries) is None:
                # The job has diverged, so how well it once did must not save it.
                own = [math.inf] * len(own)
            # In its first epoch, a job may have only batches' values where others have epochs'.
            is_per_batch = self._is_per_batch(job.id)
            others = [
                curve
                for job_id, curve in curves.items()
                if job_id != job.id and self._is_per_batch(job_id) == is_per_batch
            ]
            explanation = RULES[rule_name](own, others)
            if explanation:
                message = f"Stopped early: its {self._objective.metric} was {explanation}."
                with self._history.write() as connection:
                    transitions.stop_early(connection, job.id, message)
                self._judged_at[job.id] = len(own)

    def _is_per_batch(self, job_id: int) -> bool:
        return job_id in self._curves and self._curves[job_id].summary.is_per_batch

    def _best_so_far(self, connection: Connection, job: Result) -> Sequence[float]:
        """The job's lowest cost so far, at each of its reports. Only new points are read."""
        name = resolve(self._objective.metric, job.summaries or ())
        summary = job.summary(name)
        if summary is None:
            return ()
        curve = self._curves.get(job.id)
        # The stored forms are compared, since there NaN equals NaN.
        if curve and curve.summary.encode() == summary.encode():
            return curve.best_so_far
        if not curve or not has_only_grown(curve.summary, summary):
            curve = self._curves[job.id] = _CachedCurve(summary, array("d"))
        best = curve.best_so_far[-1] if curve.best_so_far else math.inf
        for chunk in metrics.chunks(connection, job.id, summary, skip=len(curve.best_so_far)):
            for value in chunk.points.values:
                best = min(best, self._objective.cost(value))
                curve.best_so_far.append(best)
        curve.summary = summary
        return curve.best_so_far
