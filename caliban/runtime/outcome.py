"""Works out a job's final status from its journal."""

import re
from typing import NamedTuple

from caliban._os import files
from caliban.runtime import causes, hints
from caliban.runtime.journal import EndedFor, JournalRecord
from caliban.runtime.request import CodeSource, JobRequest
from caliban.states import STOPPED_MESSAGE, JobStatus, Reason

# What the init processes of Docker and Podman print if they cannot start the command.
_INIT_FAILED = re.compile(rb"\[FATAL tini .*exec|ERROR \(catatonit.*exec")
_LOST_MESSAGE = (
    "Its shim (the process that watches it), its container engine or the machine went down, so how "
    "it ended is unknown. Its log and outputs are kept; resubmit runs it again."
)


class JobOutcome(NamedTuple):
    status: JobStatus
    reason: Reason | None = None
    message: str | None = None


def from_journal(record: JournalRecord, request: JobRequest) -> JobOutcome:
    """The outcome of a job that has ended. It is LOST if the journal does not say how."""
    if record.ending is EndedFor.STOP:
        return JobOutcome(JobStatus.STOPPED, Reason.STOPPED, STOPPED_MESSAGE)
    if record.ending is EndedFor.TIMEOUT:
        return _failed(Reason.TIMEOUT, f"Ran past its --timeout of {request.timeout:g}s.")
    if record.error is not None:
        return _could_not_start(record.error)
    if record.returncode is None:
        return JobOutcome(JobStatus.LOST, Reason.LOST, _LOST_MESSAGE)
    if record.was_warned:
        return _failed(Reason.TIMEOUT, causes.ended_after_warning(record.returncode))
    if record.returncode == 0:
        return JobOutcome(JobStatus.SUCCEEDED)
    if record.killed_for_memory:
        return _failed(Reason.OUT_OF_MEMORY, causes.out_of_memory("the kernel killed it"))

    log_end = files.read_end(request.paths.log, causes.LOG_END)
    if request.engine and _INIT_FAILED.match(log_end):
        init_error = log_end.decode(errors="replace").strip()
        return _could_not_start(f"the image cannot run {request.command[0]} ({init_error})")
    copy = None
    if request.code is CodeSource.COPY:
        copy = hints.Copy(request.snapshot, request.cwd, is_in_container=bool(request.engine))
    failure = causes.explain(record.returncode, log_end, copy)
    return _failed(failure.reason, failure.message)


def _failed(reason: Reason, message: str) -> JobOutcome:
    return JobOutcome(JobStatus.FAILED, reason, message)


def _could_not_start(cause: str) -> JobOutcome:
    return _failed(Reason.COULD_NOT_START, f"Could not start: {cause}")
