"""What the agent's handlers share: one laptop's history on this host."""

from collections.abc import Callable, Iterable
from pathlib import Path

from caliban.agent import login
from caliban.config import home
from caliban.errors import CalibanError
from caliban.states import Platform
from caliban.store import engines, queries
from caliban.store.history import History
from caliban.store.records import JobRecord, LaunchRecord
from caliban.sync.launches import Launch, Launches

# The key in a launch's options under which it is kept as the laptop planned it.
AS_OFFERED = "as_offered"


def histories_folder() -> Path:
    return home.path() / "hosted" / "histories"


class Session:
    def __init__(self, name: str, notify: Callable[[str], None]) -> None:
        self.name = name
        self.notify = notify
        self._file = histories_folder() / name / engines.DEFAULT_FILE
        self._launches: Launches | None = None

    def has_history(self) -> bool:
        return self._file.exists()

    @property
    def launches(self) -> Launches:
        """This creates the history if it is missing."""
        if self._launches is None:
            home.create()
            self._launches = Launches(History.at(self._file))
        return self._launches

    @property
    def history(self) -> History:
        return self.launches.history

    def projects_folder(self, work_folder: Path) -> Path:
        return work_folder / "hosted" / "projects" / self.name

    def records(self, tokens: Iterable[str]) -> dict[str, LaunchRecord]:
        """Those of the launches that are here, by token."""
        with self.history.read() as connection:
            ids = [id_ for token in tokens for id_ in queries.launch_ids(connection, token)]
            records = queries.launch_records(connection, ids)
        reach_platforms(records)
        return {record.token: record for record in records}

    def job(self, number: int) -> tuple[Launch, JobRecord]:
        """Raises CalibanError if it is not here."""
        job = None
        if self.has_history():
            with self.history.read() as connection:
                job = queries.job_record(connection, number)
        if job is None:
            raise CalibanError("The job is not there any more.")
        reach_platforms([job])
        return self.launches.of(job), job

    def close(self) -> None:
        if self._launches:
            self._launches.history.close()


def reach_platforms(records: Iterable[LaunchRecord | JobRecord]) -> None:
    """Asking a cluster may take a login's variables. Local jobs are spared the time of a login."""
    if any(record.platform != Platform.LOCAL for record in records):
        login.adopt()
