"""`caliban gc`."""

from caliban.cli import choosing, phrases
from caliban.cli.json_output import print_object
from caliban.cli.parsing import Invocation
from caliban.launch import cleanup
from caliban.launch.reconcile import clear_finished_seats


def main(invocation: Invocation) -> int:
    launches = choosing.open_launches()
    garbage = cleanup.collect(launches, invocation["dry_run"])
    clear_finished_seats(launches)
    if invocation["json"]:
        print_object({"snapshots": garbage.snapshots, "bytes": garbage.size})
    elif garbage.size:
        verb = "Would remove" if invocation["dry_run"] else "Removed"
        snapshots = phrases.plural(garbage.snapshots, "snapshot")
        print(f"{verb} {snapshots} of code, {phrases.size(garbage.size)}.")
    else:
        print("Nothing to remove.")
    return 0
