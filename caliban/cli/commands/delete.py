"""`caliban delete`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.text import phrases


class Flags(Config):
    dry_run: bool
    yes: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    named = selection.select_to_change(client, invocation, required=True)
    report = client.jobs.refresh(named)  # This may find jobs that a host has added.
    named = client.jobs.without_tagged(named, selection.job_query(invocation).ids)
    ids = client.jobs.deletable_ids(named)
    jobs = Selection(ids=ids)
    amount = phrases.plural(len(ids), "job")
    if ids and not flags.dry_run and not flags.yes:
        question = f"Delete {amount}, with logs and outputs?"
        job_output.confirm(client, jobs, len(ids), question, flags.json)
    if flags.json:
        job_output.print_json(client.jobs.iterate(jobs, report))
    elif not ids:
        print("Nothing to delete.")
    elif flags.dry_run:
        print(f"{job_output.preview(client, jobs, len(ids))}\nWould delete {amount}.")
    if ids and not flags.dry_run:
        client.jobs.delete(jobs)
        if not flags.json:
            print(f"Deleted {amount}. caliban gc removes the code that no job needs any more.")
    return 0
