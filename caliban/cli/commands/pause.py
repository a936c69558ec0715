"""`caliban pause`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.client import Client
from caliban.config.typed import Config
from caliban.states import IN_FLIGHT, JobStatus
from caliban.text import phrases


class Flags(Config):
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    named = selection.select_to_change(client, invocation, required=False)
    queues = client.launcher.queues_of(named)
    if not flags.dry_run:
        client.launcher.pause(queues)
    report = client.jobs.refresh(queues)
    queued = queues.having([JobStatus.QUEUED])
    held = sum(client.jobs.counts(queued).values()) + client.jobs.planned_count(queues)
    in_flight = sum(client.jobs.counts(queues.having(IN_FLIGHT)).values())
    if flags.json:
        job_output.print_json(client.jobs.iterate(queued, report))
    elif not queues.launches:
        print("Nothing to pause.")
    else:
        verb = "Would hold" if flags.dry_run else "Holding"
        print(f"{verb} {phrases.plural(held, 'job')}, and letting {in_flight:,} finish.")
    job_output.print_sync_notices(report)
    return 0
