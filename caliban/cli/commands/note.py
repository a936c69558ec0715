"""`caliban note`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.client import Client
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    xgroup: tuple[str, ...]
    where: tuple[str, ...]
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    *words, text = invocation.operands
    if not words and not flags.xgroup:
        raise UsageError("Give a job and the note's text, or -g GROUP and the text.")
    jobs = selection.select_to_change(client, invocation, required=True, words=words)
    is_for_groups = not words and not flags.where
    if is_for_groups and not flags.dry_run:
        client.labels.note_groups(jobs, text)
    elif not flags.dry_run:
        client.labels.note(jobs, text)

    if flags.json:
        job_output.print_json(client.jobs.iterate(jobs))
        return 0
    if is_for_groups:
        subject = printable(" and ".join(flags.xgroup))
    else:
        ids = client.jobs.ids(jobs)
        subject = phrases.job_ids(ids) if ids else "no job"
    if flags.dry_run:
        print(f"Would {'write' if text else 'remove'} the note on {subject}.")
    else:
        print(f"{'Wrote' if text else 'Removed'} the note on {subject}.")
    return 0
