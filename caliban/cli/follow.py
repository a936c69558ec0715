"""Starts launches and follows them to their end, for `run`, `resubmit` and `resume`.

The jobs belong to their supervisor, not to this process. Following only watches them, and turns
signals into either a request to stop them or a decision to leave them running.
"""

import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from caliban.cli.main import INTERRUPTED
from caliban.cli.output import jobs as job_output
from caliban.cli.output import plans as plan_output
from caliban.cli.output import summary, terminal
from caliban.cli.output.json_output import print_list
from caliban.cli.output.progress import ProgressDisplay
from caliban.cli.signals import Signals
from caliban.client import Client
from caliban.client.launching import LaunchInfo
from caliban.client.planning import LaunchPlan
from caliban.client.values import Selection
from caliban.client.watch import Progress, Watch
from caliban.states import UNSUCCESSFUL, JobStatus
from caliban.text import phrases


@dataclass(frozen=True)
class FollowMode:
    json: bool
    detach: bool
    stop_on_exit: bool
    # Return once the platform has the jobs, as Google's Caliban did on remote platforms.
    until_submitted: bool = False


def start_and_follow(client: Client, plans: Sequence[LaunchPlan], mode: FollowMode) -> int:
    """Returns the exit code."""
    since_event = client.jobs.latest_event()
    started: list[LaunchInfo] = []
    is_in_doubt = False
    with client.launcher.prepare(plans) as prepared_plans:
        # From here on, a signal must not fall between recording a launch and starting it.
        signals = Signals()
        for plan, prepared in zip(plans, prepared_plans, strict=True):
            if started:  # Ctrl-C now means stopping what has started, which following does.
                result = client.launcher.start(prepared, previous=started[-1])
            else:
                result = client.launcher.start(prepared, signals.raise_if_interrupted)
            plan_output.announce(plan, result)
            if result.launch:
                started += [result.launch, *result.siblings]
            if result.hand_over_error:
                terminal.error(result.hand_over_error)
                is_in_doubt = True
    # With several hosts, following goes on with the others, and tries this one again.
    if is_in_doubt and (mode.detach or len(started) == 1):
        return 1
    if started:
        return follow(client, started, mode, signals, since_event)
    if mode.json:
        print_list([])
    return 0


def follow(
    client: Client,
    launches: Sequence[LaunchInfo],
    mode: FollowMode,
    signals: Signals,
    since_event: int,
) -> int:
    """Returns the exit code. Failures since `since_event` are reported as they are seen."""
    selection = Selection(launches=[launch.id for launch in launches])
    if mode.detach and not signals.has_any():
        if mode.json:
            job_output.print_json(client.jobs.iterate(selection))
        else:
            print(summary.how_to_return(launches))
        return 0
    watch = client.jobs.watch(selection, since_event)
    return _Follower(client, watch, launches, mode, signals).run()


class _Follower:
    def __init__(
        self,
        client: Client,
        watch: Watch,
        launches: Sequence[LaunchInfo],
        mode: FollowMode,
        signals: Signals,
    ) -> None:
        self._client = client
        self._watch = watch
        self._launches = launches
        self._mode = mode
        self._signals = signals
        self._display = ProgressDisplay(
            client,
            watch,
            single_job_output=sys.stderr if mode.json else sys.stdout,
            should_skip_backlog=signals.has_any,
        )
        self._is_stopping = False
        self._has_detached = False

    def run(self) -> int:
        try:
            progress = self._poll_until_done()
        finally:
            self._display.close()
        was_interrupted = self._has_detached or self._is_stopping
        if progress.unfinished and not was_interrupted and self._is_done_submitting(progress):
            return self._report_submitted(progress)
        if self._has_detached:
            terminal.notice(f"Detached. {summary.how_to_return(self._launches)}")
        else:
            self._watch.wait_for_supervisors()
        if self._mode.json:
            self._print_json(progress)
        elif not self._has_detached:
            summary.print_ending(self._client, self._watch, progress)
        if not self._has_detached:
            self._client.uploads.finish(self._watch.selection, should_leave=self._signals.has_any)
        return INTERRUPTED if was_interrupted else summary.exit_code(progress)

    def _poll_until_done(self) -> Progress:
        while True:
            progress = self._watch.poll(trust_supervisors=not self._is_stopping)
            self._display.show(progress)
            if progress.is_over or (not self._is_stopping and self._is_done_submitting(progress)):
                return progress
            if self._is_stopping and progress.report.unreachable:
                self._display.say("The stop is recorded. A later caliban status finishes it.")
                return progress
            self._watch.sleep(should_wake=self._signals.has_any)
            if self._signals.has_any():
                self._handle_signal(self._signals.received.popleft())
            if self._has_detached:
                return progress

    def _is_done_submitting(self, progress: Progress) -> bool:
        """Whether the platform has every job, or as many as `--parallel` allows."""
        if not self._mode.until_submitted or JobStatus.SUBMITTING in progress.counts:
            return False
        queued = progress.counts.get(JobStatus.QUEUED, 0)
        return queued == 0 or progress.unfinished - queued == self._launches[0].parallel

    def _report_submitted(self, progress: Progress) -> int:
        if self._mode.json:
            self._print_json(progress)
        else:
            print(f"{phrases.counts(progress.counts)}. {summary.how_to_return(self._launches)}")
        return 1 if any(status in progress.counts for status in UNSUCCESSFUL) else 0

    def _print_json(self, progress: Progress) -> None:
        job_output.print_json(self._client.jobs.iterate(self._watch.selection, progress.report))

    def _handle_signal(self, number: int) -> None:
        is_ctrl_c = number == signal.SIGINT
        if self._is_stopping:
            if is_ctrl_c:
                self._client.jobs.request_stop(self._watch.selection, grace=0)
        elif self._mode.stop_on_exit or (is_ctrl_c and self._should_ctrl_c_stop()):
            self._is_stopping = True
            self._client.jobs.request_stop(self._watch.selection)
            self._display.end_echoed_line()
            self._display.say("Stopping. Press Ctrl-C again to kill the jobs at once.")
        else:
            self._has_detached = True

    def _should_ctrl_c_stop(self) -> bool:
        """Ctrl-C stops jobs on this machine. About remote ones, it asks if there is a terminal."""
        if all(launch.runs_on_this_host for launch in self._launches):
            return True
        if not sys.stdin or not terminal.is_terminal(sys.stdin):
            return False
        self._display.say("")
        answer = None
        with self._signals.interruptible():
            answer = terminal.ask("Stop the jobs, or detach and leave them running? [s/D]")
        return answer in ("s", "stop")
