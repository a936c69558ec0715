"""Looks after a local job whose shim has died.

No process stays behind to do this. Whoever polls or stops the job takes the next step that is due,
and writes it to the journal for the next poll to find.

On Linux, the kernel makes the supervisor the job's new parent, so the supervisor's poll learns the
exit code. Only if the supervisor has gone as well is the job's result lost.
"""

import os
import time
from typing import TYPE_CHECKING

from caliban._os import locks
from caliban.image.engine import Engine
from caliban.runtime import containers, journal, processes, termination
from caliban.runtime.journal import JournalRecord
from caliban.runtime.paths import JobPaths
from caliban.runtime.request import JobRequest

if TYPE_CHECKING:
    from psutil import Process


def is_running(paths: JobPaths, name: str) -> bool:
    """Whether anything is left of the job with this name, whether or not its shim is alive."""
    is_locked = locks.is_held(paths.journal)
    record = journal.read(paths)
    if record.closed:
        return False
    if is_locked:
        return True
    if record.is_empty:
        return False
    if locks.is_held(paths.log):
        return True
    if record.engine:
        return containers.is_running(Engine(*record.engine), name)
    return bool(processes.find_job(name, record.process, log=None))


def advance(request: JobRequest) -> None:
    """Signal the job if that is due, and close its journal once nothing of it is left.

    Does nothing while another process holds the journal's lock. Raises EngineError if the job's
    container engine does not answer.
    """
    journal_descriptor = locks.acquire(request.paths.journal)
    if journal_descriptor is None:
        return
    try:
        record = journal.read(request.paths)
        if record.closed:
            return
        if request.engine:
            is_gone = containers.advance(request, journal_descriptor)
        else:
            is_gone = _advance_processes(request, record, journal_descriptor)
        if is_gone:
            request.clear_workdir()
            journal.append(journal_descriptor, JournalRecord(closed=True))
    finally:
        os.close(journal_descriptor)


def _advance_processes(request: JobRequest, record: JournalRecord, journal_descriptor: int) -> bool:
    """Returns whether nothing of the job is left."""
    log = request.paths.log
    log_is_open = locks.is_held(log)
    remaining = processes.find_job(request.name, record.process, log if log_is_open else None)
    is_code_pending = _collect_exit_code(record, journal_descriptor)
    if not remaining and not log_is_open:
        return not is_code_pending
    _signal_if_due(request, record, remaining, journal_descriptor)
    return False


def _collect_exit_code(record: JournalRecord, journal_descriptor: int) -> bool:
    """Record it if we have adopted the job. Returns whether another process has yet to."""
    if record.process is None or record.returncode is not None:
        return False
    if processes.is_alive(record.process):
        return True
    parent = processes.parent_of_zombie(record.process)
    if parent is None or parent != record.submitter:
        return False
    if parent != os.getpid():
        return record.ending is None  # A stop must not wait for a supervisor that is suspended.
    pid, status = os.waitpid(record.process.pid, os.WNOHANG)
    if pid == 0:  # Its first thread has ended, and others have not.
        return True
    returncode = os.waitstatus_to_exitcode(status)
    journal.append(journal_descriptor, JournalRecord(returncode=returncode, ended=time.time()))
    return False


def _signal_if_due(
    request: JobRequest, record: JournalRecord, remaining: list["Process"], journal_descriptor: int
) -> None:
    if record.kill_at is not None:
        if termination.is_kill_due(request, record.kill_at):
            processes.kill(remaining)
        return
    # Once the first process has exited, its leftovers are ended, but the job itself was not.
    has_exited = record.process is not None and not processes.is_alive(record.process)
    reason = None if has_exited else termination.reason_to_end(request, record)
    if has_exited or reason:
        kill_at = termination.kill_time(request)
        ending = record.ending or reason
        journal.append(journal_descriptor, JournalRecord(kill_at=kill_at, ending=ending))
        processes.terminate(remaining)
