"""`caliban show`."""

import textwrap
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_object
from caliban.client import Client
from caliban.client.values import JobDetails, Replica, Selection
from caliban.config.typed import Config
from caliban.results import parameters
from caliban.results.job_columns import Cost
from caliban.text import phrases
from caliban.text.terminal_codes import printable

_LOG_LINES = 15
_MAX_OUTPUTS_IN_JSON = 1000
_MAX_OUTPUTS_SHOWN = 10
_MAX_LISTED = 12
_TITLE_WIDTH = 13


class Flags(Config):
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    job_id = selection.one_job(client, invocation, invocation.operands[0])
    report = client.jobs.refresh_unless_busy(Selection(ids=[job_id]))
    details = client.jobs.details(
        job_id, report, log_lines=_LOG_LINES, max_outputs=_MAX_OUTPUTS_IN_JSON
    )
    if invocation.read(Flags).json:
        print_object(_as_json(details))
    else:
        _print(details)
    job_output.print_sync_notices(report)
    if details.log.problem and not report.unreachable:
        terminal.notice(details.log.problem)
    return 0


def _as_json(details: JobDetails) -> dict[str, Any]:
    outputs = details.outputs
    return {
        **job_output.as_json(details.job),
        "newest_attempt": details.newest_attempt,
        "host": details.host,
        "command": details.spec.get("command"),
        "spec": details.spec,
        "details": details.platform_details,
        "replicas": details.platform_details.get("replicas"),
        "project": details.code.project or None,
        "git": details.code.git,
        "data": details.code.data,
        "environment": details.code.environment,
        "history": [{"status": str(step.status), "at": step.at} for step in details.history],
        "like": details.like,
        "children": details.children,
        "wandb_urls": details.wandb_urls,
        "log": details.log.path,
        "log_tail": details.log_tail,
        "outputs": None if outputs is None else [file._asdict() for file in outputs],
    }


def _print(details: JobDetails) -> None:
    from caliban.cli.output.tables import paint_state

    job = details.job
    headline = f"Job {job.id}: {paint_state(job.status)}"
    elapsed = job_output.elapsed(job)
    if elapsed:
        headline += f" after {elapsed}"
    if job.stale:
        headline += " (last seen)"
    print(headline)
    text_width = (terminal.width() or 10**6) - _TITLE_WIDTH
    message_title = "Cause" if job.status.is_terminal() else "Note"
    sections: dict[str, Sequence[str | None]] = {
        message_title: textwrap.wrap(job.message or "", text_width),
        "Group": [job.xgroup],
        "Tags": [", ".join(job.tags)],
        "Notes": (job.note or "").splitlines(),
        "Attempt": [_attempt(details)],
        "Lineage": _lineage(details),
        "Platform": _platform(details),
        "Replicas": [*map(_replica, details.replicas), details.replica_warning],
        "Cost": [_cost(job.cost)],
        "Parameters": [parameters.label(job, job.params), _parents_parameters(details)],
        "Command": [phrases.shell(details.command), _params_file(details)],
        "Code": _code(details),
        "Environment": _environment(details),
        "History": [f"{phrases.timestamp(step.at)}  {step.status}" for step in details.history],
        "W&B": details.wandb_urls,
        "Outputs": _outputs(details),
        "Pruned": [", ".join(details.pruned)],
        "Also wrote": _other_writes(details),
        "Log": [_log_location(details), *(f"| {line}" for line in details.log_tail)],
    }
    for title, lines in sections.items():
        for index, line in enumerate(filter(None, lines)):
            margin = (title if index == 0 else "").ljust(_TITLE_WIDTH)
            print(terminal.paint(margin, "bold") + printable(line.expandtabs()))


def _attempt(details: JobDetails) -> str | None:
    """None for a job that ran once, with no restart and no later attempt."""
    job = details.job
    facts = []
    if job.retry_of:
        facts.append(f"after job {job.retry_of}")
    if details.newest_attempt != job.id:
        facts.append(f"superseded by job {details.newest_attempt}")
    if job.restarts:
        facts.append(f"restarted {phrases.plural(job.restarts, 'time')}")
    return ", ".join([str(job.attempt), *facts]) if facts else None


def _lineage(details: JobDetails) -> list[str]:
    lines = []
    parent = details.inputs.parent
    if parent and details.job.parent:
        lines.append(f"starts with the outputs of job {details.job.parent}")
    elif parent:
        lines.append("started with the outputs of a job that has been deleted")
    if details.like:
        lines.append(f"modelled on job {details.like}")
    if details.children:
        lines.append(f"parent of {phrases.job_ids(details.children, _MAX_LISTED)}")
    return lines


def _parents_parameters(details: JobDetails) -> str | None:
    job, parent = details.job, details.inputs.parent
    if parent is None:
        return None
    same = (name for name, value in parent.params.items() if job.parameters.values[name] == value)
    names = [name for name in same if name not in job.params]
    if not names:
        return None
    labels = [parameters.label(job, [name]) for name in names]
    return f"and as its parent had: {phrases.listed(labels, _MAX_LISTED)}"


def _params_file(details: JobDetails) -> str | None:
    values = details.inputs.file_values
    if not values:
        return None
    settings = phrases.shell(f"{key}={value.text}" for key, value in values.items())
    return f"with {details.params_file} changed to {settings}"


def _platform(details: JobDetails) -> list[str | None]:
    job = details.job
    lines = [f"{job.platform}, launched by {job.user} on {details.host}"]
    if details.remote_name and details.namespace:
        lines.append(f"known there as {details.remote_name}, in {details.namespace}")
    elif details.remote_name:
        lines.append(f"known there as {details.remote_name}")
    return [*lines, job.url]


def _cost(cost: Cost) -> str:
    parts = []
    if cost.cpu_time is not None:
        parts.append(f"{phrases.duration(cost.cpu_time)} of CPU time")
    if cost.peak_memory is not None:
        parts.append(f"{phrases.size(cost.peak_memory)} of memory")
    if cost.gpu_memory is not None:
        parts.append(f"{phrases.size(cost.gpu_memory)} of GPU memory")
    return ", ".join(parts)


def _replica(replica: Replica) -> str:
    facts = [replica.state]
    if replica.pod:
        facts.append(f"pod {replica.pod}")
    facts.append(phrases.plural(replica.restarts, "restart"))
    if replica.exit_code is not None:
        facts.append(f"exit code {replica.exit_code}")
    return f"{replica.name}: {', '.join(facts)}"


def _code(details: JobDetails) -> list[str]:
    code = details.code
    if not code.code:
        return []
    lines = [f"{code.code[:12]}, frozen from {phrases.path(Path(code.project))}"]
    if code.subfolder:
        lines.append(f"with the folder above that holds it as {code.subfolder}")
    lines += [f"data {path}: {fingerprint}" for path, fingerprint in code.fingerprints.items()]
    if code.git:
        line = f"git commit {(code.git['commit'] or 'none yet')[:12]}"
        if code.git["branch"]:
            line += f" on {code.git['branch']}"
        if code.git["dirty"]:
            line += ", with uncommitted changes"
        lines.append(line)
    return lines


def _environment(details: JobDetails) -> list[str]:
    lines = []
    if details.job.container:
        lines.append(f"image {details.job.container}")
    packages = details.code.package_versions
    python = packages.pop("python")
    if python:
        count = phrases.plural(len(packages), "package")
        lines.append(f"Python {python} with {count} (--json lists them)")
    lines += [phrases.shell([f"{name}={value}"]) for name, value in details.env.items()]
    lines += [phrases.shell([f"{k}={v}"]) for k, v in details.inputs.variables.items()]
    lines += [f"{name}, from the shell" for name in details.env_from_shell]
    return lines


def _outputs(details: JobDetails) -> list[str]:
    job, files = details.job, details.outputs
    if not job.output_dir:
        return [f"caliban fetch {job.id}"] if details.can_fetch_outputs else []
    folder = phrases.path(job.output_dir)
    if files is None:
        return [folder]
    if not files:
        return [f"{folder} (empty)"]
    lines = [f"  {file.path} ({phrases.size(file.size)})" for file in files[:_MAX_OUTPUTS_SHOWN]]
    if len(files) > _MAX_OUTPUTS_SHOWN:
        lines.append("  and more")
    return [folder, *lines]


def _other_writes(details: JobDetails) -> list[str]:
    paths = [f"../{path}" for path in details.parent_files]
    lines = [f"{path}, which is kept as {path.replace('../', '_parent/')}" for path in paths]
    if details.changed_links:
        lines.append("Through links, unless something else changed these in the project as it ran:")
        lines += [f"  {path}" for path in details.changed_links]
    if details.unchecked_links:
        unchecked = phrases.listed(details.unchecked_links)
        lines.append(f"Too large to check in full for writes through links: {unchecked}")
    return lines


def _log_location(details: JobDetails) -> str:
    path = details.log.path
    if not details.is_log_live or not path.exists():
        return phrases.path(path)
    silence = phrases.duration(time.time() - path.stat().st_mtime)
    return f"{phrases.path(path)}, last written {silence} ago"
