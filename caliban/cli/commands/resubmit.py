"""`caliban resubmit`."""

from pathlib import Path

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.follow import FollowMode, start_and_follow
from caliban.cli.output import jobs as job_output
from caliban.cli.output import plans as plan_output
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.config.typed import Config
from caliban.text import phrases


class Flags(Config):
    all_jobs: bool
    same_code: bool
    keep_outputs: bool
    dry_run: bool
    yes: bool
    json: bool
    detach: bool
    stop_on_exit: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    jobs = selection.select_to_change(client, invocation, required=True)
    job_output.print_sync_notices(client.jobs.refresh(client.jobs.newest_attempts(jobs)))
    own_flags = {option.name for option in invocation.command.options}
    run_flags = {name: value for name, value in invocation.flags.items() if name not in own_flags}
    resubmission = client.launcher.plan_resubmission(
        jobs,
        all_jobs=flags.all_jobs,
        same_code=flags.same_code,
        keep_outputs=flags.keep_outputs,
        flags=run_flags,
        folder=Path.cwd(),
    )
    count, plans = resubmission.job_count, resubmission.plans
    if count == 0:
        terminal.notice("Nothing to resubmit: no job failed, was stopped or was lost.")
        if flags.json:
            print_list([])
        return 0
    if flags.dry_run:
        plan_output.print_dry_run(client, plans, flags.json)
        return 0
    if not flags.yes:
        code = "the recorded code" if flags.same_code else "today's code"
        outputs = ", in the outputs so far" if flags.keep_outputs else ""
        question = f"Run {phrases.plural(count, 'job')} again with {code}{outputs}?"
        job_output.confirm(client, resubmission.jobs, count, question, flags.json)
    is_remote = not any(plan.runs_on_this_host or plan.hosts for plan in plans)
    mode = FollowMode(
        json=flags.json,
        detach=flags.detach,
        stop_on_exit=flags.stop_on_exit,
        until_submitted=is_remote and not flags.stop_on_exit,
    )
    return start_and_follow(client, plans, mode)
