"""`caliban checkout`."""

import os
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
    checkout = client.files.checkout(
        job_id, target.absolute(), folder=Path.cwd(), dry_run=flags.dry_run
    )
    if flags.json:
        print_object({"id": job_id, "folder": target.absolute(), **checkout._asdict()})
        return 0
    verb = "Would write" if flags.dry_run else "Wrote"
    print(f"{verb} {phrases.plural(len(checkout.files), 'file')} to {phrases.path(target)}.")
    if checkout.links:
        print(f"Linked from the project: {phrases.listed(checkout.links)}.")
    words = [_assignment(name, value) for name, value in checkout.env.items()]
    if words:
        words.insert(0, "env")
    words.append(phrases.shell(checkout.command))
    print(f"To run job {job_id} by hand:")
    print(f"  {phrases.shell(['cd', checkout.cwd])} && {' '.join(words)}")
    return 0


def _assignment(name: str, value: str) -> str:
    """What is added to the PATH is shown without all that it holds already."""
    present = os.pathsep + os.environ.get(name, "")
    if name == "PATH" and value.endswith(present):
        return phrases.shell([f"PATH={value.removesuffix(present)}"]) + ':"$PATH"'
    return phrases.shell([f"{name}={value}"])
