"""A metric in brief, which is all that ranking needs."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from caliban.config.documents.numbers import as_json

Summaries = Mapping[str, Sequence[Any]]  # By name, each as it is stored.


class StepKind(str, Enum):
    """What a metric's steps count. Steps of different kinds cannot be compared."""

    STEP = "step"  # A counter that the job reported.
    STEP_IN_EPOCH = "step in epoch"  # One that starts again in each epoch, with the epochs added.
    EPOCH = "epoch"
    POSITION = "position"  # The number of points before it, since the job reported no counter.


_STEP_KINDS = {kind.value: kind for kind in StepKind}


class Summary(NamedTuple):
    kind: str  # A value of `SourceKind`.
    size: int
    last: float
    low: float  # Of the finite values; NaN if there are none.
    high: float
    last_step: float = 0
    last_epoch: float | None = None
    low_step: float | None = None  # The first step with that value. None if `low` is NaN.
    high_step: float | None = None
    step_kind: StepKind = StepKind.POSITION
    # It was printed for single batches. Once the job prints it for an epoch, the name means that.
    is_per_batch: bool = False
    mean_of: Sequence[str] = ()  # The metrics of sibling folders, if this is their mean.
    # Other names that mean this metric in this job: `Accuracy` for `test/Accuracy`, or `eval_loss`
    # for the `eval/loss` of another source.
    aliases: Sequence[str] = ()
    recipe: Sequence[Any] = ()  # Where its points are stored. Only `curves` looks inside.

    @classmethod
    def decode(cls, stored: Sequence[Any]) -> "Summary":
        fields = list(stored)
        fields[_VALUES] = map(float, stored[_VALUES])  # Those that are not finite are text.
        fields[_STEP_KIND] = _STEP_KINDS[stored[_STEP_KIND]]
        return cls._make(fields)

    @classmethod
    def find(cls, summaries: Summaries | None, name: str) -> "Summary | None":
        """The summary of the metric that has this name, or else this alias."""
        stored = _find_stored(summaries, name)
        return None if stored is None else cls.decode(stored)

    def encode(self) -> list[Any]:
        fields: list[Any] = list(self)
        fields[_VALUES] = map(as_json, fields[_VALUES])
        fields[_STEP_KIND] = self.step_kind.value
        return fields

    def best(self, maximize: bool) -> float:
        return self.high if maximize else self.low

    def best_step(self, maximize: bool) -> float | None:
        return self.high_step if maximize else self.low_step


# Where these are in a stored summary.
_VALUES = slice(Summary._fields.index("last"), Summary._fields.index("high") + 1)
_LAST = Summary._fields.index("last")
_STEP_KIND = Summary._fields.index("step_kind")
_MEAN_OF = Summary._fields.index("mean_of")
_ALIASES = Summary._fields.index("aliases")


def _find_stored(summaries: Summaries | None, name: str) -> Sequence[Any] | None:
    if not summaries:
        return None
    if name in summaries:
        return summaries[name]
    return next((other for other in summaries.values() if name in other[_ALIASES]), None)


def last_value(summaries: Summaries | None, name: str) -> float | None:
    """As `Summary.find(...).last`, for large tables, where decoding the rest would be slow."""
    stored = _find_stored(summaries, name)
    return None if stored is None else float(stored[_LAST])


def last_values(summaries: Summaries | None) -> dict[str, float]:
    return {name: float(stored[_LAST]) for name, stored in (summaries or {}).items()}


def mean_of(summaries: Summaries | None, name: str) -> Sequence[str]:
    """As `Summary.find(...).mean_of`, likewise."""
    stored = _find_stored(summaries, name)
    return () if stored is None else stored[_MEAN_OF]


def aliases(summaries: Summaries | None) -> dict[str, str]:
    """Each alias of a job's metrics, with the name that it stands for."""
    return {alias: name for name, stored in (summaries or {}).items() for alias in stored[_ALIASES]}


def known(number: float) -> float | None:
    """None for a step, an epoch or a time that is not known."""
    return None if math.isnan(number) else number
