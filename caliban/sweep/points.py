"""Expands grids, lazily, into points: the parameters and arguments of one job each."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from caliban.documents.bare import Bare
from caliban.errors import UsageError
from caliban.sweep import styles, values
from caliban.sweep.config import Grid

MAX_JOBS = 1_000_000


class Point(NamedTuple):
    """One job of a sweep."""

    args: list[str]  # All that the script gets.
    script_args: list[str]  # The part of `args` that was typed after `--`.
    params: dict[str, Any]
    spelling: dict[str, str]  # For the params that were typed otherwise than they print.


class Cell(NamedTuple):
    """One value of one key, worked out once however many points share it."""

    name: str
    value: Any
    param: Any
    spelling: str | None
    args: list[str]


class Sweep:
    """A checked sweep. Iterating over it cannot fail, and holds one point at a time."""

    def __init__(
        self, grids: list[Grid], style: str = "flag", script_args: Sequence[str] = ()
    ) -> None:
        self._size = sum(math.prod(len(axis.rows) for axis in grid) for grid in grids)
        if self._size > MAX_JOBS:
            size = f"{self._size:,}" if self._size < 10**18 else "more than 10^18"
            raise UsageError(
                f"This sweep has {size} jobs, over the limit of {MAX_JOBS:,}. Use fewer values."
            )
        self._grids = grids
        self._style = styles.STYLES[style]
        self._script_args = list(script_args)
        typed = defaultdict(set)
        for name, value in self._values():
            if isinstance(value, Bare):
                typed[name].add(value)
            elif isinstance(value, values.Several):
                self._style(name, value)  # A style that cannot pass this must say so now.
        self._numeric = {name for name, axis in typed.items() if values.are_numeric(axis)}

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Point]:
        for cells in self.cells():
            args = self._script_args.copy()
            params, spelling = {}, {}
            for name in sorted(cells):
                cell = cells[name]
                args += cell.args
                params[name] = cell.param
                if cell.spelling is not None:
                    spelling[name] = cell.spelling
            yield Point(args, self._script_args, params, spelling)

    def cells(self) -> Iterator[dict[str, Cell]]:
        """Each point's cells, in the config's order. The first key varies fastest."""
        for grid in self._grids:
            axes = [
                [list(map(self._cell, axis.names, row)) for row in axis.rows]
                for axis in reversed(grid)
            ]
            for rows in itertools.product(*axes):
                yield {cell.name: cell for row in reversed(rows) for cell in row}

    def _values(self) -> Iterator[tuple[str, Any]]:
        for axis in itertools.chain.from_iterable(self._grids):
            for row in axis.rows:
                yield from zip(axis.names, row, strict=True)

    def _cell(self, name: str, value: Any) -> Cell:
        param = values.as_param(value, name in self._numeric)
        spelt = values.spell(value)
        spelling = None if spelt == str(param) else spelt
        return Cell(name, value, param, spelling, self._style(name, value))
