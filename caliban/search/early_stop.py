"""Rules for stopping a job that is clearly losing.

A rule compares curves. A curve here is a job's lowest cost so far, at each time that it reported
the metric. Lower is better, whichever way the metric itself points. Jobs are compared after the
same number of reports.
"""

import statistics
from collections.abc import Callable, Sequence

Curve = Sequence[float]
# Given a job's curve and those of the other jobs, it says how the job is losing, or returns None.
Rule = Callable[[Curve, Sequence[Curve]], str | None]

_MIN_REPORTS = 3  # Shorter curves say too little.
_MIN_PEERS = 3
_REDUCTION_FACTOR = 3


def _median(own: Curve, others: Sequence[Curve]) -> str | None:
    """A job loses when it is worse than the median of the jobs that have got as far."""
    if len(own) < _MIN_REPORTS:
        return None
    peers = _values_at(len(own), others)
    if len(peers) >= _MIN_PEERS and own[-1] > statistics.median(peers):
        return f"worse than the median of {len(peers)} other jobs at report {len(own)}"
    return None


def _asha(own: Curve, others: Sequence[Curve]) -> str | None:
    """At reports 3, 9, 27 and so on (the rungs), only the best third goes on, rounded down.

    The best job always goes on, as in Optuna's successive halving.
    """
    if len(own) < _MIN_REPORTS:
        return None
    rung = _MIN_REPORTS
    while rung * _REDUCTION_FACTOR <= len(own):
        rung *= _REDUCTION_FACTOR
    peers = _values_at(rung, others)
    places = max(1, (len(peers) + 1) // _REDUCTION_FACTOR)
    better_peers = sum(peer < own[rung - 1] for peer in peers)
    if better_peers >= places:
        best = "the best" if places == 1 else "in the best third"
        return f"not {best} of {len(peers) + 1} jobs at report {rung}"
    return None


def _values_at(report: int, curves: Sequence[Curve]) -> list[float]:
    """Reports are counted from 1. Curves that are too short are left out."""
    return [curve[report - 1] for curve in curves if len(curve) >= report]


RULES: dict[str, Rule] = {"median": _median, "asha": _asha}
