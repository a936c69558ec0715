"""Points of one metric: as they are drawn, as readers find them, and as they are stored."""

import math
import struct
import sys
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Points(NamedTuple):
    """A curve."""

    steps: "array[float]"
    values: "array[float]"

    @classmethod
    def of(cls, steps: Iterable[float] = (), values: Iterable[float] = ()) -> "Points":
        return cls(array("d", steps), array("d", values))

    def extend(self, more: "Points") -> None:
        self.steps.extend(more.steps)
        self.values.extend(more.values)

    def thinned(self, most: int) -> "Points":
        """About `most` of them. Each stretch keeps its lowest and highest, so spikes survive."""
        if len(self.values) <= most:
            return self
        size = math.ceil(2 * len(self.values) / most)
        kept = {0, len(self.values) - 1}
        for start in range(0, len(self.values), size):
            stretch = self.values[start : start + size]
            finite = finite_values(stretch)
            if finite:
                kept.add(start + stretch.index(min(finite)))
                kept.add(start + stretch.index(max(finite)))
        order = sorted(kept)
        return Points.of((self.steps[i] for i in order), (self.values[i] for i in order))


def finite_values(values: Sequence[float]) -> Sequence[float]:
    if math.isfinite(sum(values)):
        return values
    return list(filter(math.isfinite, values))


class Columns(NamedTuple):
    """Points as their source gave them. A column is None, or has NaN, where it is not known."""

    values: Sequence[float]
    steps: Sequence[float] | None = None
    epochs: Sequence[float] | None = None
    times: Sequence[float] | None = None  # In seconds since 1970.

    def between(self, start: int, stop: int) -> "Columns":
        if start == 0 and stop >= len(self.values):
            return self
        return Columns._make(None if column is None else column[start:stop] for column in self)

    def encode(self) -> bytes:
        """A byte with a bit for each column that is present, then those in little-endian form."""
        present = 0
        packed = []
        for bit, column in enumerate(self):
            if column is not None:
                present |= 1 << bit
                packed.append(struct.pack(f"<{len(column)}d", *column))
        return bytes([present]) + b"".join(packed)

    @classmethod
    def decode(cls, data: bytes) -> "Columns":
        present, packed = data[0], memoryview(data)[1:]  # A view spares two copies of the points.
        size = len(packed) // present.bit_count()
        columns = (unpack_doubles(packed[at : at + size]) for at in range(0, len(packed), size))
        return cls._make(next(columns) if present & 1 << bit else None for bit in range(4))


def unpack_doubles(data: bytes | memoryview) -> "array[float]":
    numbers = array("d")
    numbers.frombytes(data)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


class Chunk(NamedTuple):
    """A run of a metric's points, with the steps that users see."""

    source: str  # A path within the job's outputs, `OUTPUT`, or `MEAN`.
    restart: int  # How often the platform had restarted the job by then.
    points: Points
    epochs: Sequence[float] | None = None  # One for each point, with NaN where it is not known.
    times: Sequence[float] | None = None  # Likewise, in seconds since 1970.
    segment: int = 0  # Each attempt at a job adds its points to a segment of its own.


OUTPUT = "output"  # The source of what a job printed.
MEAN = "mean"  # The source of a mean of sibling folders.
