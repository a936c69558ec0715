"""A table of results with chosen columns, as typed cells that each output format writes its way."""

from collections.abc import Sequence
from typing import NamedTuple

from caliban.results import job_columns, parameters
from caliban.results.description import number, spread
from caliban.results.means import Setting, Spread, spread_of
from caliban.results.rows import Row
from caliban.results.table import Column, ColumnKind, Table
from caliban.states import JobStatus

# Columns of the sheet itself: a job's id, and how many of a setting's jobs succeeded and failed.
ID, COUNT, FAILED = "id", "n", "failed"

# Text is shown as it is. None is a missing value.
Cell = str | float | Spread | None


class SheetColumn(NamedTuple):
    heading: str
    cells: list[Cell]
    quantity: job_columns.Quantity | None = None  # For seconds and bytes.

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(cell, str) for cell in self.cells)


def of_table(table: Table, headings: Sequence[str], limit: int | None) -> list[SheetColumn]:
    """The best `limit` jobs; or with `mean_over`, settings. Raises UsageError for a bad heading."""
    if table.mean_over:
        return [_of_settings(table, heading, table.settings[:limit]) for heading in headings]
    return [_of_jobs(table, heading, table.jobs[:limit]) for heading in headings]


def usual_headings(table: Table, metrics: Sequence[str]) -> list[str]:
    """What a reader of a paper needs: the parameters that vary, and the metrics."""
    params = [table.param_column(name) for name in table.params if name not in table.mean_over]
    values = [table.metric_column(name) for name in metrics]
    if table.mean_over:
        has_failures = any(setting.failed_count for setting in table.settings)
        return [*params, *values, COUNT, FAILED] if has_failures else [*params, *values, COUNT]
    headings = params or [ID]
    if any(job.status is not JobStatus.SUCCEEDED for job in table.jobs):
        headings.append("status")
    return [*headings, *values]


def _of_jobs(table: Table, heading: str, jobs: Sequence[Row]) -> SheetColumn:
    if heading in (ID, "job") and not table.has_column(heading):
        return SheetColumn(heading, [str(job.id) for job in jobs])
    column = _column(table, heading)
    cells = [_cell(table, job, column) for job in jobs]
    return SheetColumn(heading, cells, _quantity(column))


def _of_settings(table: Table, heading: str, settings: Sequence[Setting]) -> SheetColumn:
    if heading in (COUNT, FAILED) and not table.has_column(heading):
        counts = [len(s.succeeded) if heading == COUNT else s.failed_count for s in settings]
        return SheetColumn(heading, list(counts))
    if heading in (ID, "job") and not table.has_column(heading):
        ids = (sorted(job.id for job in setting.jobs) for setting in settings)
        return SheetColumn(heading, [",".join(map(str, each)) for each in ids])
    column = _column(table, heading)
    cells: list[Cell] = []
    for setting in settings:
        if column.kind is ColumnKind.METRIC:
            cells.append(setting.spread(column.name))
        elif _quantity(column):
            cells.append(spread_of([job.fact(column.name) for job in setting.succeeded]))
        else:  # The jobs of a setting may differ in it, as they do in their seeds.
            texts = {_cell(table, job, column) for job in setting.jobs} - {None}
            cells.append(",".join(sorted(map(str, texts))) or None)
    return SheetColumn(heading, cells, _quantity(column))


def _column(table: Table, heading: str) -> Column:
    if heading in (parameters.SCRIPT, parameters.ARGS):
        return Column(ColumnKind.PARAMETER, heading)
    return table.require_column(heading)


def _quantity(column: Column) -> job_columns.Quantity | None:
    return job_columns.QUANTITIES.get(column.name) if column.kind is ColumnKind.JOB else None


def _cell(table: Table, job: Row, column: Column) -> Cell:
    if column.kind is ColumnKind.METRIC:
        return table.value(job, column.name)
    if column.kind is ColumnKind.PARAMETER:
        return parameters.spelling(job, column.name) or None
    value = job.fact(column.name)
    if _quantity(column):
        return None if value is None else float(value)
    return job_columns.as_text(column.name, value) or None


def as_rows(columns: Sequence[SheetColumn]) -> list[Sequence[str]]:
    texts = ([as_text(column, cell) for cell in column.cells] for column in columns)
    return list(zip(*texts, strict=True))


def as_text(column: SheetColumn, cell: Cell) -> str:
    """A cell for people to read."""
    if cell is None or isinstance(cell, str):
        return cell or "-"
    if column.quantity is None:
        return spread(cell) if isinstance(cell, Spread) else number(cell)
    if not isinstance(cell, Spread):
        return column.quantity.show(cell)
    mean = column.quantity.show(cell.mean)
    return f"{mean} \u00b1 {column.quantity.show(cell.std)}" if cell.std else mean
