"""Jobs' folders in Cloud Storage."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import urlencode

from caliban.image import entry
from caliban.platform import output_storage
from caliban.platform.api import JobRef
from caliban.platform.google.account import Account
from caliban.platform.google.errors import GoogleError
from caliban.platform.output_storage import StoredFile
from caliban.platform.remote_storage import Listing, RemoteStorage
from caliban.runtime import times


class BucketStorage(RemoteStorage):
    """The folders under one `--output_uri`."""

    def __init__(self, account: Account, uri: str) -> None:
        self.location = uri.rstrip("/")
        self._account = account
        self._bucket, _, self._prefix = f"{self.location.removeprefix('gs://')}/".partition("/")

    def fetch(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        """Copy the outputs whose names match the patterns. The job may still be running."""
        folder.mkdir(parents=True, exist_ok=True)
        for file in self.list(job):
            if file.link is None and output_storage.matches_any(file.path, patterns):
                self._download_file(job, file, folder)

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        wanted = set(paths)
        files = [file for file in self._files(job) if file.path in wanted]
        for file in files:
            if file.link is None:
                self._download_file(job, file, folder)
        for file in files:  # Links are made last, and only those that stay among the outputs.
            if file.points_at:
                link = folder / file.path
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(os.path.relpath(folder / file.points_at, link.parent))

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        for path in paths:
            try:
                request = self._objects.delete(bucket=self._bucket, object=self._name(job, path))
                self._account.call_with_retries(request)
            except GoogleError as error:
                if error.status != 404:
                    raise

    def _list_all(self, job: JobRef) -> Listing:
        files = list(self._files(job))
        code_list = next((file for file in files if file.path == entry.CODE_LIST), None)
        if code_list is None:
            return Listing(files, code=None)
        content = io.BytesIO()
        self._read(job, entry.CODE_LIST, content)
        # A file's time here is when it was copied, which may be the very time of the list.
        copied_at = code_list.modified + 0.001
        return Listing(
            files, entry.CopiedCode.from_list(os.fsdecode(content.getvalue()), copied_at)
        )

    def _copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        self._make_folders(job, paths)
        for path in paths:
            reply: dict[str, Any] = {}
            while not reply.get("done"):  # A large object can take several calls.
                request = self._objects.rewrite(
                    sourceBucket=self._bucket,
                    sourceObject=self._name(source, path),
                    destinationBucket=self._bucket,
                    destinationObject=self._name(job, path),
                    rewriteToken=reply.get("rewriteToken"),
                    body={},
                )
                reply = self._account.call_with_retries(request)

    def _upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        """A link to another of the files becomes a copy of that. Other links are left out."""
        self._make_folders(job, paths)
        for file in output_storage.list_folder(folder, paths):
            content = folder / (file.points_at or file.path)
            if content.is_file() and not content.is_symlink():
                with open(content, "rb") as stream:
                    self._write(self._name(job, file.path), stream)

    def _make_folders(self, job: JobRef, paths: Sequence[str]) -> None:
        """A mounted bucket may show only the folders that have an object of their own."""
        folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents[:-1]}
        for folder in sorted(folders):
            self._write(self._name(job, f"{folder}/"), io.BytesIO())

    def _files(self, job: JobRef) -> Iterator[StoredFile]:
        """Folders are left out, and so are names that would lead out of a download's folder."""
        prefix = self._name(job, "")
        for page in self._account.pages(self._objects.list, bucket=self._bucket, prefix=prefix):
            for item in page.get("items", ()):
                path = item["name"].removeprefix(prefix)
                if any(part in ("", ".", "..") for part in path.split("/")):
                    continue
                link = item.get("metadata", {}).get("gcsfuse_symlink_target")
                mounted_at = f"/gcs/{self._bucket}/{prefix}"
                inside = output_storage.target_within(path, link, [mounted_at]) if link else None
                modified = times.seconds(item.get("updated")) or 0
                yield StoredFile(path, int(item["size"]), modified, link, inside)

    def _download_file(self, job: JobRef, file: StoredFile, folder: Path) -> None:
        path = folder / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as stream:
            self._read(job, file.path, stream)
        os.utime(path, (file.modified, file.modified))

    def _read(self, job: JobRef, path: str, stream: BinaryIO) -> None:
        request = self._objects.get_media(bucket=self._bucket, object=self._name(job, path))
        self._account.download(request, stream)

    def _write(self, name: str, stream: BinaryIO) -> None:
        # The client library would read the whole file into memory, and ignore a set endpoint.
        collection = self._objects.list(bucket=self._bucket).uri.partition("?")[0]
        url = collection.replace("/storage/v1/b/", "/upload/storage/v1/b/")
        self._account.upload(f"{url}?{urlencode({'uploadType': 'media', 'name': name})}", stream)

    def _name(self, job: JobRef, path: str) -> str:
        return f"{self._prefix}{job.output_key}/{path}"

    @property
    def _objects(self) -> Any:
        return self._account.api("storage", "v1").objects()
