"""Curves as the page gets them: thinned, in binary, and without the points that it has already."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caliban.client import Client
from caliban.dashboard.scope import Scope
from caliban.dashboard.views import Json
from caliban.results import curves
from caliban.results.curves import Axis, Curve, MeanCurve

# Thinning may choose other points from a curve's last stretch once the curve has grown.
_UNSETTLED_POINTS = 4


@dataclass(frozen=True)
class Chart:
    metric: str
    axis: Axis
    smoothing: float
    window: tuple[float, float] | None
    points: int | None  # About how many each curve may have. None keeps them all.


@dataclass(frozen=True)
class Request:
    """For one curve of a chart."""

    jobs: list[int]
    is_mean: bool
    cursor: str | None  # From an earlier answer, whose points the page has.


def answer(client: Client, chart: Chart, scope: Scope, requests: Sequence[Request]) -> list[Json]:
    """A job that has been deleted, or is outside the scope, gets an empty curve."""
    selection = scope.of_jobs([id_ for request in requests for id_ in request.jobs])
    rows = {row.id: row for row in client.results.rows(selection)}
    answers = []
    for request in requests:
        jobs = [rows[id_] for id_ in request.jobs if id_ in rows]
        if jobs and not request.is_mean:
            curve = client.curves.of_job(jobs[0], chart.metric, chart.axis, chart.smoothing)
            answers.append(encode_curve(curve, chart, request.cursor))
        else:
            mean = client.curves.mean_of(jobs, chart.metric, chart.axis, chart.smoothing)
            answers.append(encode_mean(mean, chart, request.cursor))
    return answers


def encode_curve(curve: Curve, chart: Chart, cursor: str | None = None) -> Json:
    curve = curve.at(_positions(curve, chart))
    marks = {"restarts": curve.restarts, "own_start": curve.own_start}
    return _encode([curve.x, curve.y], cursor) | marks


def encode_mean(mean: MeanCurve, chart: Chart, cursor: str | None = None) -> Json:
    mean = mean.at(_positions(mean, chart))
    marks = {"restarts": (), "own_start": mean.own_start}
    return _encode([mean.x, mean.y, mean.std, mean.n], cursor) | marks


def _positions(curve: Curve | MeanCurve, chart: Chart) -> curves.Positions:
    return curves.thin(curve, chart.points or len(curve.x), chart.window)


def _encode(columns: Sequence[curves.Numbers], cursor: str | None) -> Json:
    """A cursor is a count of points and their checksum, so the server needs no memory of a page.

    If the curve still starts with the points that `cursor` stands for, those are left out.
    """
    points = np.column_stack(columns).astype("<f8")

    def cursor_after(count: int) -> str:
        return f"{count}:{zlib.crc32(points[:count].tobytes())}"

    count_text = (cursor or "").partition(":")[0]
    kept = min(int(count_text), len(points)) if count_text.isdecimal() else 0
    if cursor != cursor_after(kept):
        kept = 0
    return {
        "kept": kept,
        "cursor": cursor_after(max(0, len(points) - _UNSETTLED_POINTS)),
        "points": base64.b64encode(points[kept:].tobytes()).decode(),
    }
