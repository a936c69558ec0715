"""Results as CSV, in which text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")  # What a spreadsheet would run.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def write(out: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(out).writerows([_cell(value) for value in row] for row in rows)


def _cell(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
