"""The curves in a report: those of the best jobs and settings, on as many axes as fit."""

from collections.abc import Sequence

from caliban.client import Client
from caliban.client.values import Selection
from caliban.dashboard.report.part import Part
from caliban.dashboard.views import Json, curves
from caliban.dashboard.views.curves import Chart
from caliban.dashboard.views.table import TableView
from caliban.results.curves import Axis
from caliban.text import phrases

_MAX_JOBS = 200
_MAX_MEANS = 200
_MAX_METRICS = 40
_POINTS = 400
# Further axes and smoothings are added only while the curves stay within both of these.
_MAX_CHARACTERS = 24 * 10**6
_MAX_POINTS_READ = 2 * 10**8
_SMOOTHINGS = (0, 0.9, 0.6, 0.99)  # The most useful come first.


def part(client: Client, views: Sequence[TableView]) -> Part:
    """`views` are the report's rankings, with the default one first."""
    default = views[0]
    metrics = [column["name"] for column in default.about["columns"] if column["kind"] == "metric"]
    job_ids = [row["id"] for row in default.rows.values() if row["setting"] is None]
    settings = (view.rows[key]["setting"] for view in views for key in view.order)
    means = list(dict.fromkeys(tuple(each["charted"]) for each in settings if each))
    drawer = _Drawer(client, metrics[:_MAX_METRICS], job_ids[:_MAX_JOBS], means[:_MAX_MEANS])

    drawn = drawer.draw(Axis.STEP, smoothing=0)
    characters = sum(len(curve["points"]) for chart in drawn.values() for curve in chart.values())
    room = min(_MAX_CHARACTERS // (characters + 1), _MAX_POINTS_READ // (drawer.points_read + 1))
    axes = list(Axis) if room >= len(Axis) else [Axis.STEP]
    smoothings = _SMOOTHINGS[: max(1, room // len(axes))]
    for axis in axes:
        for smoothing in smoothings:
            if (axis, smoothing) != (Axis.STEP, 0):
                drawn |= drawer.draw(axis, smoothing)

    found = Part(
        {"curves": drawn, "axes": [axis.value for axis in axes], "smoothings": sorted(smoothings)}
    )
    if len(job_ids) > _MAX_JOBS:
        found.omissions.append(f"The curves of all but the first {_MAX_JOBS} jobs.")
    if len(means) > _MAX_MEANS:
        found.omissions.append(f"The mean curves of all but {_MAX_MEANS} groups of jobs.")
    if len(metrics) > _MAX_METRICS:
        found.omissions.append(f"The curves of {phrases.listed(metrics[_MAX_METRICS:])}.")
    if len(axes) < len(Axis):
        found.omissions.append("Curves by epoch and by time.")
    found.omissions.append(
        f"Detail: a long curve is thinned to about {_POINTS} points, with its spikes. "
        f"Smoothing can only be {phrases.alternatives([f'{s:g}' for s in sorted(smoothings)])}."
    )
    return found


class _Drawer:
    def __init__(
        self,
        client: Client,
        metrics: Sequence[str],
        job_ids: Sequence[int],
        means: Sequence[tuple[int, ...]],
    ) -> None:
        self._client = client
        self._metrics = metrics
        ids = sorted({*job_ids, *(id_ for mean in means for id_ in mean)})
        rows = {row.id: row for row in client.results.rows(Selection(ids=ids))}
        self._jobs = [rows[id_] for id_ in job_ids if id_ in rows]
        self._means = {mean: [rows[id_] for id_ in mean if id_ in rows] for mean in means}

    @property
    def points_read(self) -> int:
        """How many points it takes to draw every curve once."""
        jobs = [*self._jobs, *(job for members in self._means.values() for job in members)]
        summaries = (job.summary(metric) for job in jobs for metric in self._metrics)
        return sum(summary.size for summary in summaries if summary)

    def draw(self, axis: Axis, smoothing: float) -> dict[str, Json]:
        """By the keys that `page/data/report.js` looks them up under."""
        drawn = {}
        for metric in self._metrics:
            chart = Chart(
                metric=metric, axis=axis, smoothing=smoothing, window=None, points=_POINTS
            )
            lines = {str(job.id): curves.of_job(self._client, chart, job) for job in self._jobs}
            for ids, jobs in self._means.items():
                lines[f"mean {','.join(map(str, ids))}"] = curves.of_mean(self._client, chart, jobs)
            drawn[f"{axis.value} {smoothing:g} {metric}"] = lines
        return drawn
