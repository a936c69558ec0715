"""The outputs of jobs on a host, for `fetch --files`, `prune` and `--from`."""

from collections.abc import Sequence
from pathlib import Path

from caliban.errors import CalibanError
from caliban.hosts import outputs, protocol
from caliban.hosts.backend import HostBackend, job_number
from caliban.platform.api import JobRef
from caliban.platform.output_storage import OutputStorage, StoredFile, target_within


class HostStorage(OutputStorage):
    """Only the host's own supervisor gives a job files, so from here they are read or removed."""

    def __init__(self, backend: HostBackend) -> None:
        self._backend = backend
        self.location = backend.storage_location

    def list(self, job: JobRef) -> Sequence[StoredFile]:
        """It also lists what a running job has written so far."""
        with self._backend.connection() as connection:
            listed = outputs.listing(connection, job_number(job))
        return [_as_stored(file) for file in listed]

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        with self._backend.connection() as connection:
            outputs.download(connection, job_number(job), job.folder, folder, only=set(paths))

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        with self._backend.connection() as connection:
            connection.call(protocol.RemoveOutputs(job_number(job), [*paths]))

    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        raise self._refusal(job)

    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        raise self._refusal(job)

    def remove_code(self, job: JobRef) -> None:
        raise self._refusal(job)

    def _refusal(self, job: JobRef) -> CalibanError:
        return CalibanError(f"Only its own host can give job {job.id} its files.")


def _as_stored(file: protocol.OutputFile) -> StoredFile:
    link = file.link_target
    points_at = target_within(file.path, link) if link else None
    return StoredFile(file.path, file.size, file.modified / 1e9, link, points_at)
