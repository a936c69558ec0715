"""Loads curves for charts. `results.curves` has the arithmetic."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from caliban.client import job_views
from caliban.client.session import Session
from caliban.results import curves, rows
from caliban.results.curves import Axis, Curve, MeanCurve
from caliban.results.rows import Row
from caliban.store import metrics
from caliban.store.records import Selection


class Curves:
    """They come from the stored metrics. Call `Results.refresh` first to update those."""

    def __init__(self, session: Session) -> None:
        self._launches = session.launches
        self._history = session.history

    def of_job(self, job: Row, metric: str, axis: Axis, smoothing: float = 0) -> Curve:
        """The job's curve, drawn on from those of its parent and earlier ancestors.

        It is empty if the job has no such metric, or no point has a place on `axis`.
        """
        lineage = [self._own_curve(job, metric, axis)]
        while len(lineage[-1]) > 0 and job.fact("parent") is not None:
            parents = rows.load(self._launches, Selection(ids=[job.fact("parent")]))
            if not parents:  # It has just been deleted.
                break
            job = parents[0]
            lineage.append(self._own_curve(job, metric, axis))
        whole = reduce(partial(curves.continued, axis=axis), reversed(lineage))
        return curves.smoothed(whole, smoothing)

    def mean_of(
        self, jobs: Sequence[Row], metric: str, axis: Axis, smoothing: float = 0
    ) -> MeanCurve:
        """Each job's curve is smoothed first. For a setting, pass `Setting.charted`."""
        return curves.mean([self.of_job(job, metric, axis, smoothing) for job in jobs])

    def _own_curve(self, job: Row, metric: str, axis: Axis) -> Curve:
        summary = job.summary(metric)
        if summary is None:
            return curves.on_axis([], axis)
        with self._history.read() as connection:
            chunks = list(metrics.chunks(connection, job.id, summary))
        if axis is not Axis.TIME and len({chunk.segment for chunk in chunks}) <= 1:
            return curves.on_axis(chunks, axis)  # Most curves need nothing from the job's record.
        record = job_views.require_record(self._history, job.id)
        started = record.started.timestamp() if record.started else math.inf
        was_retried = record.attempt > 1 or record.restarts > 0
        return curves.on_axis(chunks, axis, started, was_retried)
