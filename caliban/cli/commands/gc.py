"""`caliban gc`."""

from caliban.cli import choosing, phrases, terminal
from caliban.cli.json_output import print_object
from caliban.cli.parsing import Invocation
from caliban.launch import cleanup
from caliban.launch.reconcile import clear_finished_seats


def main(invocation: Invocation) -> int:
    launches = choosing.open_launches()
    garbage = cleanup.collect(launches, invocation["dry_run"])
    clear_finished_seats(launches)
    snapshots = phrases.plural(garbage.snapshots, "snapshot")
    found = [f"{snapshots} of code, {phrases.size(garbage.size)}"] * bool(garbage.size)
    found += [phrases.plural(garbage.images, "image")] * bool(garbage.images)
    found += [f"{phrases.plural(garbage.cleared, 'finished job')} from clusters"] * bool(
        garbage.cleared
    )
    if invocation["json"]:
        print_object(
            {
                "snapshots": garbage.snapshots,
                "bytes": garbage.size,
                "images": garbage.images,
                "cleared": garbage.cleared,
            }
        )
    elif found:
        print(f"{'Would remove' if invocation['dry_run'] else 'Removed'} {'; '.join(found)}.")
    else:
        print("Nothing to remove.")
    for problem in garbage.problems:
        terminal.complain(problem)
    return 1 if garbage.problems else 0
