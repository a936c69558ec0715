"""`caliban results`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import results as result_output
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.client.results import reading_settings
from caliban.client.values import Selection, SyncReport
from caliban.config.ranking import RankingConfig
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.results import sheet, spreadsheet, typesetting
from caliban.results.means import Setting
from caliban.results.rows import Row
from caliban.results.table import Table

_DEFAULT_ROWS = 50
_JOBS_AT_ONCE = 1000
_TYPESET = ("markdown", "latex")


class Flags(Config):
    metric: tuple[str, ...]
    where: tuple[str, ...]
    max_jobs: int | None
    save: bool
    columns: tuple[str, ...]
    format: str | None
    csv: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    ranking = invocation.read(RankingConfig)
    output_format = _output_format(flags)
    query = selection.job_query(invocation)
    if flags.save and (query.ids or query.selectors):
        raise UsageError("--save remembers a ranking for a group. Name one with -g, not job ids.")
    jobs = client.jobs.select_or_latest_group(query)
    report = client.results.refresh(jobs, reading_settings(invocation.flags))
    if flags.save:
        table = client.results.save_ranking(jobs, ranking, flags.where)
    else:
        table = client.results.table(jobs, ranking, flags.where)
    metrics = [table.require_metric(name) for name in flags.metric]

    if table.jobs and (flags.columns or output_format in _TYPESET):
        _print_sheet(table, metrics, output_format, flags)
    elif output_format in ("json", "csv"):
        _print_for_programs(client, table, metrics, report, flags)
        if table.is_in_doubt:
            terminal.notice(result_output.ranking(table))
    elif table.jobs:
        _print_for_people(table, metrics, flags.max_jobs)
    else:
        print("No jobs match." if flags.where else "No jobs yet.")
    for warning in client.results.warnings(jobs, table):
        terminal.notice(warning)
    return 0


def _output_format(flags: Flags) -> str:
    chosen = {"json": flags.json, "csv": flags.csv, flags.format: bool(flags.format)}
    formats = [name for name, is_chosen in chosen.items() if name and is_chosen]
    if len(formats) > 1:
        typed = [f"--format {name}" if name == flags.format else f"--{name}" for name in formats]
        raise UsageError(f"{typed[0]} and {typed[1]} disagree. Drop one.")
    if flags.json and flags.columns:
        raise UsageError("--json has every column. Drop --columns, or use --format csv.")
    return formats[0] if formats else "table"


def _print_sheet(table: Table, metrics: Sequence[str], output_format: str, flags: Flags) -> None:
    headings = [name.strip() for names in flags.columns for name in names.split(",")]
    if headings:
        headings += map(table.metric_column, metrics)
    else:
        headings = sheet.usual_headings(table, metrics or table.metrics)
    limit = flags.max_jobs or None
    if output_format not in _TYPESET and not table.mean_over and sheet.ID not in headings:
        headings.insert(0, sheet.ID)
    columns = sheet.of_table(table, list(dict.fromkeys(headings)), limit)
    ranking = result_output.ranking(table)
    if output_format == "table":
        print(result_output.sheet_table(columns), "", ranking, sep="\n")
        return
    if output_format == "csv":
        spreadsheet.write_sheet(sys.stdout, columns)
    elif output_format == "latex":
        print(typesetting.latex(columns, caption=ranking))
    else:
        print(typesetting.markdown(columns))
    terminal.notice(ranking)


def _print_for_people(table: Table, metrics: Sequence[str], max_jobs: int | None) -> None:
    limit = _DEFAULT_ROWS if max_jobs is None else max_jobs or None
    if table.mean_over:
        total = len(table.settings)
        print(result_output.settings_table(table, table.settings[:limit], metrics))
    else:
        total = len(table.jobs)
        print(result_output.jobs_table(table, table.jobs[:limit], metrics))
    footer = result_output.ranking(table)
    if limit and total > limit:
        footer += f" There are {total:,}; --max_jobs 0 shows all."
    notes = [*result_output.folder_means(table, metrics), *result_output.analysis_lines(table)]
    print("", footer, *notes, sep="\n")


def _print_for_programs(
    client: Client, table: Table, metrics: Sequence[str], report: SyncReport, flags: Flags
) -> None:
    limit = flags.max_jobs or None
    columns = metrics or table.metrics
    if table.mean_over and flags.json:
        print_list(_setting_as_json(table, setting) for setting in table.settings[:limit])
    elif table.mean_over:
        spreadsheet.write_settings(sys.stdout, table, table.settings[:limit], columns)
    elif flags.json:
        print_list(_jobs_as_json(client, table, table.jobs[:limit], report))
    else:
        spreadsheet.write_jobs(sys.stdout, table, table.jobs[:limit], columns)


def _jobs_as_json(
    client: Client, table: Table, rows: Sequence[Row], report: SyncReport
) -> Iterator[dict[str, Any]]:
    """A page at a time, so that the output starts at once, and memory stays small."""
    for start in range(0, len(rows), _JOBS_AT_ONCE):
        page = rows[start : start + _JOBS_AT_ONCE]
        listed = Selection(ids=[row.id for row in page])
        jobs = {job.id: job for job in client.jobs.iterate(listed, report)}
        for row in page:
            if row.id in jobs:  # Another command may have just deleted it.
                yield {**job_output.as_json(jobs[row.id]), "metrics": table.values(row)}


def _setting_as_json(table: Table, setting: Setting) -> dict[str, Any]:
    spreads = {name: setting.spread(name) for name in table.metrics}
    return {
        "params": setting.swept_params,
        "all_params": setting.parameters.values,
        "n": len(setting.succeeded),
        "failed": setting.failed_count,
        "metrics": {name: spread._asdict() for name, spread in spreads.items() if spread},
    }
