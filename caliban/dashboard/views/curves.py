"""Curves as the page gets them: thinned, in binary, and without the points that it has already."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caliban.client import Client
from caliban.dashboard.views import Json
from caliban.results import curves
from caliban.results.curves import Axis, Curve, MeanCurve
from caliban.results.rows import Row

# Thinning may choose other points from a curve's last stretch once the curve has grown.
_UNSETTLED_POINTS = 4


@dataclass(frozen=True)
class Chart:
    metric: str
    axis: Axis
    smoothing: float
    window: tuple[float, float] | None
    points: int | None  # About how many each curve may have. None keeps them all.


def of_job(client: Client, chart: Chart, job: Row, cursor: str | None = None) -> Json:
    curve = client.curves.of_job(job, chart.metric, chart.axis, chart.smoothing)
    curve = curve.at(_positions(curve, chart))
    marks = {"restarts": curve.restarts, "own_start": curve.own_start}
    return _encode([curve.x, curve.y], cursor) | marks


def of_mean(client: Client, chart: Chart, jobs: Sequence[Row], cursor: str | None = None) -> Json:
    mean = client.curves.mean_of(jobs, chart.metric, chart.axis, chart.smoothing)
    mean = mean.at(_positions(mean, chart))
    return _encode([mean.x, mean.y, mean.std, mean.n], cursor) | {"restarts": [], "own_start": None}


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
