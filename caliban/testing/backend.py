"""The TEST platform: it acts as a remote platform does, and can be told to misbehave.

Jobs really run, as processes on this machine, but in folders of the platform's own that callers
reach only through the backend protocol.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from caliban._os import files
from caliban.config import home
from caliban.platform import job_options
from caliban.platform.api import (
    PROTOCOL,
    Backend,
    Busy,
    JobRef,
    Observation,
    Outcome,
    Rejected,
    Task,
    Unreachable,
)
from caliban.platform.local.backend import LocalBackend
from caliban.runtime import guards
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot

Fault = Literal["unreachable", "busy", "reject", "lose_reply"]


def fault_switch(fault: Fault) -> Path:
    """While this file exists, the platform shows the fault to every process that shares the home.

    `lose_reply` accepts one submission, fails to say so, and switches itself off.
    """
    return home.path() / f"test-platform.{fault}"


class TestBackend(Backend):
    __test__ = False  # Otherwise pytest would take this class for a test, because of its name.

    protocol = PROTOCOL
    supports_root = True
    options = (job_options.ENV, job_options.TIMEOUT, job_options.GRACE, job_options.NOGPU)

    def describe(self) -> str:
        return "on the TEST platform"

    def prepare(
        self, snapshot: Snapshot, program: Program, recorded: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        return self._local.prepare(snapshot, program, recorded)

    def render(self, task: Task) -> dict[str, Any]:
        return self._local.render(task)

    def submit(self, jobs: Sequence[JobRef]) -> Sequence[Outcome]:
        platform_jobs = self._on_platform(jobs)
        if fault_switch("busy").exists():
            return [Busy("The TEST platform is busy.") for _ in jobs]
        if fault_switch("reject").exists():
            return [Rejected("The TEST platform rejects every job.") for _ in jobs]
        outcomes = self._local.submit(platform_jobs)
        try:
            fault_switch("lose_reply").unlink()
        except FileNotFoundError:
            return outcomes
        raise Unreachable("The TEST platform's reply was lost.")

    def poll(self, jobs: Sequence[JobRef]) -> Sequence[Observation | None]:
        platform_jobs = self._on_platform(jobs)
        return self._local.poll(platform_jobs) if self._root.exists() else [None] * len(jobs)

    def stop(self, jobs: Sequence[JobRef]) -> None:
        self._local.stop(self._on_platform(jobs))

    def read_log(
        self, job: JobRef, cursor: str | None, replica: str | None = None
    ) -> tuple[bytes, str | None]:
        return self._local.read_log(self._on_platform([job])[0], cursor, replica)

    def fetch_outputs(self, job: JobRef, folder: Path) -> None:
        self._local.fetch_outputs(self._on_platform([job])[0], folder)

    def clean_up(self, jobs: Sequence[JobRef]) -> None:
        for job in self._on_platform(jobs):
            files.remove_tree(job.folder)
            if list(job.folder.parent.glob("*")) == [job.folder.with_name(guards.FOLDER)]:
                files.remove_tree(job.folder.parent)

    def wait(self, timeout: float) -> None:
        self._local.wait(timeout)

    def close(self) -> None:
        self._local.close()

    @property
    def _root(self) -> Path:
        return home.path() / "test-platform"

    @cached_property
    def _local(self) -> LocalBackend:
        options = {**self.context.options, "nogpu": True, "runtime": "host"}
        return LocalBackend(self.context._replace(options=options))

    def _on_platform(self, jobs: Sequence[JobRef]) -> list[JobRef]:
        """The jobs, with their folders moved to the platform's own. Raises Unreachable."""
        if fault_switch("unreachable").exists():
            raise Unreachable("The TEST platform is switched off.")
        return [
            job._replace(
                folder=self._root.joinpath(*job.folder.parts[-2:]),
                output_dir=self._root.joinpath(*job.output_dir.parts[-3:]),
            )
            for job in jobs
        ]
