"""Reads the values of a request into typed ones. Anything else is a UsageError."""

from typing import Any, TypeVar

from flask import request

from caliban.config import options
from caliban.config.ranking import RankingConfig
from caliban.dashboard.views.curves import Chart, Request
from caliban.errors import UsageError
from caliban.results.curves import Axis

_T = TypeVar("_T")
_LEAST_POINTS = 10


def ranking() -> RankingConfig:
    """The query has the flags of `caliban results`, under their own names."""
    query = request.args
    try:
        last = options.positive_count(query["last"]) if "last" in query else None
    except ValueError as error:
        raise UsageError(f"The number of last values is not valid: {error}.") from None
    return RankingConfig(
        minimize=query.get("minimize"),
        maximize=query.get("maximize"),
        best="best" in query,
        at_best=query.get("at_best"),
        last=last,
        mean_over=tuple(query.getlist("mean_over")),
    )


def offset(name: str) -> int | None:
    value = request.args.get(name, type=int)
    return None if value is None else max(0, value)


def chart() -> Chart:
    axes = {axis.value: axis for axis in Axis}
    axis = field("axis", str)
    if axis not in axes:
        raise UsageError(f"There is no axis {axis!r}. Choose one of: {', '.join(axes)}.")
    window = [_checked("window", end, float) for end in field("window", list)]
    points = field("points", int)
    return Chart(
        metric=field("metric", str),
        axis=axes[axis],
        smoothing=field("smoothing", float),
        window=(window[0], window[1]) if len(window) == 2 else None,
        points=max(points, _LEAST_POINTS) if points else None,
    )


def curve_requests() -> list[Request]:
    entries = [_checked("curves", entry, dict) for entry in field("curves", list)]
    return [
        Request(
            jobs=_ids(entry.get("jobs")),
            is_mean=_checked("is_mean", entry.get("is_mean"), bool),
            cursor=_checked("cursor", entry.get("cursor") or "", str),
        )
        for entry in entries
    ]


def job_ids() -> list[int]:
    return _ids(field("jobs", list))


def field(name: str, kind: type[_T]) -> _T:
    """One field of the request's JSON body."""
    return _checked(name, _checked("body", request.get_json(), dict).get(name), kind)


def _ids(value: Any) -> list[int]:
    return [_checked("jobs", id_, int) for id_ in _checked("jobs", value, list)]


def _checked(name: str, value: Any, kind: type[_T]) -> _T:
    if kind is float and type(value) is int:  # JSON does not tell 1.0 from 1.
        value = float(value)
    if not isinstance(value, kind):
        raise UsageError(f"The request's {name} should be of the type {kind.__name__}.")
    return value
