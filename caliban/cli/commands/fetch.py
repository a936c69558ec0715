"""`caliban fetch`."""

from pathlib import Path

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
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
    job_word, *folder = invocation.operands
    job_id = selection.one_job(client, invocation, job_word)
    client.jobs.refresh_unless_busy(Selection(ids=[job_id]))
    job = client.jobs.get(job_id)
    # The default is inside an output folder, which later sweeps will not take for code.
    target = Path(folder[0] if folder else f"outputs/job-{job_id}")

    def confirm_replace(paths: list[str]) -> None:
        if not flags.yes:
            terminal.confirm(f"Replace {phrases.listed(paths)} in {target}?")

    names = client.files.fetch(
        job_id, target.absolute(), dry_run=flags.dry_run, confirm_replace=confirm_replace
    )
    if flags.json:
        print_object({"id": job_id, "folder": target.absolute(), "files": names})
    elif not names:
        print(f"Job {job_id} has written no files.")
    else:
        verb = "Would copy" if flags.dry_run else "Copied"
        outcome = f"{verb} {phrases.plural(len(names), 'file')} to {phrases.path(target)}."
        if not job.status.is_terminal():
            outcome += " The job is still running."
        print(outcome)
    return 0
