"""What the output storages of Kubernetes and Google's services share.

There, a job's folder holds its copy of the code as well as its outputs, and `caliban.image.entry`
leaves a list by which to tell them apart.
"""

import os
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caliban.image import entry
from caliban.platform.api import JobRef
from caliban.platform.output_storage import OutputStorage, StoredFile


class Listing(NamedTuple):
    """Everything in a job's folder."""

    files: Sequence[StoredFile]
    code: entry.CopiedCode | None  # None if the job never got as far as copying its code.

    def outputs(self) -> list[StoredFile]:
        return [
            file
            for file in sorted(self.files, key=lambda file: file.path)
            if file.path not in (entry.CODE_LIST, entry.KEEP_LIST)
            and not (self.code and self.code.includes(file.path, file.modified, file.link))
        ]


class RemoteStorage(OutputStorage):
    def list(self, job: JobRef) -> Sequence[StoredFile]:
        return self._list_all(job).outputs()

    def upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        self._upload(folder, paths, job)
        self._protect_from_code(job, paths)

    def copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        self._copy(source, paths, job)
        self._protect_from_code(job, paths)

    def remove_code(self, job: JobRef) -> None:
        listing = self._list_all(job)
        if listing.code is None:
            return
        outputs = {file.path for file in listing.outputs()}
        self._protect_from_code(job, sorted(outputs))
        kept = {*outputs, entry.CODE_LIST, entry.KEEP_LIST}
        self.remove(job, [file.path for file in listing.files if file.path not in kept])
        # The list goes last, so that this can be repeated if it is cut short.
        self.remove(job, [f"{entry.CODE_LOCK}/", entry.CODE_LIST])

    def _protect_from_code(self, job: JobRef, paths: Sequence[str]) -> None:
        """Keep the job's entry point from copying the project's files over these."""
        frozen = job.snapshot.manifest().files if job.snapshot else {}
        clashes = [path for path in paths if path in frozen]
        if not clashes:
            return
        with tempfile.TemporaryDirectory() as folder:
            lines = "".join(f"./{path}\n" for path in clashes)
            Path(folder, entry.KEEP_LIST).write_bytes(os.fsencode(lines))
            self._upload(Path(folder), [entry.KEEP_LIST], job)

    @abstractmethod
    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        """A path that ends in a slash is an empty folder."""

    @abstractmethod
    def _list_all(self, job: JobRef) -> Listing: ...

    @abstractmethod
    def _upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None: ...

    @abstractmethod
    def _copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None: ...
