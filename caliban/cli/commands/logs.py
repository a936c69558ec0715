"""`caliban logs`."""

import sys
import time

from caliban import home
from caliban.cli import choosing, job_views, terminal
from caliban.cli.log_stream import LogStream, fresh_log
from caliban.cli.parsing import Invocation
from caliban.errors import HistoryError
from caliban.states import JobStatus

_PAUSE = 0.1


def main(invocation: Invocation) -> int:
    (typed,) = invocation.operands
    how = (sys.stdout, invocation["tail"], invocation["raw"])
    try:
        launches = choosing.open_launches()
        job, findings = choosing.look_at_job(launches, typed)
    except HistoryError as error:
        # A log is a plain file, and is wanted most when things have gone wrong.
        found = list(home.path().glob(f"jobs/*/{choosing.job_id(typed)}/log"))
        if len(found) != 1:
            raise
        terminal.notice(f"{error}\nReading {found[0]} directly.")
        LogStream(found[0], *how).finish()
        return 0
    path, caveat = fresh_log(launches.of(job), job)
    stream = LogStream(path, *how)
    if job.status is JobStatus.QUEUED:
        terminal.notice(f"Job {job.id} has not started yet.")
    while invocation["follow"] and not job.status.is_terminal():
        if job.status is JobStatus.QUEUED and findings.paused:
            job_views.print_caveats(findings)
            return 1
        stream.print_new()
        time.sleep(_PAUSE)
        job, findings = choosing.look_at_job(launches, typed)
        path, caveat = fresh_log(launches.of(job), job)
    stream.finish()
    if caveat:
        terminal.notice(caveat)
    return 1 if caveat else 0
