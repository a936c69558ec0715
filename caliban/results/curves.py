"""The arithmetic of charts: a job's curve on an axis, smoothed, averaged with others, and thinned.

Apply the steps in that order. Thinning comes last, so that it changes no number that is shown.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from caliban.errors import UsageError
from caliban.metrics.points import Chunk

Numbers = NDArray[np.float64]
Positions = NDArray[np.intp]


class Axis(Enum):
    STEP = "step"
    EPOCH = "epoch"
    TIME = "time"  # In seconds since the job started.


@dataclass(frozen=True)
class Curve:
    """Points in the order in which they were reported. `y` may hold NaN and infinities."""

    x: Numbers
    y: Numbers
    restarts: tuple[float, ...] = ()  # The x of the first point after each restart.
    # The x of the job's own first point, if the points before that are its parent's.
    own_start: float | None = None

    def __len__(self) -> int:
        return len(self.x)

    def at(self, positions: Positions) -> "Curve":
        return replace(self, x=self.x[positions], y=self.y[positions])


@dataclass(frozen=True)
class MeanCurve:
    """The mean of several curves. Its band reaches `std` above and below `y`."""

    x: Numbers
    y: Numbers
    std: Numbers  # The sample standard deviation. It is NaN where `n` is 1.
    n: Numbers  # How many of the curves reach each x.
    # If all the jobs have parents, the x before which every point is a parent's.
    own_start: float | None = None

    def at(self, positions: Positions) -> "MeanCurve":
        return replace(
            self,
            x=self.x[positions],
            y=self.y[positions],
            std=self.std[positions],
            n=self.n[positions],
        )


def on_axis(
    chunks: Iterable[Chunk], axis: Axis, started: float = math.inf, was_retried: bool = False
) -> Curve:
    """The points that have a place on the axis. There may be none.

    Time counts from `started`, in seconds since 1970, or from the first point if that is earlier.
    Several points of one epoch are spread evenly between it and the next. If the job
    `was_retried`, the start of each segment counts as a restart.
    """
    x_parts, y_parts = [np.empty(0)], [np.empty(0)]
    restart_positions = []
    size = 0
    last_run = None
    for chunk in chunks:
        places = _places(chunk, axis)
        if places is None:
            continue
        x = np.asarray(places, dtype=np.float64)
        y = np.asarray(chunk.points.values, dtype=np.float64)
        is_known = np.isfinite(x)
        if not is_known.all():
            x, y = x[is_known], y[is_known]
        if len(x) == 0:
            continue
        run = (chunk.restart, chunk.segment if was_retried else 0)
        if last_run not in (None, run):
            restart_positions.append(size)
        last_run = run
        x_parts.append(x)
        y_parts.append(y)
        size += len(x)

    x = np.concatenate(x_parts)
    if size and axis is Axis.TIME:
        x -= min(started, x[0])
    elif size and axis is Axis.EPOCH:
        x = _spread_within_epochs(x)
    return Curve(x, np.concatenate(y_parts), restarts=tuple(x[restart_positions].tolist()))


def _places(chunk: Chunk, axis: Axis) -> Sequence[float] | None:
    if axis is Axis.STEP:
        return chunk.points.steps
    return chunk.epochs if axis is Axis.EPOCH else chunk.times


def _spread_within_epochs(epochs: Numbers) -> Numbers:
    starts = np.flatnonzero(np.diff(epochs, prepend=math.nan) != 0)
    firsts = epochs[starts]
    last_length = firsts[-1] - firsts[-2] if len(firsts) > 1 else 1
    return np.interp(
        np.arange(len(epochs)),
        np.append(starts, len(epochs)),
        np.append(firsts, firsts[-1] + abs(last_length)),
    )


def continued(parent: Curve, child: Curve, axis: Axis) -> Curve:
    """A child's curve, drawn on from its parent's.

    A child that resumed its parent's counter stays where it is, and replaces the parent's points
    from there on. One that counts from the beginning again is moved to the parent's end.
    """
    if len(parent) == 0 or len(child) == 0:
        return child
    first = float(child.x[0])
    shift = 0.0
    if axis is Axis.TIME or first <= parent.x[0]:
        shift = float(parent.x[-1])
        if first <= 0 and len(parent) > 1:  # Counting from 0, it must still follow the last point.
            shift += float(parent.x[-1] - parent.x[-2]) - first
    own_start = first + shift
    inherited = parent.at(np.flatnonzero(parent.x < own_start))
    return Curve(
        x=np.concatenate([inherited.x, child.x + shift]),
        y=np.concatenate([inherited.y, child.y]),
        restarts=(
            *(x for x in parent.restarts if x < own_start),
            *(x + shift for x in child.restarts),
        ),
        own_start=own_start,
    )


def smoothed(curve: Curve, weight: float) -> Curve:
    """The exponential moving average, in which each earlier point counts `weight` times as much.

    It is a weighted mean of the points so far, so it has no bias towards 0 at the start. Values
    that are not finite stay as they are, and do not affect the others.
    """
    if not 0 <= weight < 1:
        raise UsageError(f"Smoothing must be at least 0 and less than 1, but it is {weight:g}.")
    if weight == 0:
        return curve
    is_finite = np.isfinite(curve.y)
    sums = curve.y[is_finite] * (1 - weight)
    # Each round doubles the number of earlier points that every sum includes.
    reach, factor = 1, weight
    while reach < len(sums) and factor > 0:
        sums[reach:] += factor * sums[:-reach]
        reach, factor = 2 * reach, factor * factor
    total_weights = -np.expm1(math.log(weight) * np.arange(1, len(sums) + 1))
    y = curve.y.copy()
    y[is_finite] = sums / total_weights
    return replace(curve, y=y)


def mean(curves: Sequence[Curve]) -> MeanCurve:
    """At each x, the mean of the curves that reach it.

    A curve is interpolated between its points, and never extended past its ends. As in a table,
    one value that is not finite makes the mean NaN.
    """
    curves = [curve.at(np.argsort(curve.x, kind="stable")) for curve in curves if len(curve)]
    x = _common_places(curves)
    n, average, squares = np.zeros(len(x)), np.zeros(len(x)), np.zeros(len(x))
    # This is Welford's method, which needs the memory of only one curve at a time.
    with np.errstate(all="ignore"):
        for curve in curves:
            span = slice(np.searchsorted(x, curve.x[0]), np.searchsorted(x, curve.x[-1], "right"))
            y = np.interp(x[span], curve.x, curve.y)
            n[span] += 1
            deviation = y - average[span]
            average[span] += deviation / n[span]
            squares[span] += deviation * (y - average[span])
        std = np.sqrt(squares / (n - 1))
    average[~np.isfinite(average)] = math.nan
    starts = [curve.own_start for curve in curves if curve.own_start is not None]
    own_start = min(starts, default=None) if len(starts) == len(curves) else None
    return MeanCurve(x=x, y=average, std=std, n=n, own_start=own_start)


def _common_places(curves: Sequence[Curve]) -> Numbers:
    """Every x of the curves. Where they share few, as times do, an even sample stands for all."""
    if not curves:
        return np.empty(0)
    places = np.unique(np.concatenate([curve.x for curve in curves]))
    stride = len(places) // max(*map(len, curves), 1000)
    if stride <= 1:
        return places
    return np.union1d(places[::stride], [curve.x[end] for curve in curves for end in (0, -1)])


def thin(
    curve: Curve | MeanCurve, most: int, window: tuple[float, float] | None = None
) -> Positions:
    """The positions of about `most` points to draw. Pass them to `curve.at`.

    Each stretch of points keeps its lowest, its highest and its first that is not finite, so spikes
    and gaps survive. With a `window`, only that range of x is kept, with a point on either side.
    Stretches are a power of two long, so a curve that grows mostly keeps its earlier positions.
    """
    start, stop = (0, len(curve.x)) if window is None else _span(curve.x, window)
    if stop - start <= most:
        return np.arange(start, stop)
    y = curve.y[start:stop]
    length = 2 ** math.ceil(math.log2(2 * len(y) / most))
    whole = len(y) - len(y) % length
    kept = [np.array([0, len(y) - 1]), _extremes(y[:whole].reshape(-1, length))]
    if whole < len(y):
        kept.append(whole + _extremes(y[whole:].reshape(1, -1)))
    return np.unique(start + np.concatenate(kept))


def _span(x: Numbers, window: tuple[float, float]) -> tuple[int, int]:
    """The positions from which a line through the window starts, and before which it ends."""
    from_low, to_high = np.flatnonzero(x >= window[0]), np.flatnonzero(x <= window[1])
    if len(from_low) == 0 or len(to_high) == 0:
        return 0, 0
    return max(int(from_low[0]) - 1, 0), min(int(to_high[-1]) + 2, len(x))


def _extremes(stretches: Numbers) -> Positions:
    """Each row is a stretch. The positions count on from one row to the next."""
    row_starts = np.arange(len(stretches)) * stretches.shape[1]
    is_finite = np.isfinite(stretches)
    if is_finite.all():
        lowest, highest = stretches.argmin(axis=1), stretches.argmax(axis=1)
    else:
        lowest = np.where(is_finite, stretches, math.inf).argmin(axis=1)
        highest = np.where(is_finite, stretches, -math.inf).argmax(axis=1)
    gaps = (row_starts + is_finite.argmin(axis=1))[~is_finite.all(axis=1)]
    return np.concatenate([row_starts + lowest, row_starts + highest, gaps])
