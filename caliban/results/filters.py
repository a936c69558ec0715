"""`--where`: conditions on a job's parameters, metrics and other columns."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from caliban.errors import UsageError
from caliban.metrics.objective import require
from caliban.results.job_columns import QUANTITIES, Quantity
from caliban.states import JobStatus, Reason

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_ORDERINGS = ("<", "<=", ">", ">=")
_CONDITION = re.compile(rf"\s*([^<>=!]+?)\s*({'|'.join(_OPERATORS)})\s*([^<>=]*?)\s*")


class Condition(NamedTuple):
    """Such as `lr<0.01` or `optimizer=adam`."""

    name: str
    sign: str
    text: str
    number: float | None  # The text as a number, if it is one.

    @classmethod
    def parse(cls, source: str) -> "Condition":
        match = _CONDITION.fullmatch(source)
        if not match:
            raise UsageError(f"--where {source!r}: write it like 'lr<0.01' or 'optimizer=adam'.")
        name, sign, text = match[1], match[2], match[3].strip("'\"")
        try:
            return cls(name, sign, text, float(text))
        except ValueError:
            return cls(name, sign, text, None)

    def __str__(self) -> str:
        return f"{self.name}{self.sign}{self.text}"

    def checked(self) -> "Condition":
        """Raises UsageError if it asks whether something is more or less than a text."""
        if self.number is None and self.sign in _ORDERINGS:
            raise UsageError(f"--where {str(self)!r}: {self.sign} takes a number.")
        return self

    def for_column(self, name: str) -> Callable[[Any], bool]:
        """A test of the values of one of the columns in `job_columns`. Raises UsageError."""
        if name in QUANTITIES:
            condition = self._in_units(QUANTITIES[name])
            return lambda value: condition.holds_for(value, spelling="")
        if name == "parent":
            condition = self.checked()
            return lambda value: condition.holds_for(value, spelling="")
        if self.sign in _ORDERINGS:
            raise UsageError(f"--where {str(self)!r}: {name} is text, so use = or !=.")
        wanted = self.text
        if name in ("status", "platform"):
            wanted = wanted.upper()
        if name == "status":
            wanted = require(wanted, JobStatus.__members__, "status")
        elif name == "reason" and wanted:
            wanted = require(wanted, [str(reason) for reason in Reason], "reason")

        def holds(value: str | list[str] | None) -> bool:
            texts = value if isinstance(value, list) and value else [value or ""]
            return (wanted in texts) == (self.sign != "!=")

        return holds

    def _in_units(self, quantity: Quantity) -> "Condition":
        if self.number is not None:
            return self
        try:
            return self._replace(number=quantity.parse(self.text))
        except ValueError as error:
            raise UsageError(f"--where {str(self)!r}: {error}.") from None

    def holds_for(self, value: Any, spelling: str) -> bool:
        """Numbers are compared as numbers, and all else as it was typed.

        No condition holds for a value that is missing or NaN.
        """
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return False
        compare = _OPERATORS[self.sign]
        if self.number is not None and type(value) in (int, float):
            return compare(value, self.number)
        return self.sign not in _ORDERINGS and compare(spelling, self.text)
