"""The shim: the parent process of a job.

Only a process's parent learns its exit code. The supervisor cannot be that parent, because it may
exit or be killed while the job runs. So each job has a shim, a small process with no database that
outlives whoever started it. For one job, a shim does this:

1. It writes a start line to the job's journal (see `journal`), and forces that to disk.
2. It fills the working folder with the code, and spawns the job with the log as its output.
3. It waits. If the job is asked to stop, or runs out of time, it sends SIGTERM and later SIGKILL.
   Before the time is up, it may send a warning signal.
4. It writes the job's exit code to the journal, and ends any processes that the job left behind.
5. It clears the code from the working folder, and writes that the journal is closed.

A local shim (`main`) does that for one job after another, because starting Python takes longer than
a short job does. Its standard input is a socket, whose other end a `ShimPool` holds. Each message
on it is one `JobRequest`, with the open and locked journal attached as a file descriptor. The lock
is therefore never free between the submitter and the shim, so a free lock with no start line proves
that a job never ran. The shim sends one byte back after each job, and exits when the socket closes.

On Slurm, a shim runs a single job (`run_single_job`).

If a shim is killed, `orphans` does what is left of its work. Start-up time counts towards every
sweep, so this module imports little, and imports what only some jobs need when they need it.
"""

import fcntl
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from caliban.errors import CalibanError
from caliban.runtime import journal, memory_kills, processes, termination
from caliban.runtime.journal import EndedFor, JournalRecord
from caliban.runtime.log_times import LogTimesRecorder
from caliban.runtime.request import JobRequest
from caliban.runtime.usage import GpuMemorySampler, ProcessUsage

if TYPE_CHECKING:
    from psutil import Process

# A shim looks for a stop request at least this often, in seconds, even if no signal wakes it.
_LONGEST_SLEEP = 5.0
_SLEEP_WHILE_ENDING = 0.05
# A shell, or a container engine's client, passes SIGKILL on as the exit code 137.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


def main() -> None:
    """Run each job that arrives on standard input, until the other end closes.

    Its argument is the pid of the submitter. That of release 1.0 gives none.
    """
    submitter = int(sys.argv[1]) if sys.argv[1:] else None
    channel = socket.socket(fileno=0)
    signals = _Signals()
    is_subreaper = processes.become_subreaper()
    while message := _receive(channel):
        request, journal_descriptor = message
        try:
            _JobRun(request, journal_descriptor, signals, is_subreaper).run(submitter)
        finally:
            os.close(journal_descriptor)  # This releases the journal's lock.
        with suppress(OSError):  # The submitter may have gone.
            channel.send(b".")


def run_single_job(request: JobRequest, journal_descriptor: int) -> None:
    """Make this process the shim of one job on a cluster's node.

    If this process is killed then so is the job, since nobody else on the node could stop it.
    """
    # Slurm sends these to the batch script, which this process has become, but they are meant for
    # the user's script.
    for_the_script = {signal.SIGUSR1, signal.SIGUSR2}
    if request.warn_signal and request.warn_after is None:
        for_the_script.add(_signal_number(request.warn_signal))
    signals = _Signals(for_the_script)
    job_run = _JobRun(request, journal_descriptor, signals, processes.become_subreaper())
    job_run.run(before_exec=processes.die_with_parent)


def _receive(channel: socket.socket) -> tuple[JobRequest, int] | None:
    """The next request and its journal's descriptor, or None if the other end has closed."""
    line = b""
    descriptors = []
    while not line.endswith(b"\n"):
        try:
            data, attached, _, _ = socket.recv_fds(channel, bufsize=2**16, maxfds=1)
        except ConnectionError:
            return None
        if not data:
            return None
        line += data
        descriptors += attached
    return JobRequest.decode(line), descriptors[0]


class _Signals:
    """Turns signals into wake-ups. Only SIGKILL ends a shim, so that a job keeps its parent."""

    def __init__(self, for_the_script: Collection[int] = ()) -> None:
        self.got_sigterm = False
        self.to_pass_on: list[int] = []  # Those of `for_the_script` that have come.
        self._for_the_script = for_the_script
        self._read_end, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        # These get handlers and not SIG_IGN, because jobs would inherit that.
        wake_ups = (processes.WAKE_SHIM, signal.SIGCHLD)
        for number in (*wake_ups, *for_the_script, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._handle)

    def wait(self, seconds: float) -> bool:
        """Wait for a signal, or take one that came since the last call. False if none came."""
        readable, _, _ = select.select([self._read_end], [], [], seconds)
        if readable:
            os.read(self._read_end, 4096)
        return bool(readable)

    def _handle(self, number: int, _frame: object) -> None:
        if number == signal.SIGTERM:
            self.got_sigterm = True
        if number in self._for_the_script:
            self.to_pass_on.append(number)


class _JobRun:
    """One job, from the first line of its journal to the last."""

    def __init__(
        self, request: JobRequest, journal_descriptor: int, signals: _Signals, is_subreaper: bool
    ) -> None:
        self._request = request
        self._paths = request.paths
        self._journal = journal_descriptor
        self._signals = signals
        self._is_subreaper = is_subreaper
        self._memory_kills = memory_kills.RecentKills(in_container=bool(request.engine))
        self._usage = ProcessUsage()
        self._gpu_memory = GpuMemorySampler(request.name, request.env or os.environ)
        self._first_process: processes.ProcessIdentity | None = None
        self._kill_at = math.inf  # On the monotonic clock. Infinite until SIGTERM has been sent.
        self._warn_at = math.inf  # Likewise. Infinite unless a warning has yet to be sent.

    def run(
        self, submitter: int | None = None, before_exec: Callable[[], None] | None = None
    ) -> None:
        """`before_exec` is called in the job's first process, just before its command."""
        request = self._request
        shim = processes.identify(os.getpid())
        self._record(
            JournalRecord(
                shim=shim, started=time.time(), engine=request.engine, submitter=submitter
            )
        )
        # Without this, a job that ran just before a power cut could be run a second time.
        os.fsync(self._journal)
        # Files get their times from a coarser clock than ours, so the start is read from one.
        started_ns = os.fstat(self._journal).st_mtime_ns

        parent_files = []
        child = self._start(before_exec)
        if child:
            self._first_process = processes.identify(child.pid)
            self._record(JournalRecord(process=self._first_process))
            if request.warn_after is not None:
                self._warn_at = time.monotonic() + request.warn_after
            log_times = LogTimesRecorder(self._paths)
            if request.engine:
                from caliban.runtime import container_files

                self._wait_for_client(child, log_times)
                parent_files = container_files.collect(request)
                is_gone = self._finish_container(child)
            else:
                self._wait_for_processes(child, log_times)
                is_gone = True
            log_times.finish()
            self._record_usage()
            if not is_gone:
                return  # Whoever looks at the job next goes on from here, with `orphans`.
        writes = request.linked_writes(started_ns) if child else JournalRecord()
        parent_files += request.clear_workdir()
        self._record(writes._replace(closed=True, parent_files=parent_files or None))

    def _record(self, record: JournalRecord) -> None:
        journal.append(self._journal, record)

    def _record_usage(self) -> None:
        record = JournalRecord(gpu_memory=self._gpu_memory.peak)
        if not self._request.engine:  # Otherwise we have collected only the engine's client.
            cpu_time = round(self._usage.cpu_time, 3)
            record = record._replace(cpu_time=cpu_time, peak_memory=self._usage.peak_memory)
        self._record(record)

    def _start(self, before_exec: Callable[[], None] | None) -> "subprocess.Popen[bytes] | None":
        """Spawn the job. If it cannot or must not start, record why and return None."""
        try:
            self._request.fill_workdir()
            if termination.stop_deadline(self._paths) is None:
                return self._spawn(before_exec)
        except (OSError, ValueError, CalibanError) as error:
            message = _describe_start_error(error, self._request.cwd)
            self._record(JournalRecord(error=message, ended=time.time()))
        else:
            self._record(JournalRecord(ending=EndedFor.STOP, ended=time.time()))
        return None

    def _spawn(self, before_exec: Callable[[], None] | None) -> "subprocess.Popen[bytes]":
        with open(self._paths.log, "ab") as log:
            # The job inherits this lock with its output, and holds it for as long as it lives.
            with suppress(OSError):  # A cluster's filesystem may have no locks, and needs none.
                fcntl.flock(log, fcntl.LOCK_EX)
            return subprocess.Popen(
                self._request.spawn,
                cwd=str(self._request.cwd),
                env=self._request.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=before_exec,
            )

    # A job that runs directly on this machine.

    def _wait_for_processes(
        self, child: "subprocess.Popen[bytes]", log_times: LogTimesRecorder
    ) -> None:
        """Return once the job's first process, and everything that it started, has gone."""
        timeout_at = time.monotonic() + (self._request.timeout or math.inf)
        while True:
            has_children = self._reap_children(child)
            has_exited = child.returncode is not None
            if has_exited:
                # A subreaper becomes the parent of whatever is left, so it need not search.
                has_leftovers = has_children if self._is_subreaper else self._job_processes()
                if not has_leftovers:
                    return

            # Once the first process has exited, its result stands. We only end its leftovers.
            now = time.monotonic()
            stop_deadline = termination.stop_deadline(self._paths)
            if stop_deadline is not None:
                reason = None if has_exited else EndedFor.STOP
                self._terminate(reason, grace=stop_deadline - time.time())
            elif has_exited:
                self._terminate(reason=None, grace=self._request.grace)
            elif now >= timeout_at:
                self._terminate(EndedFor.TIMEOUT, grace=self._request.grace)
            if now >= self._kill_at:
                processes.kill(self._job_processes())
            if not self._is_ending:
                self._signal_script(child)

            self._sleep(_SLEEP_WHILE_ENDING if self._is_ending else timeout_at - now, log_times)

    def _signal_script(self, child: "subprocess.Popen[bytes]") -> None:
        """Send the warning if it is due, and any signals that came for the script.

        Only the job's first process gets them, since they would kill helpers with no handler.
        """
        name = self._request.warn_signal
        warning = _signal_number(name) if name else None
        if warning and self._take_due_warning():
            self._signals.to_pass_on.append(warning)
        while self._signals.to_pass_on:
            number = self._signals.to_pass_on.pop(0)
            if number == warning:
                self._record(JournalRecord(was_warned=True))
            os.kill(child.pid, number)  # The child is not reaped yet, so the pid is still its own.

    def _reap_children(self, child: "subprocess.Popen[bytes]") -> bool:
        """Collect every child that has ended, and record it if the job's first process is one.

        Returns whether any child is still running.
        """
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._usage.add(usage)
            if pid == child.pid and child.returncode is None:
                child.returncode = os.waitstatus_to_exitcode(status)
                exit_record = JournalRecord(
                    returncode=child.returncode,
                    ended=time.time(),
                    killed_for_memory=self._was_killed_for_memory(child),
                    was_signalled=self._signals.got_sigterm,
                )
                self._record(exit_record)

    @property
    def _is_ending(self) -> bool:
        return self._kill_at < math.inf

    def _terminate(self, reason: EndedFor | None, grace: float) -> None:
        """Send SIGTERM, unless that was done before, and make SIGKILL due within `grace`."""
        if not self._is_ending:
            if reason:
                self._record(JournalRecord(ending=reason))
            processes.terminate(self._job_processes())
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def _job_processes(self) -> list["Process"]:
        if self._is_subreaper:
            return processes.descendants()
        return processes.find_job(self._request.name, self._first_process, self._paths.log)

    # A job in a container. Our child is only the engine's client (`docker run`), so the job is
    # signalled, and its result is learnt, through the engine.

    def _wait_for_client(
        self, client: "subprocess.Popen[bytes]", log_times: LogTimesRecorder
    ) -> None:
        from caliban.runtime import containers

        timeout_at = time.monotonic() + (self._request.timeout or math.inf)
        while client.poll() is None:
            time_left = timeout_at - time.monotonic()
            if time_left <= 0 or termination.stop_deadline(self._paths) is not None:
                containers.signal_if_due(self._request, self._journal)
                self._sleep(_SLEEP_WHILE_ENDING, log_times)
            else:
                warning = self._request.warn_signal if self._take_due_warning() else None
                if warning and containers.send_signal(self._request, warning):
                    self._record(JournalRecord(was_warned=True))
                self._sleep(time_left, log_times)
        exit_record = JournalRecord(
            client_returncode=client.returncode,
            killed_for_memory=self._was_killed_for_memory(client),
        )
        self._record(exit_record)
        self._reap_children(client)  # The engine may have left helper processes to us.

    def _finish_container(self, client: "subprocess.Popen[bytes]") -> bool:
        """Record the container's result and remove it. False if that is not possible yet."""
        from caliban.runtime import containers

        # The usual case takes one call to the engine. A client also exits with 0 if it is cut off
        # from a container that still runs, but then the engine refuses to remove that container.
        if client.returncode == 0 and containers.remove_if_ended(self._request):
            self._record(JournalRecord(returncode=0, ended=time.time()))
            return True
        try:
            return containers.advance(self._request, self._journal)
        except CalibanError:
            return False

    # Both kinds of job.

    def _take_due_warning(self) -> bool:
        """True once, when the time for the warning has come."""
        if time.monotonic() < self._warn_at:
            return False
        self._warn_at = math.inf
        return True

    def _sleep(self, seconds: float, log_times: LogTimesRecorder) -> None:
        """Sleep for at most `seconds`. A signal, such as that of a child's exit, ends it early."""
        log_times.record_if_due()
        self._gpu_memory.sample_if_due()
        due_in = min(log_times.seconds_until_due(), self._gpu_memory.seconds_until_due())
        if not self._is_ending:
            due_in = min(due_in, max(0, self._warn_at - time.monotonic()))
        got_signal = self._signals.wait(min(seconds, due_in, _LONGEST_SLEEP))
        if not got_signal:  # After a signal, a new kill may be the very one that ended this job.
            self._memory_kills.forget_old_kills()

    def _was_killed_for_memory(self, child: "subprocess.Popen[bytes]") -> bool:
        return child.returncode in _KILLED and self._memory_kills.any()


def _signal_number(name: str) -> signal.Signals:
    return signal.Signals[f"SIG{name}"]


def _describe_start_error(error: Exception, cwd: Path) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if not error.filename:
        return error.strerror
    # If a script's "#!" line names a missing program, the kernel reports the script as missing.
    if isinstance(error, FileNotFoundError) and (cwd / error.filename).is_file():
        return f"the interpreter that the first line of {error.filename} names does not exist"
    return f"{error.strerror}: {error.filename}"
