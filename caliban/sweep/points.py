"""Expands grids into points, one at a time."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from caliban.config.documents.bare import Bare
from caliban.errors import MissingFlagError, UsageError
from caliban.sweep import values
from caliban.sweep.cells import Cell, Passing, Point
from caliban.sweep.config import MAX_JOBS, Grid
from caliban.sweep.distributions import Distribution
from caliban.sweep.templates import Template

__all__ = ["Point", "Sweep"]


class Sweep:
    """The points of some grids.

    The constructor raises UsageError for anything that is wrong, so iterating cannot fail. Only one
    point is in memory at a time.
    """

    def __init__(
        self,
        grids: list[Grid],
        style: str = "flag",
        script_args: Sequence[str] = (),
        trials: int | None = None,
        seed: int = 0,
        *,
        is_in_file: bool = False,
        templates: Sequence[Template] = (),
    ) -> None:
        """A trial is every point of the grids, with one draw from each distribution.

        With `is_in_file`, the values are for a `--params_file`. With `templates`, each point is
        made once from each of them.
        """
        self.templates = _distinct_templates(templates, grids)
        grid_size = sum(math.prod(len(axis.rows) for axis in grid) for grid in grids)
        self.trial_size = grid_size * (len(self.templates) or 1)
        self._trials = trials or 1
        self._seed = seed
        self._size = self.trial_size * self._trials
        if self._size > MAX_JOBS:
            size = f"{self._size:,}" if self._size < 10**18 else "more than 10^18"
            raise UsageError(
                f"This sweep has {size} jobs, over the limit of {MAX_JOBS:,}. Use fewer values."
            )
        self.grids = grids
        self.distributions = _distributions(grids, trials)
        self.passing = Passing(style, is_in_file)
        self._script_args = list(script_args)
        bare_values = defaultdict(set)
        for name, value in self._values():
            if isinstance(value, Bare):
                bare_values[name].add(value)
            if style == "env" or isinstance(value, values.MultipleArgs):
                self.passing.cell(name, value, None)  # This raises now if it cannot be passed.
        self._numeric_keys = {
            name for name, texts in bare_values.items() if values.are_numeric(texts)
        }

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Point]:
        return self._points(self.cells())

    def trial(self, drawn: Mapping[str, Any]) -> list[Point]:
        """The points of one trial, given the value that a search chose for each distribution."""
        return list(self._points(self._cells(lambda name, _: drawn[name])))

    def param(self, name: str, value: Any) -> Any:
        """A value of the key `name`, as it appears in a point's `params`."""
        return values.as_param(value, name in self._numeric_keys)

    def _points(self, all_cells: Iterator[dict[str, Cell]]) -> Iterator[Point]:
        for cells in all_cells:
            if not self.templates:
                yield Point.of(cells, self._script_args)
            for template in self.templates:
                yield template.point(cells, self._script_args, self.passing)

    def cells(self) -> Iterator[dict[str, Cell]]:
        """Each point's cells, in the config's order. The first key varies fastest."""
        for trial in range(self._trials):
            yield from self._cells(partial(self._draw, trial))

    def _draw(self, trial: int, name: str, distribution: Distribution) -> Any:
        return distribution.draw(self._seed, trial, name)

    def _cells(self, draw: Callable[[str, Distribution], Any]) -> Iterator[dict[str, Cell]]:
        def make_cell(name: str, value: Any) -> Cell:
            return self._cell(name, draw(name, value) if isinstance(value, Distribution) else value)

        for grid in self.grids:
            # `product` varies its last argument fastest, so the axes go in and come out reversed.
            axes = [
                [list(map(make_cell, axis.names, row)) for row in axis.rows]
                for axis in reversed(grid)
            ]
            for rows in itertools.product(*axes):
                yield {cell.name: cell for row in reversed(rows) for cell in row}

    def distinct_cells(self) -> Iterator[Cell]:
        """A cell for every value in the grids, and for the bounds of each distribution."""
        return (self._cell(name, value) for name, value in self._values())

    def _values(self) -> Iterator[tuple[str, Any]]:
        """Every key and value in the grids. A distribution gives its bounds or its choices."""
        for axis in itertools.chain.from_iterable(self.grids):
            for row in axis.rows:
                for name, value in zip(axis.names, row, strict=True):
                    if isinstance(value, Distribution):
                        yield from ((name, item) for item in value.items)
                    else:
                        yield name, value

    def _cell(self, name: str, value: Any) -> Cell:
        return self.passing.cell(name, value, self.param(name, value))


def _distinct_templates(templates: Sequence[Template], grids: list[Grid]) -> list[Template]:
    """Jobs that differ only in what the sweep replaces, such as a seed, make the same points."""
    names = [{name for axis in grid for name in axis.names} for grid in grids]
    always_swept = set.intersection(*names) if names else set()
    distinct: dict[str, Template] = {}
    for template in templates:
        kept = template.without(always_swept)
        distinct.setdefault(repr(kept._replace(inputs=kept.inputs._replace(like=None))), template)
    return list(distinct.values())


def _distributions(grids: list[Grid], trials: int | None) -> dict[str, Distribution]:
    """The distributions by key. They need `trials`, and `trials` needs at least one."""
    # A distribution is always the only value of its axis.
    firsts = ((axis.names[0], axis.rows[0][0]) for grid in grids for axis in grid if axis.rows)
    found = {name: value for name, value in firsts if isinstance(value, Distribution)}
    if found and not trials:
        raise MissingFlagError(
            f"{min(found)} is a distribution. Say how many draws: --trials N", "trials"
        )
    if trials and not found:
        raise UsageError("--trials needs a distribution, as in --sweep 'lr=loguniform(1e-5,1e-2)'")
    return found
