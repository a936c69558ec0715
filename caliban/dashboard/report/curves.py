"""The curves in a report: those of the best jobs and settings, on as many axes as fit."""

from collections.abc import Sequence

from caliban.client import Client
from caliban.client.values import Selection
from caliban.dashboard.report.part import Part
from caliban.dashboard.views import Json
from caliban.dashboard.views.curves import Chart, encode_curve, encode_mean
from caliban.dashboard.views.table import TableView
from caliban.results import curves
from caliban.results.curves import Axis
from caliban.text import phrases

_MAX_JOBS = 200
_MAX_AVERAGED = 800  # The sum of the sizes of all groups that have a mean curve.
_MAX_METRICS = 40
_POINTS = 400
_SMOOTHINGS = (0, 0.9, 0.6, 0.99)  # The most useful come first.
# Further axes and smoothings are added only while the curves stay within both of these.
_MAX_POINTS_KEPT = 1_500_000
_MAX_POINTS_HANDLED = 3 * 10**8
_OVERHEAD_IN_POINTS = 2000  # Even the shortest curve takes as long to handle as this many points.

Group = tuple[int, ...]  # The ids of jobs whose curves are averaged.


def part(client: Client, views: Sequence[TableView]) -> Part:
    """`views` are the report's rankings, with the default one first."""
    default = views[0]
    metrics = [column["name"] for column in default.about["columns"] if column["kind"] == "metric"]
    job_ids = [row["id"] for row in default.rows.values() if row["setting"] is None]
    settings = (view.rows[key]["setting"] for view in views for key in view.order)
    groups = list(dict.fromkeys(tuple(setting["charted"]) for setting in settings if setting))
    kept_groups = _groups_that_fit(groups)
    drawer = _Drawer(client, job_ids[:_MAX_JOBS], kept_groups)

    versions = drawer.versions_that_fit(metrics[:_MAX_METRICS])
    axes = list(Axis) if versions >= 2 * len(Axis) else [Axis.STEP]
    smoothings = sorted(_SMOOTHINGS[: max(1, versions // len(axes))])
    drawn: Json = {}
    for metric in metrics[:_MAX_METRICS]:
        for axis in axes:
            drawn |= drawer.draw(metric, axis, smoothings)

    found = Part({"curves": drawn, "axes": [axis.value for axis in axes], "smoothings": smoothings})
    if len(job_ids) > _MAX_JOBS:
        found.omissions.append(f"The curves of all but the first {_MAX_JOBS} jobs.")
    if kept_groups != groups:
        found.omissions.append("The mean curves of some groupings.")
    if len(metrics) > _MAX_METRICS:
        found.omissions.append(f"The curves of {phrases.listed(metrics[_MAX_METRICS:])}.")
    if len(axes) < len(Axis):
        found.omissions.append("Curves by epoch and by time.")
    found.omissions.append(
        f"Detail: a long curve is thinned to about {_POINTS} points, with its spikes."
    )
    return found


def _groups_that_fit(groups: Sequence[Group]) -> list[Group]:
    kept = []
    room = _MAX_AVERAGED
    for group in groups:
        if len(group) <= room:
            kept.append(group)
            room -= len(group)
    return kept


class _Drawer:
    def __init__(self, client: Client, job_ids: Sequence[int], groups: Sequence[Group]) -> None:
        self._client = client
        ids = sorted({*job_ids, *(id_ for group in groups for id_ in group)})
        self._rows = {row.id: row for row in client.results.rows(Selection(ids=ids))}
        # Another command may have just deleted a job.
        self._job_ids = [id_ for id_ in job_ids if id_ in self._rows]
        self._groups = [group for group in groups if self._rows.keys() >= set(group)]

    def versions_that_fit(self, metrics: Sequence[str]) -> int:
        """How many times there is room and time to draw every curve."""
        kept = handled = 1
        for metric in metrics:
            summaries = {id_: row.summary(metric) for id_, row in self._rows.items()}
            sizes = {id_: summary.size if summary else 0 for id_, summary in summaries.items()}
            for ids in [*((id_,) for id_ in self._job_ids), *filter(None, self._groups)]:
                kept += min(_POINTS, max(sizes[id_] for id_ in ids))
                handled += sum(sizes[id_] + _OVERHEAD_IN_POINTS for id_ in ids)
        return min(_MAX_POINTS_KEPT // kept, _MAX_POINTS_HANDLED // handled)

    def draw(self, metric: str, axis: Axis, smoothings: Sequence[float]) -> Json:
        """By the keys that `page/data/report.js` looks them up under."""
        load = self._client.curves.of_job
        unsmoothed = {id_: load(row, metric, axis) for id_, row in self._rows.items()}
        drawn = {}
        for weight in smoothings:
            chart = Chart(metric=metric, axis=axis, smoothing=weight, window=None, points=_POINTS)
            smooth = {id_: curves.smoothed(curve, weight) for id_, curve in unsmoothed.items()}
            lines = {str(id_): encode_curve(smooth[id_], chart) for id_ in self._job_ids}
            for group in self._groups:
                mean = curves.mean([smooth[id_] for id_ in group])
                lines[f"mean {','.join(map(str, group))}"] = encode_mean(mean, chart)
            drawn[f"{axis.value} {weight:g} {metric}"] = lines
        return drawn
