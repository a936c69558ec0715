"""`caliban gc`."""

from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
from caliban.client import Client
from caliban.config.typed import Config
from caliban.text import phrases


class Flags(Config):
    dry_run: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    garbage = client.admin.collect_garbage(flags.dry_run)
    removed = []
    if garbage.size:
        snapshots = phrases.plural(garbage.snapshots, "snapshot")
        removed.append(f"{snapshots} of code, {phrases.size(garbage.size)}")
    if garbage.images:
        removed.append(phrases.plural(garbage.images, "image"))
    if garbage.environments:
        removed.append(f"{phrases.plural(garbage.environments, 'environment')} from hosts")
    if garbage.cleared_jobs:
        removed.append(f"{phrases.plural(garbage.cleared_jobs, 'finished job')} from clusters")
    if garbage.job_folders:
        removed.append(f"the files of {phrases.plural(garbage.job_folders, 'deleted job')}")
    if garbage.stored_size:
        removed.append(f"{phrases.size(garbage.stored_size)} from the artifact store")
    if flags.json:
        print_object(
            {
                "snapshots": garbage.snapshots,
                "bytes": garbage.size,
                "images": garbage.images,
                "environments": garbage.environments,
                "cleared": garbage.cleared_jobs,
                "job_folders": garbage.job_folders,
                "store_bytes": garbage.stored_size,
            }
        )
    elif removed:
        verb = "Would remove" if flags.dry_run else "Removed"
        print(f"{verb} {'; '.join(removed)}.")
    else:
        print("Nothing to remove.")
    for problem in garbage.problems:
        terminal.error(problem)
    return 1 if garbage.problems else 0
