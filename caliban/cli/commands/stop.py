"""`caliban stop`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.values import Selection, SyncReport
from caliban.config.typed import Config
from caliban.states import UNFINISHED
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    grace: float | None
    dry_run: bool
    yes: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    jobs = selection.select_to_change(client, invocation, required=False)
    report = client.jobs.refresh(jobs)
    jobs = client.jobs.newest_attempts(jobs)
    ids = client.jobs.ids(jobs.having(UNFINISHED))
    unfinished = Selection(ids=ids)
    total = len(ids) + client.jobs.planned_count(jobs)
    amount = phrases.plural(total, "job")
    if total == 0:
        outcome = "Nothing to stop."
    elif flags.dry_run:
        outcome = f"{job_output.preview(client, unfinished, len(ids))}\nWould stop {amount}."
    else:
        if not flags.yes:
            job_output.confirm(client, unfinished, len(ids), f"Stop {amount}?", flags.json)
        report = client.jobs.stop(jobs, flags.grace)
        outcome = _describe_outcome(client, unfinished, report)
    if flags.json:
        job_output.print_json(client.jobs.iterate(unfinished, report))
    else:
        print(outcome)
    if report.unreachable and not flags.dry_run:
        job_output.print_sync_notices(report)
        terminal.error("The stop is recorded. A later caliban status finishes it.")
        return 1
    still_there = client.jobs.ids(unfinished.having(UNFINISHED)) if report.elsewhere else []
    if still_there and not flags.dry_run:
        owners = {f"{launch.user} on {launch.host}" for launch in report.elsewhere}
        terminal.error(
            f"Requested, but not stopped: {phrases.job_ids(still_there)}. The stop is recorded, "
            f"and the next caliban command by {printable(' or '.join(sorted(owners)))} finishes it."
        )
        return 1
    return 0


def _describe_outcome(client: Client, jobs: Selection, report: SyncReport) -> str:
    outcome = f"{phrases.counts(client.jobs.counts(jobs)) or 'The search is stopped'}."
    if report.stale:
        outcome = f"As last seen: {outcome}"
    return outcome
