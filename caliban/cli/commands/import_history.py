"""`caliban import`."""

from pathlib import Path

from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
from caliban.client import Client
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text import phrases


class Flags(Config):
    host: str | None
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    location = invocation.operands[0] if invocation.operands else None
    if location and "://" not in location:
        location = str(Path(location).expanduser().absolute())
    if flags.host and location:
        raise UsageError("Give a history or --host, not both.")
    if flags.host:
        copied = client.hosts.import_launches(flags.host, flags.dry_run)
    else:
        copied = client.admin.import_history(location, flags.dry_run)
    if flags.json:
        print_object(
            {
                "jobs": copied.jobs,
                "already_here": copied.already_here,
                "under_way": copied.under_way,
            }
        )
    else:
        verb = "Would import" if flags.dry_run else "Imported"
        outcome = f"{verb} {phrases.plural(copied.jobs, 'job')}"
        if copied.already_here:
            outcome += f"; {copied.already_here:,} were here already"
        print(f"{outcome}.")
    if copied.under_way:
        left = phrases.plural(copied.under_way, "job")
        terminal.notice(
            f"Launches that are under way ({left}) were left. Import again when they end."
        )
    return 0
