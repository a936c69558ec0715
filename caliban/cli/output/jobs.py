"""Jobs as JSON and as tables."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.client.notices import sync_notices
from caliban.client.values import Job, Selection, SyncReport
from caliban.results import parameters
from caliban.states import JobStatus, Reason
from caliban.text import phrases

_MAX_PREVIEWED = 20


def as_json(job: Job) -> dict[str, Any]:
    """These keys are public."""
    return {
        "id": job.id,
        "experiment_id": job.experiment_id,
        "attempt": job.attempt,
        "retry_of": job.retry_of,
        "superseded": job.superseded,
        "restarts": job.restarts,
        "exit_code": job.exit_code,
        "xgroup": job.xgroup,
        "user": job.user,
        "platform": job.platform,
        "status": str(job.status),
        "container": job.container,
        "code": job.code,
        "output_dir": job.output_dir,
        "url": job.url,
        "reason": job.reason,
        "message": job.message,
        "args": job.args,
        "params": job.params,
        "all_params": job.parameters.values,
        "created": job.created,
        "started": job.started,
        "ended": job.ended,
        "checked": job.checked,
        "stale": job.stale,
        "tags": job.tags,
        "note": job.note,
        "host": job.host,
        "parent": job.parent,
        **job.cost._asdict(),
    }


def print_json(jobs: Iterable[Job]) -> None:
    print_list(map(as_json, jobs))


def print_sync_notices(report: SyncReport) -> None:
    for notice in sync_notices(report):
        terminal.notice(notice)


def preview(client: Client, selection: Selection, total: int) -> str:
    """A table of the jobs that a command is about to change."""
    jobs = list(client.jobs.iterate(selection, last=_MAX_PREVIEWED))
    if total > len(jobs):
        return f"{jobs_table(jobs)}\nand {total - len(jobs):,} more"
    return jobs_table(jobs)


def confirm(client: Client, selection: Selection, total: int, question: str, json: bool) -> None:
    """Show the jobs, and raise CalibanError unless the user agrees."""
    print(preview(client, selection, total), file=sys.stderr if json else sys.stdout)
    terminal.confirm(question)


def jobs_table(jobs: Sequence[Job], peers: Sequence[Job] = ()) -> str:
    """It shows the hosts and parameters that vary within each group, among `jobs` and `peers`."""
    from caliban.cli.output.tables import table

    by_group = defaultdict(list)
    for job in (*jobs, *peers):
        by_group[job.xgroup].append(job)
    varying = {name: parameters.varying(members) for name, members in by_group.items()}
    is_one_group = len(by_group) == 1
    shares_hosts = any(
        len({job.host for job in members if job.host}) > 1 for members in by_group.values()
    )
    headers = ["JOB", "STATE", "TIME"]
    has_several_users = len({job.user for job in jobs}) > 1
    if has_several_users:
        headers.append("USER")
    if shares_hosts:
        headers.append("HOST")
    headers += varying[jobs[0].xgroup] if is_one_group else ["GROUP", "PARAMETERS"]
    has_notes = any(map(_note, jobs))
    if has_notes:
        headers.append("NOTE")
    rows = []
    for job in jobs:
        row: list[object] = [job.id, job.status, elapsed(job) or "-"]
        if has_several_users:
            row.append(job.user)
        if shares_hosts:
            row.append(job.host or "-")
        if is_one_group:
            row += [parameters.cell(job, name) for name in varying[job.xgroup]]
        else:
            row += [job.xgroup, parameters.label(job, varying[job.xgroup])]
        if has_notes:
            row.append(_note(job))
        rows.append(row)
    return table(headers, rows, never_cut=(0, 1, 2))


def elapsed(job: Job) -> str | None:
    """How long it ran, or has been running. None if that is not known."""
    if job.started is None or job.status is JobStatus.LOST:
        return None
    end = job.ended.timestamp() if job.ended else time.time()
    return phrases.duration(end - job.started.timestamp())


def _note(job: Job) -> str:
    parts = []
    if job.stale:
        parts.append("last seen")
    if job.is_stopping:
        parts.append("stopping")
    if job.superseded:
        parts.append("superseded")
    if job.attempt > 1:
        parts.append(f"attempt {job.attempt}")
    was_stopped_by_user = job.reason == Reason.STOPPED and not job.was_refused
    if job.message and not was_stopped_by_user:
        # The first sentence is the cause. `show` has the advice that follows it.
        parts.append(job.message.partition(". ")[0].rstrip("."))
    parts += [f"tag:{tag}" for tag in job.tags]
    if job.note:
        parts.append(job.note.partition("\n")[0])
    return "; ".join(parts)
