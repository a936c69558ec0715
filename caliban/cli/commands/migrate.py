"""`caliban migrate`."""

from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
from caliban.cli.output.tables import table
from caliban.client import Client
from caliban.client.migration import Migration
from caliban.config.typed import Config


class Flags(Config):
    dry_run: bool
    yes: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    migration = client.admin.plan_migration()
    is_due = migration.version != migration.target
    if is_due:
        terminal.notice(_describe(migration))
    if is_due and not flags.dry_run:
        if not flags.yes:
            terminal.confirm(f"Migrate it to version {migration.target} now?")
        client.admin.migrate()
    if flags.json:
        print_object(
            {
                "from": migration.version,
                "to": migration.target,
                "active": [each._asdict() for each in migration.active],
                "migrated": is_due and not flags.dry_run,
            }
        )
    elif not is_due:
        print(f"The history {migration.history} is up to date, at version {migration.target}.")
    else:
        print(f"{'Would migrate' if flags.dry_run else 'Migrated'} it to {migration.target}.")
    return 0


def _describe(migration: Migration) -> str:
    lines = [f"The history {migration.history} is at version {migration.version}."]
    if migration.active:
        lines += [
            "These people have jobs under way, as last seen:",
            table(["USER", "HOST", "JOBS"], [list(each) for each in migration.active]),
            "Their jobs and queues will go on.",
        ]
    lines.append("Afterwards, each member must upgrade Caliban before running another command.")
    if migration.backup_command:
        lines.append(f"This cannot be undone, so take a backup first: {migration.backup_command}")
    else:
        lines.append(f"It is first copied to {migration.history}.before-{migration.target}.")
    return "\n".join(lines)
