"""Reads jobs' logs, and copies and prunes their outputs."""

import filecmp
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from caliban._os import waiting
from caliban.client import job_details, job_views
from caliban.client.session import Session
from caliban.client.values import Log, Selection
from caliban.config import home
from caliban.errors import CalibanError, UsageError
from caliban.platform import output_globs
from caliban.platform.output_storage import StoredFile, list_folder
from caliban.store.records import JobRecord
from caliban.sync import outputs
from caliban.sync.launches import Launch
from caliban.sync.log_view import LogReader, Screen, last_lines

if TYPE_CHECKING:
    from caliban.launch.checkout import Checkout
    from caliban.launch.pruning import PrunePlan

__all__ = ["JobFiles", "LogReader", "PrunePlan", "Screen", "last_lines"]


class JobFiles:
    def __init__(self, session: Session) -> None:
        self._session = session

    def log(self, job_id: int, replica: str | None = None) -> Log:
        """The log file of a job or of one of its replicas, brought up to date if it is remote."""
        record = job_views.require_record(self._session.history, job_id)
        return job_details.current_log(self._session.launches.of(record), record, replica)

    def replicas(self, job_id: int) -> list[str]:
        """The names of a distributed job's replicas, the lead's first. Otherwise nothing."""
        record = job_views.require_record(self._session.history, job_id)
        return self._session.launches.of(record).backend.replicas()

    def find_log_without_history(self, job_id: int) -> Path | None:
        """For when the history cannot be opened. None unless exactly one file could be the log."""
        candidates = list(home.path().glob(f"jobs/*/{job_id}/log"))
        return candidates[0] if len(candidates) == 1 else None

    def checkout(self, job_id: int, target: Path, *, folder: Path, dry_run: bool) -> "Checkout":
        """Write a job's frozen code to a new or empty folder. `folder` is where the user is."""
        from caliban.launch import checkout

        record = job_views.require_record(self._session.history, job_id)
        launches, notify = self._session.launches, self._session.notify
        return checkout.write(
            launches, record, target, folder=folder, dry_run=dry_run, notify=notify
        )

    def fetch(
        self,
        job_id: int,
        target: Path,
        *,
        dry_run: bool,
        confirm_replace: Callable[[list[str]], None],
        globs: Sequence[str] = (),
    ) -> list[str]:
        """Copy a job's outputs into `target`, and return their paths within it.

        With `globs`, only the files that match are copied.

        If files in `target` would be replaced by different ones, `confirm_replace` is called with
        their paths first. It may raise, and then nothing is changed.
        """
        existing_folder = next(path for path in (target, *target.parents) if path.exists())
        if not existing_folder.is_dir():
            raise UsageError(
                f"{existing_folder} is not a folder. Name one to copy the outputs into."
            )
        record = job_views.require_record(self._session.history, job_id)
        if record.claimed is None:
            raise CalibanError(f"Job {job_id} has not started, so it has no outputs.")
        launch = self._session.launches.of(record)
        is_in_store = launch.is_only_in_store(record)
        if not is_in_store:
            launch.require_folder(record)
        elif launch.config.artifacts.files:
            self._session.notify(outputs.partial_upload_notice(launch, record))
        if dry_run and (launch.hosted or is_in_store):  # These can be listed without being sent.
            return sorted(_paths(outputs.storage(launch, record).list(launch.ref(record)), globs))
        # The files are staged on the target's own filesystem, so that they can be renamed into it.
        staging_parent = None if dry_run else existing_folder
        with tempfile.TemporaryDirectory(prefix=".caliban-fetch-", dir=staging_parent) as folder:
            staging = Path(folder)
            with waiting.announced(f"copying the outputs of job {job_id}"):
                names = _download(launch, record, globs, staging)
            if dry_run:
                return names
            _refuse_links_that_lead_out(target, names)
            clashes = [name for name in names if _would_replace(staging / name, target / name)]
            if clashes:
                confirm_replace(clashes)
            for name in names:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(staging / name, target / name)
        return names

    def plan_pruning(
        self,
        jobs: Selection,
        *,
        keep: Collection[int] = (),
        named: Collection[int] = (),
        globs: Sequence[str] = (),
    ) -> "PrunePlan":
        """Store the jobs' metrics, and work out which of their outputs `prune` would remove.

        The jobs in `keep` are left alone. So are tagged ones, unless they are `named` by their ids.
        """
        from caliban.client.results import Results
        from caliban.launch import pruning

        Results(self._session).refresh(jobs)
        return pruning.plan(self._session.launches, jobs, keep=keep, named=named, globs=globs)

    def prune(self, plan: "PrunePlan") -> None:
        from caliban.launch import pruning

        pruning.carry_out(self._session.launches, plan, self._session.notify)


def _download(launch: Launch, job: JobRecord, globs: Sequence[str], folder: Path) -> list[str]:
    """Copy at least the outputs that match into the folder, and return their paths."""
    if globs and (job.status.is_terminal() or launch.hosted) and launch.keeps_outputs:
        storage = outputs.storage(launch, job)
        with storage.kept_open():
            paths = _paths(storage.list(launch.ref(job)), globs)
            storage.download(launch.ref(job), paths, folder)
        return sorted(paths)
    outputs.fetch(launch, job, folder, patterns=None)
    return sorted(_paths(list_folder(folder), globs))


def _paths(stored: Sequence[StoredFile], globs: Sequence[str]) -> list[str]:
    return [file.path for file in (output_globs.matching(stored, globs) if globs else stored)]


def _refuse_links_that_lead_out(target: Path, names: Sequence[str]) -> None:
    """An earlier fetch may have left a link where this one has a folder."""
    for folder in {(target / name).parent for name in names}:
        if not folder.resolve().is_relative_to(target.resolve()):
            raise CalibanError(
                f"{folder} is behind a link that leads out of {target}, so nothing was copied. "
                "Remove the link, or fetch into another folder."
            )


def _would_replace(new: Path, old: Path) -> bool:
    """Whether something different from `new` is at `old`."""
    if not os.path.lexists(old):
        return False
    if new.is_symlink() and old.is_symlink():
        return new.readlink() != old.readlink()
    return not (new.is_file() and old.is_file() and filecmp.cmp(new, old, shallow=False))
