"""`caliban checkout`."""

from pathlib import Path

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output.json_output import print_object
from caliban.client import Client
from caliban.config.typed import Config
from caliban.text import phrases


class Flags(Config):
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    job_word, *folder = invocation.operands
    job_id = selection.one_job(client, invocation, job_word)
    # The default is inside an output folder, which later sweeps will not take for code.
    target = Path(folder[0] if folder else f"outputs/code-{job_id}")
    checkout = client.files.checkout(job_id, target.absolute(), dry_run=flags.dry_run)
    if flags.json:
        print_object({"id": job_id, "folder": target.absolute(), **checkout._asdict()})
        return 0
    verb = "Would write" if flags.dry_run else "Wrote"
    print(f"{verb} {phrases.plural(len(checkout.files), 'file')} to {phrases.path(target)}.")
    if checkout.links:
        print(f"Linked from the project: {phrases.listed(checkout.links)}.")
    command = checkout.command
    if checkout.env:
        command = ["env", *(f"{name}={value}" for name, value in checkout.env.items()), *command]
    print(f"To run job {job_id} by hand:")
    print(f"  {phrases.shell(['cd', checkout.cwd])} && {phrases.shell(command)}")
    return 0
