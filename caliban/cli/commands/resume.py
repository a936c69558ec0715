"""`caliban resume`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.follow import FollowMode, follow
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.cli.signals import Signals
from caliban.client import Client
from caliban.client.values import SyncReport
from caliban.config.typed import Config
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    parallel: int | str | None
    dry_run: bool
    json: bool
    detach: bool
    stop_on_exit: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    named = selection.select_to_change(client, invocation, required=False)
    jobs = client.launcher.queues_of(named)
    since_event = client.jobs.latest_event()
    report = client.jobs.refresh(jobs)
    was_held = {launch.id for launch in report.held}
    if not flags.dry_run:
        client.launcher.reopen(jobs, flags.parallel)
    launches = client.launcher.resumable(jobs)
    here = [launch for launch in launches if launch.is_from_here]
    other_hosts = sorted({launch.host for launch in launches if not launch.is_from_here})
    for host in other_hosts:
        terminal.notice(f"Some jobs were launched on {host}, and can be resumed only there.")
    if flags.dry_run or not here:
        _print_paused_jobs(client, report, flags.json)
        return 1 if other_hosts and not flags.dry_run else 0

    signals = Signals()
    for launch in here:
        limit = f", {launch.parallel} at a time" if flags.parallel and launch.parallel else ""
        if client.launcher.resume(launch) or launch.id in was_held:
            terminal.notice(f"Resuming {printable(launch.xgroup)}{limit}.")
        else:
            terminal.notice(f"{printable(launch.xgroup)} is running already{limit}.")
    mode = FollowMode(json=flags.json, detach=flags.detach, stop_on_exit=flags.stop_on_exit)
    return follow(client, here, mode, signals, since_event)


def _print_paused_jobs(client: Client, report: SyncReport, as_json: bool) -> None:
    paused = client.launcher.paused_jobs(report)
    count = sum(client.jobs.counts(paused).values()) + client.jobs.planned_count(paused)
    if as_json:
        job_output.print_json(client.jobs.iterate(paused, report))
    elif count:
        print(job_output.preview(client, paused, count))
        print(f"Would resume {phrases.plural(count, 'job')}.")
    else:
        print("Nothing to resume.")
