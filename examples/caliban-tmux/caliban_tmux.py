"""Runs each job in a tmux session of its own, so that you can attach to it, and use a debugger."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from caliban.platform.api import (
    PROTOCOL,
    Backend,
    JobRef,
    JobStatus,
    Observation,
    Option,
    Outcome,
    Reason,
    Task,
    Unreachable,
)

# The folder `started` lets only one session ever run the job, and `exit` says how it ended.
SCRIPT = """\
mkdir started || exit
{{ (cd {outputs} && exec env {words}); echo $? >exit.new; }} 2>&1 | tee -a log
mv exit.new exit
"""


class TmuxBackend(Backend):
    protocol = PROTOCOL
    on_this_host = True
    options = (Option("tmux_socket", "The tmux server's name (caliban).", str, "NAME", "caliban"),)

    def describe(self) -> str:
        return f"in tmux (attach with: tmux -L {self.context.options['tmux_socket']} attach)"

    def render(self, task: Task) -> dict[str, Any]:
        return {"command": [*task.program.command, *task.args]}

    def submit(self, jobs: Sequence[JobRef]) -> list[Outcome]:
        for job, seen in zip(jobs, self.poll(jobs), strict=True):
            if seen is None and not (job.folder / "started").exists():
                self._start(job)
        return [Observation(JobStatus.SUBMITTED)] * len(jobs)

    def poll(self, jobs: Sequence[JobRef]) -> list[Observation | None]:
        # Sessions first, so that a job which ends in between is not taken for missing.
        sessions = self._tmux("list-sessions", "-F", "#S").split()
        return [self._observe(job, job.name in sessions) for job in jobs]

    def stop(self, jobs: Sequence[JobRef]) -> None:
        for job in jobs:
            self._tmux("kill-session", "-t", f"={job.name}")

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        if not (job.folder / "log").exists():
            return b"", cursor
        with open(job.folder / "log", "rb") as log:
            log.seek(int(cursor or 0))
            return log.read(2**20), str(log.tell())

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        job.workdir(job.spec["command"]).copy_outputs(folder)

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        """A session ends with its job."""

    def _start(self, job: JobRef) -> None:
        job.workdir(job.spec["command"]).fill()
        job.folder.mkdir(exist_ok=True)
        variables = {
            "PATH": self.context.environ["PATH"],
            **job.variables(),
            "CALIBAN_OUTPUT_DIR": job.output_dir,
        }
        words = [*(f"{name}={value}" for name, value in variables.items()), *job.spec["command"]]
        script = SCRIPT.format(outputs=shlex.quote(str(job.output_dir)), words=shlex.join(words))
        (job.folder / "run.sh").write_text(f"cd {shlex.quote(str(job.folder))} || exit\n{script}")
        self._tmux("new-session", "-d", "-s", job.name, "sh", str(job.folder / "run.sh"))

    def _observe(self, job: JobRef, has_session: bool) -> Observation | None:
        if not (record := job.folder / "exit").exists():
            return Observation(JobStatus.RUNNING, started=_started(job)) if has_session else None
        job.workdir(job.spec["command"]).clear()
        code = int(record.read_text())
        times = {"started": _started(job), "ended": record.stat().st_mtime}
        if code == 0:
            return Observation(JobStatus.SUCCEEDED, exit_code=0, **times)
        return Observation(
            JobStatus.FAILED, Reason.EXIT_CODE, f"Exited with code {code}.", code, **times
        )

    def _tmux(self, *words: str) -> str:
        command = ["tmux", "-f", "/dev/null", "-L", self.context.options["tmux_socket"], *words]
        try:
            done = subprocess.run(
                command, env=self.context.environ, capture_output=True, text=True, timeout=30
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unreachable(f"tmux did not answer: {error}") from error
        is_absent = any(
            words in done.stderr for words in ("no server", "No such file", "can't find")
        )
        if done.returncode and not is_absent:
            raise Unreachable(f"tmux said: {done.stderr.strip()}")
        return done.stdout


def _started(job: JobRef) -> float | None:
    mark = job.folder / "started"
    return mark.stat().st_mtime if mark.exists() else None
