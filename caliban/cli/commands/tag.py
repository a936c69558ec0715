"""`caliban tag`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.client import Client
from caliban.client.labels import check_tag
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    remove: bool
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    name, *words = invocation.operands
    check_tag(name)
    named = selection.select_to_change(client, invocation, required=True, words=words)
    ids = client.labels.tagged(named, name) if flags.remove else client.jobs.ids(named)
    jobs = Selection(ids=ids)
    if flags.remove and not flags.dry_run:
        client.labels.untag(jobs, name)
    elif not flags.dry_run:
        client.labels.tag(jobs, name)

    subject = phrases.job_ids(ids) if ids else "no job"
    if flags.json:
        job_output.print_json(client.jobs.iterate(jobs))
    elif flags.remove:
        print(f"{'Would take' if flags.dry_run else 'Took'} {printable(name)} off {subject}.")
    else:
        print(f"{'Would tag' if flags.dry_run else 'Tagged'} {subject} as {printable(name)}.")
    return 0
