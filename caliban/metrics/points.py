"""Points of one metric, packed as they are stored."""

import math
import sys
from array import array
from collections.abc import Iterable
from typing import NamedTuple


class Points(NamedTuple):
    steps: "array[float]"
    values: "array[float]"

    @classmethod
    def of(cls, steps: Iterable[float] = (), values: Iterable[float] = ()) -> "Points":
        return cls(array("d", steps), array("d", values))

    def extend(self, more: "Points") -> None:
        self.steps.extend(more.steps)
        self.values.extend(more.values)

    def encode(self) -> bytes:
        """Little-endian doubles: all the steps, and then all the values."""
        packed = self.steps + self.values
        if sys.byteorder == "big":
            packed.byteswap()
        return packed.tobytes()

    @classmethod
    def decode(cls, data: bytes) -> "Points":
        packed = array("d", data)
        if sys.byteorder == "big":
            packed.byteswap()
        return cls(packed[: len(packed) // 2], packed[len(packed) // 2 :])

    def thinned(self, most: int) -> "Points":
        """About `most` of them. Each stretch keeps its lowest and highest, so spikes survive."""
        if len(self.values) <= most:
            return self
        size, kept = math.ceil(2 * len(self.values) / most), {0, len(self.values) - 1}
        for start in range(0, len(self.values), size):
            stretch = self.values[start : start + size]
            finite = finite_values(stretch)
            kept.update(start + stretch.index(pick(finite)) for pick in (min, max) if finite)
        order = sorted(kept)
        return Points.of((self.steps[i] for i in order), (self.values[i] for i in order))


def finite_values(values: "array[float]") -> "array[float]":
    return values if math.isfinite(sum(values)) else array("d", filter(math.isfinite, values))


class Batch(NamedTuple):
    """Points by name. A step that is NaN stands for the point's position."""

    series: dict[str, Points]
    restart: int = 0  # How often the platform had restarted the job by then.
