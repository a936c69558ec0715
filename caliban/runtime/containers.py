"""Signals a local job's container, records how it ended, and removes it.

The shim's child is only the engine's client (`docker run`), which copies the container's output to
the log. The container can outlive both of them. So it is found by the job's name, only the engine
says how it ended, and each step here can be taken by any process that holds the journal's lock.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from caliban._os import locks
from caliban.image.engine import Engine, EngineError
from caliban.runtime import causes, journal, processes, termination, times
from caliban.runtime.journal import JournalRecord
from caliban.runtime.request import JobRequest

_LIVE_STATUSES = ("running", "paused", "restarting", "stopping")
_ENDED_STATUSES = ("exited", "stopped")
# The exit codes that an engine gives to containers that it ended, or lost, as it went down itself.
_ENGINE_WENT_DOWN = (137, 143, 255, -1)
# The exit codes of a client that refused its arguments, or could not create the container.
_CLIENT_REFUSED = (1, 125)
# The exit codes of a client that has lost its connection. A container can have the same.
_CLIENT_CUT_OFF = (0, 125)


class _ContainerState(NamedTuple):
    """What the engine says about a container."""

    status: str
    exit_code: int
    error: str
    oom_killed: bool
    finished_at: str


def is_running(engine: Engine, name: str) -> bool:
    """Also true if the engine does not answer, since the container may then be running."""
    try:
        return _is_live(_inspect(engine, name))
    except EngineError:
        return True


def signal_if_due(request: JobRequest, journal_descriptor: int) -> None:
    """Send the signal that a stop request or the timeout calls for now, if any. Safe to repeat."""
    engine = _engine(request)
    record = journal.read(request.paths)
    with suppress(EngineError):  # The container has not started yet, or has just ended.
        if record.kill_at is not None:
            if termination.is_kill_due(request, record.kill_at):
                engine.run("kill", request.name)
            return
        reason = termination.reason_to_end(request, record)
        if reason and _is_live(_inspect(engine, request.name)):
            kill_at = termination.kill_time(request)
            journal.append(journal_descriptor, JournalRecord(kill_at=kill_at, ending=reason))
            engine.run("kill", "--signal=TERM", request.name)


def send_signal(request: JobRequest, name: str) -> bool:
    """Signal the container. False if it is not running, or if the engine does not answer."""
    try:
        _engine(request).run("kill", f"--signal={name}", request.name)
    except EngineError:
        return False
    return True


def advance(request: JobRequest, journal_descriptor: int) -> bool:
    """Take the next step: signal the container, or record its result and remove it.

    Returns whether nothing of the job is left. Raises EngineError.
    """
    # This is checked before the engine is asked, because a client may yet create the container.
    has_client = locks.is_held(request.paths.log)
    engine = _engine(request)
    record = journal.read(request.paths)
    state = _inspect(engine, request.name)
    if state and state.status == "exited" and not processes.is_alive(record.process):
        has_client = False  # Something else may hold the log's lock, such as Podman's monitor.
    if has_client or _is_live(state):
        signal_if_due(request, journal_descriptor)
        return False
    if record.returncode is None and record.error is None:
        journal.append(journal_descriptor, _result(request, record, state))
    if state:
        engine.run("rm", "--force", "--volumes", request.name)
    return True


def remove_if_ended(request: JobRequest) -> bool:
    """Remove the container. False if it still runs, or if the engine does not answer."""
    try:
        return bool(_engine(request).run("rm", "--volumes", request.name))
    except EngineError:
        return False


def _result(
    request: JobRequest, record: JournalRecord, state: _ContainerState | None
) -> JournalRecord:
    """How a container that is not running ended. The record is empty if that cannot be known."""
    if state is None or state.status not in _ENDED_STATUSES:
        return _result_without_exit(request, record.client_returncode, state)
    client_left_early = record.client_returncode != state.exit_code
    if client_left_early or record.client_returncode in _CLIENT_CUT_OFF:
        _complete_log(request)
    may_be_the_engines_doing = state.exit_code in _ENGINE_WENT_DOWN and not state.oom_killed
    if client_left_early and may_be_the_engines_doing and not record.ending:
        return JournalRecord()
    engine_saw_oom_kill = state.oom_killed and state.exit_code != 0
    return JournalRecord(
        returncode=causes.as_returncode(state.exit_code),
        # Podman does not always notice such a kill, so the shim has looked for one too.
        killed_for_memory=engine_saw_oom_kill or bool(record.killed_for_memory),
        ended=times.seconds(state.finished_at),
    )


def _result_without_exit(
    request: JobRequest, client_returncode: int | None, state: _ContainerState | None
) -> JournalRecord:
    """The result if there is no container, or only one that never started."""
    if state is None:
        if client_returncode == 0:  # The shim removed it, and was killed before it could say so.
            return JournalRecord(returncode=0)
        client_failed = client_returncode in _CLIENT_REFUSED
    else:
        if state.error:
            return JournalRecord(error=state.error, ended=time.time())
        client_failed = client_returncode is not None and client_returncode > 0
    if client_failed:
        return JournalRecord(error=_client_error(request), ended=time.time())
    return JournalRecord()


def _client_error(request: JobRequest) -> str:
    """The line of the log in which the engine's client says why it failed."""
    lines = request.paths.log.read_text(errors="replace").strip().splitlines()
    for line in lines:
        if "Error" in line or "error" in line:
            return line
    return lines[0] if lines else "no reason given"


def _complete_log(request: JobRequest) -> None:
    """Append the output that the engine has, and that a client which left early did not copy.

    Raises EngineError if the engine does not answer, so that the container is kept until it does.
    """
    engine = _engine(request)
    for _ in range(2):
        with tempfile.TemporaryFile(dir=request.folder) as output:
            command = [engine.name, "logs", request.name]
            if subprocess.call(command, env=engine.environ(), stdout=output, stderr=output) == 0:
                output.seek(0)
                append_missing_output(request.paths.log, output)
                return
        _inspect(engine, request.name)
    with open(request.paths.log, "a") as log:  # Its logging driver may keep nothing.
        log.write(f"\ncaliban: `{engine.name} logs` failed, so this log may lack its end.\n")


def append_missing_output(log_path: Path, output: IO[bytes]) -> None:
    """Append what the log lacks of a container's whole output.

    The log may also have the client's own messages, and may order stdout and stderr differently.
    """
    with open(log_path, "a+b") as log:
        log.seek(0)
        for line in output:
            copied = log.readline()
            if copied != line:
                break
        else:
            return
        if line.startswith(copied):  # The log simply ends here.
            log.write(line[len(copied) :])
            shutil.copyfileobj(output, log)
            return
        in_log = Counter(map(hash, chain([copied], log)))  # Hashes take less memory than lines.
        log.seek(-1, os.SEEK_END)
        separator = b"" if log.read() == b"\n" else b"\n"
        for later_line in chain([line], output):
            if in_log[hash(later_line)]:
                in_log[hash(later_line)] -= 1
            else:
                log.write(separator + later_line)
                separator = b""


def _inspect(engine: Engine, name: str) -> _ContainerState | None:
    """None if the engine has no such container. Raises EngineError."""
    container = engine.inspect("container", name)
    if container is None:
        return None
    state = container["State"]
    return _ContainerState(
        status=state["Status"],
        exit_code=state["ExitCode"],
        error=state.get("Error", ""),
        oom_killed=state["OOMKilled"],
        finished_at=state["FinishedAt"],
    )


def _is_live(state: _ContainerState | None) -> bool:
    return state is not None and state.status in _LIVE_STATUSES


def _engine(request: JobRequest) -> Engine:
    assert request.engine
    return Engine(*request.engine)
