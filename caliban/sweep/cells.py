"""The parts of a sweep: a cell is one value of one key, and a point is the cells of one job."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from caliban.sweep import styles, values
from caliban.sweep.inputs import NO_INPUTS, FileValue, Inputs


class Cell(NamedTuple):
    """It reaches the script as arguments, as a variable, or in a file. Many jobs share a cell."""

    name: str
    value: Any
    param: Any  # The value as strict JSON.
    spelling: str | None  # How it was written, if `param` prints differently, as 1e-3 does.
    args: list[str]
    variable: str | None = None
    file_value: FileValue | None = None


class Point(NamedTuple):
    """One job of a sweep."""

    args: list[str]  # All of the script's arguments.
    script_args: list[str]  # The part of `args` that the user gave after `--`.
    params: dict[str, Any]  # The sweep's values, as JSON.
    spelling: dict[str, str]  # How a value was written, if it prints differently.
    inputs: Inputs = NO_INPUTS

    @classmethod
    def of(cls, cells: Mapping[str, Cell], script_args: list[str]) -> "Point":
        """The cells' arguments follow `script_args`, in the order of their names."""
        args = script_args.copy()
        params, spelling, variables, file_values = {}, {}, {}, {}
        for name in sorted(cells):
            cell = cells[name]
            args += cell.args
            params[name] = cell.param
            if cell.spelling is not None:
                spelling[name] = cell.spelling
            if cell.variable is not None:
                variables[name] = cell.variable
            if cell.file_value is not None:
                file_values[name] = cell.file_value
        inputs = Inputs(variables, file_values) if variables or file_values else NO_INPUTS
        return cls(args, script_args, params, spelling, inputs)


class Passing(NamedTuple):
    """How a sweep's values reach the script."""

    style: str = "flag"  # The value of `--arg_style`.
    is_in_file: bool = False  # They are set in the `--params_file` instead.

    def cell(self, name: str, value: Any, param: Any) -> Cell:
        """Raises UsageError if the value cannot be passed in this way."""
        written = values.spell(value)
        cell = Cell(name, value, param, None if written == str(param) else written, args=[])
        if self.is_in_file:
            return cell._replace(file_value=FileValue(param, written))
        if self.style == styles.ENV:
            return cell._replace(variable=styles.variable(name, value))
        return cell._replace(args=styles.STYLES[self.style](name, value))

    def for_picks(self) -> "Passing":
        """The path that `--pick` finds is never put in the file."""
        return Passing(self.style)
