"""What it takes to look through jobs that may be changing: their outputs, set-up and code."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from caliban.client import job_views
from caliban.client.output_folder import OutputEntry, OutputFolder, is_in_skipped_folder
from caliban.client.session import Session
from caliban.errors import CalibanError
from caliban.platform.output_storage import HasRemoteStorage
from caliban.results import comparison
from caliban.store import changes
from caliban.store.records import JobRecord, Selection
from caliban.sync import outputs
from caliban.sync.launches import Launch


class Browsing:
    def __init__(self, session: Session) -> None:
        self._launches = session.launches
        self._history = session.history

    def fingerprint(self, jobs: Selection) -> str:
        """It differs after any change that a table of these jobs would show."""
        with self._history.read() as connection:
            return changes.fingerprint(connection, jobs)

    def latest_activity(self) -> str:
        """It differs after any job at all has been added, or has started or ended."""
        with self._history.read() as connection:
            return changes.latest_activity(connection)

    def is_history_busy(self) -> bool:
        """Whether a large sweep is being recorded, so that a refresh would have to wait."""
        return self._history.is_long_write_running()

    def setup(self, job_id: int) -> dict[str, Any]:
        """How the job was run, under the names that `diff` compares."""
        return comparison.setup(*self._find(job_id))

    def code_differences(self, first_id: int, second_id: int) -> dict[str, list[str]]:
        """The lines of a unified diff, by the file's path."""
        (first, _), (second, _) = self._find(first_id), self._find(second_id)
        return comparison.code_differences(first, second)

    def outputs(self, job_id: int) -> OutputFolder | None:
        """What the job has written so far. None if that is on its platform, and not here.

        Raises CalibanError if it has no outputs that could be read.
        """
        launch, record = self._find(job_id)
        if record.started is None:
            raise CalibanError(f"Job {job_id} has not started, so it has no outputs.")
        if not launch.has_files_here or launch.is_only_in_store(record):
            return None
        launch.require_folder(record)
        # While a job runs, its outputs are a link to another place in its own folder.
        folder = launch.output_dir(record)
        root = Path(os.path.realpath(folder))
        if folder.parent.resolve() not in root.parents:
            raise CalibanError(f"The outputs of job {job_id} are a link that leaves its folder.")
        try:
            code = set(launch.ref(record).workdir(record.args).untouched())
        except CalibanError:  # The frozen code has been removed, which happens only after its use.
            code = set()
        return OutputFolder(root, not_outputs=code)

    def fetch_matching(self, job_id: int, folder: Path, patterns: Sequence[str] | None) -> None:
        """Copy at least the outputs whose names match a pattern, or else all, to an empty folder.

        Raises CalibanError if the platform has not kept them, or cannot be asked.
        """
        launch, record = self._find(job_id)
        # A platform that keeps nothing says why only when it is asked for everything.
        outputs.fetch(launch, record, folder, patterns if launch.keeps_outputs else None)

    def can_list_remote(self, job_id: int) -> bool:
        """Whether `fetch_chosen` works. A cluster can list a job's outputs once it has ended."""
        launch, record = self._find(job_id)
        is_listable_now = record.status.is_terminal() or launch.hosted is not None
        is_remote = isinstance(launch.backend, HasRemoteStorage) or launch.is_only_in_store(record)
        return is_listable_now and launch.keeps_outputs and is_remote

    def fetch_chosen(
        self, job_id: int, folder: Path, choose: Callable[[Sequence[OutputEntry]], Sequence[str]]
    ) -> list[OutputEntry]:
        """List the job's remote files, and copy the paths that `choose` returns. No link is listed.

        Returns the files that were not copied.
        """
        launch, record = self._find(job_id)
        storage = outputs.storage(launch, record)
        with storage.kept_open():
            entries = [
                OutputEntry(file.path, file.size, file.modified)
                for file in storage.list(launch.ref(record))
                if file.link is None and not is_in_skipped_folder(file.path)
            ]
            chosen = set(choose(entries))
            storage.download(launch.ref(record), sorted(chosen), folder)
        return [entry for entry in entries if entry.path not in chosen]

    def _find(self, job_id: int) -> tuple[Launch, JobRecord]:
        record = job_views.require_record(self._history, job_id)
        return self._launches.of(record), record
