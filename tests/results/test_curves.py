"""The arithmetic of charts."""

import math
import statistics

import numpy as np
import pytest

from caliban.errors import UsageError
from caliban.metrics.points import Chunk, Points
from caliban.results import curves
from caliban.results.curves import Axis, Curve

NAN = math.nan


def curve(x, y):
    return Curve(np.array(x, dtype=float), np.array(y, dtype=float))


def test_each_axis_keeps_the_points_that_have_a_place_on_it_and_marks_restarts():
    chunks = [
        Chunk("log", 0, Points.of([10, 20], [4, 3]), epochs=[1, 1], times=[105, NAN]),
        Chunk("log", 1, Points.of([30, 40], [2, 1]), epochs=[2, 2], times=[120, 130]),
        Chunk("log", 1, Points.of([50], [0])),
    ]
    by_step, by_epoch, by_time = (curves.on_axis(chunks, axis, started=100) for axis in Axis)
    assert (by_step.x.tolist(), by_step.restarts) == ([10, 20, 30, 40, 50], (30,))
    assert (by_epoch.x.tolist(), by_epoch.restarts) == ([1, 1.5, 2, 2.5], (2,))
    assert (by_time.x.tolist(), by_time.y.tolist()) == ([5, 20, 30], [4, 2, 1])
    assert len(curves.on_axis(chunks[2:], Axis.TIME)) == 0


@pytest.mark.parametrize(
    ("child_x", "axis", "x", "own_start"),
    [
        ([3, 4], Axis.STEP, [1, 2, 3, 4], 3),
        ([1, 2], Axis.STEP, [1, 2, 3, 4, 5], 4),
        ([0, 1], Axis.STEP, [1, 2, 3, 4, 5], 4),
        ([2, 4], Axis.TIME, [1, 2, 3, 5, 7], 5),
    ],
)
def test_a_child_is_drawn_on_from_its_parent(child_x, axis, x, own_start):
    whole = curves.continued(curve([1, 2, 3], [9, 8, 7]), curve(child_x, [2, 1]), axis)
    assert (whole.x.tolist(), whole.y[-2:].tolist(), whole.own_start) == (x, [2, 1], own_start)


def test_smoothing_is_a_weighted_mean_of_the_finite_values_so_far():
    values = np.random.default_rng(0).normal(size=300).tolist()
    expected = [
        np.average(values[:count], weights=[0.9**age for age in reversed(range(count))])
        for count in range(1, 301)
    ]
    with_gap = curve(range(301), [*values[:7], NAN, *values[7:]])
    smooth = curves.smoothed(with_gap, 0.9).y
    assert smooth == pytest.approx([*expected[:7], NAN, *expected[7:]], nan_ok=True)
    assert curves.smoothed(curve(range(50), [1e308] * 50), 0.6).y == pytest.approx([1e308] * 50)
    with pytest.raises(UsageError, match="less than 1"):
        curves.smoothed(with_gap, 1)


def test_a_mean_interpolates_but_never_extends_a_curve_or_hides_a_nan():
    mean = curves.mean(
        [curve([0, 2], [0, 2]), curve([0, 1, 2, 3], [2, 5, NAN, 7]), curve([1], [9]), curve([], [])]
    )
    assert (mean.x.tolist(), mean.n.tolist()) == ([0, 1, 2, 3], [2, 3, 2, 1])
    assert mean.y == pytest.approx([1, 5, NAN, 7], nan_ok=True)
    assert mean.std[:2] == pytest.approx([statistics.stdev([0, 2]), statistics.stdev([1, 5, 9])])
    assert math.isnan(mean.std[3])
    assert len(curves.mean([]).x) == 0


def test_a_mean_of_children_knows_which_points_are_their_parents():
    parent = curve([1, 2], [5, 4])
    children = [curves.continued(parent, curve([x], [1]), curves.Axis.STEP) for x in (4, 3)]
    assert curves.mean(children).at(np.arange(2)).own_start == 3
    assert curves.mean([*children, parent]).own_start is None


def test_thinning_keeps_spikes_and_gaps_and_a_window_has_every_point():
    y = np.sin(np.arange(100_001))
    y[[777, 778, 779, 100_000]] = [50, -50, NAN, 0.5]
    whole = curve(range(len(y)), y)
    kept = curves.thin(whole, 500)
    assert len(kept) <= 500
    assert {0, 777, 778, 779, 100_000} <= set(kept.tolist())
    assert curves.thin(whole, 500, window=(10.5, 20)).tolist() == list(range(10, 22))
    assert len(curves.thin(whole, 500, window=(-9, -1))) == 0
    shorter = curves.thin(whole.at(np.arange(99_000)), 500)
    assert kept[: len(shorter) - 3].tolist() == shorter[:-3].tolist()
