"""`caliban status`."""

import time

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.notices import sync_notices
from caliban.client.values import Overview, Selection, SyncReport
from caliban.config import home
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.states import JobStatus
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_WATCH_INTERVAL = 1.0
_READING_SECONDS = 0.05


class Flags(Config):
    max_jobs: int | None
    state: tuple[list[str], ...]
    watch: bool
    cached: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    if flags.watch and flags.json:
        raise UsageError("--json prints one document, so it cannot --watch. Drop one.")
    jobs = client.jobs.select(selection.job_query(invocation), ask=not flags.cached)
    states = [JobStatus(name) for names in flags.state for name in names]
    listed = jobs.having(states) if states else jobs
    if flags.watch:
        _watch(client, jobs, listed, flags)
    report = client.jobs.refresh_unless_busy(jobs, ask=not flags.cached)
    if flags.json:
        job_output.print_json(client.jobs.iterate(listed, report, last=flags.max_jobs or None))
    else:
        print(_render(client, listed, report, flags.max_jobs), flush=True)
    job_output.print_sync_notices(report)
    for notice in client.uploads.notices():
        terminal.notice(notice)
    return 0


def _watch(client: Client, jobs: Selection, listed: Selection, flags: Flags) -> None:
    """Runs until Ctrl-C. If the output is not a terminal, it prints only when something changes."""
    previous = None
    while True:
        report = client.jobs.refresh_unless_busy(jobs, ask=not flags.cached)
        notices = [*sync_notices(report), *client.uploads.notices()]
        screen = "\n".join([*notices, _render(client, listed, report, flags.max_jobs)])
        if terminal.is_terminal():
            terminal.redraw(screen)
        elif screen != previous:
            print(screen, end="\n\n", flush=True)
        previous = screen
        time.sleep(max(_WATCH_INTERVAL, report.poll_interval))


def _render(client: Client, listed: Selection, report: SyncReport, max_jobs: int | None) -> str:
    from caliban.cli.output.tables import table

    overview = client.jobs.overview(listed, report, max_jobs)
    if not overview.groups:
        text = "No jobs yet. Start some with: caliban run SCRIPT"
        users = client.jobs.users()
        if users:
            text += "\n" + printable(
                f"--all_users or --user shows those of {phrases.listed(users)}."
            )
        return text
    headers = ["GROUP", "JOBS", "STATES", "CREATED"]
    rows = [
        [
            group.name,
            f"{sum(group.counts.values()):,}",
            phrases.counts(group.counts),
            f"{group.created:%b %d %H:%M}",
        ]
        for group in overview.groups
    ]
    if {group.user for group in overview.groups} != {listed.user or home.user()}:
        headers.insert(1, "USER")
        for row, group in zip(rows, overview.groups, strict=True):
            row.insert(1, group.user)
    parts = [table(headers, rows, never_cut=(headers.index("JOBS"),), droppable=1)]
    if overview.jobs:
        parts.append(job_output.jobs_table(overview.jobs, overview.peers))
    else:
        parts.append("No jobs match.")
    notes = [printable(f"{group.name}: {group.note}") for group in overview.groups if group.note]
    notes += _search_notes(client, overview)
    notes += client.uploads.losses(Selection(ids=[job.id for job in overview.jobs]))
    if notes:
        parts.append("\n".join(notes))
    if overview.has_more_jobs and listed.names_jobs:
        parts.append("There are more jobs; --max_jobs 0 shows all.")
    elif overview.has_more_jobs:
        parts.append("There are more jobs; -g GROUP shows a group's, and --max_jobs 0 shows all.")
    return "\n\n".join(parts)


def _search_notes(client: Client, overview: Overview) -> list[str]:
    notes = [printable(reason) for reason in overview.halted_searches]
    if overview.planned_jobs:
        notes.append(f"Searches will choose {phrases.plural(overview.planned_jobs, 'more job')}.")
    if overview.ranked_group:
        from caliban.cli.output import results

        client.results.read_local_metrics(overview.ranked_group, _READING_SECONDS)
        leader = results.best_trial(client.results.table(overview.ranked_group))
        if leader:
            notes.append(f"Best so far: {leader}")
    return notes
