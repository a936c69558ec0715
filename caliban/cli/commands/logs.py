"""`caliban logs`."""

import sys
import time

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import terminal
from caliban.cli.output.log_stream import LogStream
from caliban.client import Client
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.errors import HistoryError, UsageError
from caliban.states import JobStatus

_FOLLOW_INTERVAL = 0.1


class Flags(Config):
    follow: bool
    tail: int | None
    raw: bool
    replica: str | None
    all_replicas: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    word = invocation.operands[0]
    try:
        job_id = selection.one_job(client, invocation, word)
        only_this_job = Selection(ids=[job_id])
        report = client.jobs.refresh_unless_busy(only_this_job)
        job = client.jobs.get(job_id)
    except HistoryError as error:
        # A log is a plain file, and is wanted most when things have gone wrong.
        path = client.files.find_log_without_history(int(word)) if word.isdecimal() else None
        if path is None:
            raise
        terminal.notice(f"{error}\nReading {path} directly.")
        LogStream(path, sys.stdout, flags.tail, flags.raw).finish()
        return 0

    prefixes = _line_prefixes(client, job_id, flags)
    logs = [client.files.log(job_id, replica) for replica in prefixes]
    streams = [
        LogStream(log.path, sys.stdout, flags.tail, flags.raw, prefix)
        for log, prefix in zip(logs, prefixes.values(), strict=True)
    ]
    if job.status is JobStatus.QUEUED:
        terminal.notice(f"Job {job.id} has not started yet.")
    while flags.follow and not job.status.is_terminal():
        if job.status is JobStatus.QUEUED and report.paused:
            job_output.print_sync_notices(report)
            return 1
        for stream in streams:
            stream.print_new()
        time.sleep(max(_FOLLOW_INTERVAL, report.poll_interval))
        report = client.jobs.refresh_unless_busy(only_this_job)
        job = client.jobs.get(job_id)
        logs = [client.files.log(job_id, replica) for replica in prefixes]
    for stream in streams:
        stream.finish()
    problems = [log.problem for log in logs if log.problem]
    if problems:
        terminal.notice(problems[0])
        return 1
    return 0


def _line_prefixes(client: Client, job_id: int, flags: Flags) -> dict[str | None, str]:
    """The replicas to print, with what goes before each one's lines. None is the lead."""
    if not flags.all_replicas:
        return {flags.replica: ""}
    if flags.replica or flags.raw:
        raise UsageError("--all_replicas goes with neither --replica nor --raw. Drop one.")
    replicas = client.files.replicas(job_id)
    if not replicas:
        return {None: ""}
    return {name: f"[{name}] " for name in replicas}
