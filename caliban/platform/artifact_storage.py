"""Jobs' outputs in the artifact store, behind the interface of a platform's own storage."""

import fnmatch
import posixpath
from collections.abc import Sequence
from pathlib import Path

from caliban import artifacts
from caliban.artifacts import outputs
from caliban.artifacts.bucket import Bucket
from caliban.artifacts.outputs import Entry, StoredOutputs
from caliban.errors import CalibanError
from caliban.platform.api import JobRef
from caliban.platform.output_storage import OutputStorage, StoredFile


class NotUploaded(CalibanError):
    """The store answered, and has no outputs for the job."""


class ArtifactStorage(OutputStorage):
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.location = bucket.url

    def of(self, job: JobRef) -> StoredOutputs:
        return StoredOutputs(self.bucket, outputs_key(job))

    def list(self, job: JobRef) -> Sequence[StoredFile]:
        return [
            StoredFile(each.path, each.size, each.modified, each.link, each.points_at)
            for each in self._entries(job)
        ]

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        self.of(job).download(self._chosen(job, paths), folder)

    def download_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        """As `Backend.fetch_matching`."""

        def matches(path: str, pattern: str) -> bool:
            subject = f"./{path}" if "/" in pattern else posixpath.basename(path)
            return fnmatch.fnmatchcase(subject.lower(), pattern.lower())

        wanted = [e for e in self._entries(job) if any(matches(e.path, p) for p in patterns)]
        self.of(job).download(wanted, folder)

    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        self.of(job).upload(folder, outputs.describe(folder, paths))

    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        self.of(job).copy_from(self.of(source), self._chosen(source, paths))

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        self.of(job).remove(set(paths))

    def remove_code(self, job: JobRef) -> None:
        """Code is never uploaded among the outputs."""

    def _entries(self, job: JobRef) -> Sequence[Entry]:
        entries = self.of(job).entries()
        if entries is None:
            raise NotUploaded(
                f"The outputs of job {job.id} are not in {self.bucket.url}. They are uploaded when "
                "it ends, and its owner's caliban status tells of any problem with that."
            )
        return entries

    def _chosen(self, job: JobRef, paths: Sequence[str]) -> Sequence[Entry]:
        wanted = set(paths)
        return [entry for entry in self._entries(job) if entry.path in wanted]


def outputs_key(job: JobRef) -> str:
    """A retry has that of the first attempt."""
    folder = job.output_dir.parent
    return artifacts.outputs_key(folder.parent.name, folder.name)


def inherited_key(job: JobRef) -> str:
    """A retry has that of the first attempt."""
    folder = job.output_dir.parent
    return artifacts.inherited_key(folder.parent.name, folder.name)


def log_key(job: JobRef, replica: str | None = None) -> str:
    return artifacts.log_key(job.folder.parent.name, job.folder.name, replica)


def receipt_key(job: JobRef) -> str:
    return artifacts.receipt_key(job.folder.parent.name, job.folder.name)
