"""`caliban wait`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import summary, terminal
from caliban.cli.output.json_output import print_list
from caliban.cli.output.progress import ProgressDisplay
from caliban.client import Client
from caliban.config.typed import Config


class Flags(Config):
    timeout: float | None
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    jobs = client.jobs.select_or_current_launches(selection.job_query(invocation))
    if not client.jobs.exist(jobs):
        terminal.notice("There are no jobs to wait for.")
        if flags.json:
            print_list([])
        return 0
    watch = client.jobs.watch(jobs)
    display = ProgressDisplay(client, watch)
    try:
        progress = watch.wait(flags.timeout, on_progress=display.show)
        if not progress.is_over:
            display.say("The wait timed out. The jobs carry on.")
    finally:
        display.close()
    watch.wait_for_supervisors()
    if flags.json:
        job_output.print_json(client.jobs.iterate(watch.selection, progress.report))
    else:
        summary.print_ending(client, watch, progress)
    if flags.timeout is None:
        client.uploads.finish(watch.selection)
    return summary.exit_code(progress)
