"""Describes plans: the lines before a run starts, and the whole of a dry run."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.client.planning import LaunchPlan, PlannedJob
from caliban.text import phrases
from caliban.text.terminal_codes import printable

if TYPE_CHECKING:
    from caliban.client.launching import StartResult

_MAX_JOBS_TO_CONFIRM = 20


def announce(plan: LaunchPlan, result: "StartResult") -> None:
    if result.launch is None:
        terminal.notice(f"Nothing to run.{_skipped(plan, 0)}")
        return
    plan = replace(plan, parallel=result.launch.parallel)  # It may have joined another's queue.
    if plan.hosts:  # Each host that answered has a line of its own.
        plan = replace(plan, location="", parallel=None)
    terminal.notice(f"Running {_headline(plan, result.launch.xgroup, result.job_count)}")
    for share in result.shares:
        terminal.notice(share)
    _print_files_line(plan, max_paths=4)
    if result.package_changes:
        changes = phrases.listed(result.package_changes, 20)
        terminal.notice(f"Packages have changed since then: {changes}.")
    elif result.package_changes is not None:
        terminal.notice("The packages are the same as they were.")


def print_dry_run(client: Client, plans: Sequence[LaunchPlan], as_json: bool) -> None:
    previews = [client.planner.preview(plan) for plan in plans]
    for plan in plans:
        _print_files_line(plan, max_paths=50)
    if as_json:
        print_list(_as_json(job) for jobs in previews for job in jobs)
        return
    for plan, jobs in zip(plans, previews, strict=True):
        count = 0
        for job in jobs:
            count += 1  # noqa: SIM113 (it is needed after a loop that may be empty)
            sys.stdout.write(_as_line(job, plan) + "\n")
        if plan.is_adaptive:  # Only its first trial was printed.
            count = plan.point_count
        print(f"# Dry run: {_headline(plan, plan.xgroup, count)}")


def show_colleagues_plans(client: Client, plans: Sequence[LaunchPlan]) -> None:
    """Show what was taken from another user's jobs, and the commands that will be run."""
    for plan in plans:
        if plan.colleague:
            flags = phrases.shell(plan.colleagues_flags) or "none"
            terminal.notice(
                f"From the jobs of {printable(plan.colleague)}, with the flags: {flags}"
            )
        for job in islice(client.planner.preview(plan), _MAX_JOBS_TO_CONFIRM):
            terminal.notice(_as_line(job, plan))


def _as_json(job: PlannedJob) -> dict[str, Any]:
    """The keys that few jobs need are left out where they are empty."""
    usual = {"args": job.args, "params": job.params, "platform": job.platform, "spec": job.spec}
    rare = {"variables": job.variables, "file_values": job.file_values, "parent": job.parent}
    return usual | {key: value for key, value in rare.items() if value}


def _as_line(job: PlannedJob, plan: LaunchPlan) -> str:
    """A command that a shell could run, or else the spec as JSON. A comment has all else."""
    variables = [f"{name}={phrases.shell([value])}" for name, value in job.variables.items()]
    remarks = []
    if "command" in job.spec:
        line = " ".join([*variables, phrases.shell(job.spec["command"])])
    else:
        line = json.dumps(job.spec)
        remarks += variables
    if job.file_values:
        values = phrases.shell(f"{key}={text}" for key, text in job.file_values.items())
        remarks.append(f"in {phrases.shell([plan.params_file])}: {values}")
    if job.parent:
        remarks.append(f"from job {job.parent}")
    return f"{line}  # {'; '.join(remarks)}" if remarks else line


def _headline(plan: LaunchPlan, xgroup: str, job_count: int) -> str:
    parts = [f"{phrases.plural(job_count, 'job')} in group {printable(xgroup)}"]
    if plan.parallel and plan.parallel < job_count and len(plan.hosts) <= 1:
        parts.append(f"{plan.parallel} at a time")
    elif job_count > 1 and not plan.hosts:
        parts.append("all at once")
    if plan.location:
        parts.append(plan.location)
    return f"{', '.join(parts)}.{_skipped(plan, job_count)}"


def _skipped(plan: LaunchPlan, job_count: int) -> str:
    count = plan.point_count - job_count
    if count == 0:
        return ""
    return f" Skipped {phrases.plural(count, 'job')} already done or under way."


def _print_files_line(plan: LaunchPlan, max_paths: int) -> None:
    """Say what jobs share with the project, and what starts empty."""
    sentences = []
    if plan.linked_paths:
        sentences.append(
            f"Linked from the project: {phrases.listed(plan.linked_paths, max_paths)}."
        )
    if plan.empty_paths:
        sentences.append(f"Empty for each job: {phrases.listed(plan.empty_paths, max_paths)}.")
    if plan.file_warning:
        sentences.append(plan.file_warning)
    if sentences:
        terminal.notice(printable(" ".join(sentences)))
    for notice in plan.notices:
        terminal.notice(printable(notice))
