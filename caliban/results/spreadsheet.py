"""A table of results as CSV, in which text stays text."""

import csv
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import TextIO

from caliban.results import parameters
from caliban.results.means import Setting, Spread
from caliban.results.parameters import ARGS
from caliban.results.rows import Row
from caliban.results.sheet import SheetColumn
from caliban.results.table import Table

# A spreadsheet would run a cell that starts like this as a formula, unless it is a plain number.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def write_jobs(out: TextIO, table: Table, jobs: Sequence[Row], metrics: Sequence[str]) -> None:
    params = table.exported_params(jobs)
    if table.has_varying_args:
        params.append(ARGS)
    header = ["id", "status", *map(table.param_column, params), *map(table.metric_column, metrics)]
    rows = (
        [
            job.id,
            str(job.status),
            *(_parameter(job, name) for name in params),
            *(table.value(job, name) for name in metrics),
        ]
        for job in jobs
    )
    _write(out, header, rows)


def write_settings(
    out: TextIO, table: Table, settings: Sequence[Setting], metrics: Sequence[str]
) -> None:
    jobs = [job for setting in settings for job in setting.jobs]
    params = [name for name in table.exported_params(jobs) if name not in table.mean_over]
    if table.has_varying_args:
        params.append(ARGS)
    spreads = [f"{name}_{part}" for name in metrics for part in ("mean", "std")]
    rows = []
    for setting in settings:
        row: list[object] = [_parameter(setting.jobs[0], name) for name in params]
        row += [len(setting.succeeded), setting.failed_count]
        for name in metrics:
            row += setting.spread(name) or (None, None)
        rows.append(row)
    _write(out, [*map(table.param_column, params), "n", "failed", *spreads], rows)


def write_sheet(out: TextIO, columns: Sequence[SheetColumn]) -> None:
    """A column of means becomes two: NAME_mean and NAME_std."""
    cells_by_heading: dict[str, Sequence[object]] = {}
    for column in columns:
        if not any(isinstance(cell, Spread) for cell in column.cells):
            cells_by_heading[column.heading] = column.cells
            continue
        for part in Spread._fields:
            cells = [getattr(cell, part, None) for cell in column.cells]
            cells_by_heading[f"{column.heading}_{part}"] = cells
    _write(out, list(cells_by_heading), zip(*cells_by_heading.values(), strict=True))


def _parameter(job: Row, name: str) -> str:
    """Here ARGS is all that followed `--`, since programs read it so."""
    if name == ARGS:
        return shlex.join(map(str, job.result.script_args))
    return parameters.spelling(job, name)


def _write(out: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(out)
    writer.writerow(map(_as_inert, header))
    writer.writerows(map(_as_inert, row) for row in rows)


def _as_inert(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
