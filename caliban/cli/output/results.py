"""A table of results as text for a terminal."""

from collections.abc import Sequence

from caliban.cli.output.tables import table as lay_out
from caliban.config import home
from caliban.results import analysis, description, parameters, sheet
from caliban.results.description import number
from caliban.results.means import Setting
from caliban.results.rows import Row
from caliban.results.sheet import SheetColumn
from caliban.results.table import Table
from caliban.text.terminal_codes import printable

_MAX_METRICS = 12
_MAX_IMPROVEMENTS = 5
_MAX_PARAMETERS_EXPLAINED = 6


def jobs_table(table: Table, jobs: Sequence[Row], metrics: Sequence[str] = ()) -> str:
    metrics = metrics or table.metrics[:_MAX_METRICS]
    has_others_jobs = bool({job.launch.user for job in table.jobs if job.launch} - {home.user()})
    rows = [
        [
            job.id,
            job.status,
            *([job.fact("user")] if has_others_jobs else []),
            *(parameters.cell(job, name) for name in table.params),
            *(number(table.value(job, name)) for name in metrics),
        ]
        for job in jobs
    ]
    headers = ["JOB", "STATE", "USER"] if has_others_jobs else ["JOB", "STATE"]
    return _lay_out(table, headers, table.params, metrics, rows)


def settings_table(table: Table, settings: Sequence[Setting], metrics: Sequence[str] = ()) -> str:
    metrics = metrics or table.metrics[:_MAX_METRICS]
    params = [name for name in table.params if name not in table.mean_over]
    rows = [
        [
            len(setting.succeeded),
            setting.failed_count,
            *(parameters.cell(setting, name) for name in params),
            *(description.spread(setting.spread(name)) for name in metrics),
        ]
        for setting in settings
    ]
    return _lay_out(table, ["N", "FAILED"], params, metrics, rows)


def sheet_table(columns: Sequence[SheetColumn]) -> str:
    numeric = [index for index, column in enumerate(columns) if column.is_numeric]
    return lay_out([each.heading for each in columns], sheet.as_rows(columns), never_cut=numeric)


def best_trial(table: Table) -> str | None:
    return printable(description.best_trial(table) or "") or None


def ranking(table: Table) -> str:
    return printable(description.describe(table))


def folder_means(table: Table, metrics: Sequence[str] = ()) -> list[str]:
    """Says which of the columns are means of several folders, such as those of each fold."""
    lines = description.folder_means(table, metrics or table.metrics[:_MAX_METRICS])
    return [printable(line) for line in lines]


def analysis_lines(table: Table) -> list[str]:
    lines = []
    if len(table.metrics) > _MAX_METRICS:
        lines.append(f"There are {len(table.metrics)} metrics. -m chooses, and --csv has all.")
    improvements = analysis.improvements(table) if table.is_search else []
    if improvements:
        latest = improvements[-_MAX_IMPROVEMENTS:]
        steps = ", ".join(
            f"{description.score(table, each.trial)} ({each.after_jobs})" for each in latest
        )
        lines.append(f"The best trial (and after how many of {len(table.jobs):,} jobs): {steps}.")
    shares = list(analysis.importance(table).items())[:_MAX_PARAMETERS_EXPLAINED]
    if len(shares) > 1:
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares)
        lines.append(f"Share of the ranking that each explains: {listed}.")
    return [printable(line) for line in lines]


def _lay_out(
    table: Table,
    first_headers: Sequence[str],
    params: Sequence[str],
    metrics: Sequence[str],
    rows: Sequence[Sequence[object]],
) -> str:
    """Only parameters are ever cut short. Metrics other than the first are dropped to fit."""
    headers = [*first_headers, *map(table.param_column, params), *map(table.metric_column, metrics)]
    first_metric = len(headers) - len(metrics)
    return lay_out(
        headers,
        rows,
        never_cut=(*range(len(first_headers)), *range(first_metric, len(headers))),
        droppable=max(0, len(metrics) - 1),
        name_dropped=True,
    )
