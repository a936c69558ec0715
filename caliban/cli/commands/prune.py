"""`caliban prune`."""

import sys
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from caliban._os import waiting
from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.cli.output.tables import table
from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.text import phrases

if TYPE_CHECKING:
    from caliban.client.files import PrunePlan


class Flags(Config):
    keep: tuple[str, ...]
    files: tuple[str, ...]
    dry_run: bool
    yes: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    with waiting.announced("looking through the jobs' outputs"):
        jobs = selection.select_to_change(client, invocation, required=True)
        plan = client.files.plan_pruning(
            jobs,
            keep=_jobs_to_keep(client, invocation, jobs, flags),
            named=selection.job_query(invocation).ids,
            globs=flags.files,
        )
    for reason, ids in plan.passed_over.items():
        terminal.notice(f"Passing over {phrases.job_ids(ids, 10)}: {reason}.")
    count = sum(len(removal.files) for removal in plan.removals)
    size = phrases.size(sum(removal.size for removal in plan.removals))
    if plan.removals:
        print(_sizes_by_group(plan), file=sys.stderr if flags.json else sys.stdout, flush=True)
    if plan.removals and not flags.dry_run:
        if not flags.yes:
            terminal.confirm(f"Remove {phrases.plural(count, 'file')}, to free {size}?")
        with waiting.announced("removing the files"):
            client.files.prune(plan)

    if flags.json:
        print_list(
            {
                "id": removal.jobs[-1].id,
                "xgroup": removal.jobs[-1].xgroup,
                "files": [file.path for file in removal.files],
                "bytes": removal.size,
            }
            for removal in plan.removals
        )
    elif not plan.removals:
        print("Nothing to prune: no outputs match." if flags.files else "Nothing to prune.")
    else:
        print(f"{'Would free' if flags.dry_run else 'Freed'} {size}. Logs and metrics are kept.")
    return 0


def _jobs_to_keep(
    client: Client, invocation: Invocation, jobs: Selection, flags: Flags
) -> list[int]:
    """A bare `best` or `last` looks in the groups that are pruned, whatever `--where` says."""
    if not flags.keep:
        return []
    query = selection.job_query(invocation, flags.keep)
    groups = [group.name for group in client.jobs.groups(jobs, last=sys.maxsize)]
    xgroups = (query.xgroups or groups) if query.selectors else ()
    return client.jobs.ids(client.jobs.select(replace(query, xgroups=xgroups, where=())))


def _sizes_by_group(plan: "PrunePlan") -> str:
    jobs: Counter[str] = Counter()
    files: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for removal in plan.removals:
        xgroup = removal.jobs[-1].xgroup
        jobs[xgroup] += 1
        files[xgroup] += len(removal.files)
        sizes[xgroup] += removal.size
    rows = [
        [name, f"{jobs[name]:,}", f"{files[name]:,}", phrases.size(sizes[name])] for name in jobs
    ]
    return table(["GROUP", "JOBS", "FILES", "SIZE"], rows)
