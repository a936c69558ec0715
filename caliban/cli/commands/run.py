"""`caliban run`, and its forms from Google's Caliban: `cloud` and `cluster job submit`."""

import sys
from pathlib import Path

from caliban.cli.args.parser import Invocation
from caliban.cli.output import plans as plan_output
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.client.planning import FollowUpRequest, LegacyCommand, RunRequest
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text import phrases


class Flags(Config):
    dry_run: bool
    json: bool
    profile: str | None


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    name = invocation.command.name
    own_flags = {option.name for option in invocation.command.options}
    request = RunRequest(
        project=Path.cwd(),
        module=next(iter(invocation.operands), None),
        script_args=invocation.script_args,
        flags={key: value for key, value in invocation.flags.items() if key not in own_flags},
        profile=flags.profile,
        stdin=sys.stdin.buffer if sys.stdin else None,
        legacy_command=None if name == "run" else LegacyCommand(name),
        follows=FollowUpRequest.from_flags(invocation.flags),
    )
    plans = client.planner.plan(request)
    plan = plans[0]
    if flags.dry_run:
        plan_output.print_dry_run(client, plans, flags.json)
        return 0
    if any(each.colleague for each in plans):
        plan_output.show_colleagues_plans(client, plans)
        if not invocation.flags.get("yes"):
            count = sum(each.point_count for each in plans)
            terminal.confirm(f"Run {phrases.plural(count, 'job')} as you?")
    if plan.point_count == 0:
        terminal.notice("Nothing to run: the sweep has no points. Is one of its lists empty?")
        if flags.json:
            print_list([])
        return 0
    if plan.export_path:
        if len(plans) > 1:
            raise UsageError("--export takes jobs that were launched in one way. Name fewer.")
        paths = client.launcher.export(plan)
        if flags.json:
            print_list(paths)
        else:
            print(f"Wrote {phrases.listed(list(map(phrases.path, paths)))}. Nothing was submitted.")
        return 0
    if not plan.hosts:
        client.expect_launch()
    # This import loads the history's libraries, which a dry run should not wait for.
    from caliban.cli.follow import FollowMode, start_and_follow

    mode = FollowMode(
        json=flags.json,
        detach=plan.follow.detach,
        stop_on_exit=plan.follow.stop_on_exit,
        until_submitted=request.legacy_command is not None and not plan.follow.stop_on_exit,
    )
    return start_and_follow(client, plans, mode)
