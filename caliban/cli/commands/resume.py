"""`caliban resume`."""

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.follow import FollowMode, follow
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.cli.signals import Signals
from caliban.client import Client
from caliban.client.launching import LaunchInfo
from caliban.client.values import SyncReport
from caliban.config.typed import Config
from caliban.errors import CalibanError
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
    problems = [] if flags.dry_run else client.launcher.reopen(jobs, flags.parallel)
    for problem in problems:
        terminal.error(problem)
    launches = client.launcher.resumable(jobs)
    here = [launch for launch in launches if launch.is_from_here]
    other_hosts = sorted({launch.host for launch in launches if not launch.is_from_here})
    for host in other_hosts:
        terminal.notice(f"Some jobs were launched on {host}, and can be resumed only there.")
    if flags.dry_run or not here:
        _print_paused_jobs(client, report, flags.json)
        return 1 if (other_hosts or problems) and not flags.dry_run else 0

    signals = Signals()
    resumed, notices = [], []
    for launch in here:
        try:
            notices.append(_resume(client, launch, launch.id in was_held, flags))
            resumed.append(launch)
        except CalibanError as error:  # A host that does not answer holds up no other launch.
            terminal.error(str(error))
    for notice in dict.fromkeys(notices):  # The launches of one queue have the same one.
        terminal.notice(notice)
    if not resumed:
        return 1
    mode = FollowMode(json=flags.json, detach=flags.detach, stop_on_exit=flags.stop_on_exit)
    code = follow(client, resumed, mode, signals, since_event)
    return code or int(bool(problems) or len(resumed) < len(here))


def _resume(client: Client, launch: LaunchInfo, was_held: bool, flags: Flags) -> str:
    """Returns what to tell the user. Raises CalibanError."""
    has_started = client.launcher.resume(launch)
    limit = f", {launch.parallel} at a time" if flags.parallel and launch.parallel else ""
    where = f" on {launch.host}" if launch.is_hosted else ""
    if has_started or was_held:
        return f"Resuming {printable(launch.xgroup)}{where}{limit}."
    return f"{printable(launch.xgroup)} is running already{where}{limit}."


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
