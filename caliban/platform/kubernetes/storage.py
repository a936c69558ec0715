"""Jobs' folders on an output volume, which are reached through a pod that mounts it.

The pod runs the job's own image, so these scripts keep to what both GNU's tools and BusyBox have.
"""

import io
import os
import re
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from caliban.image import entry
from caliban.platform import output_storage
from caliban.platform.api import JobRef
from caliban.platform.kubernetes import Json, outputs
from caliban.platform.kubernetes.client import Client
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.template import OUTPUT_VOLUME_NAME
from caliban.platform.output_storage import StoredFile
from caliban.platform.remote_storage import Listing, RemoteStorage

# The pod sees the folders of all jobs. `JobRef.output_key` starts with this one's name.
_MOUNT = {"name": OUTPUT_VOLUME_NAME, "mountPath": "/volume/caliban", "subPath": "caliban"}
# It prints a line for each file, the list of the code, and then each link with its target. No path
# holds two slashes in a row, or a NUL.
_LIST = (
    "find . -type f -exec stat -c '%s %Y %n//' {} +; printf '\\0'; "
    f"cat {entry.CODE_LIST} 2>/dev/null || true; printf '\\0'; "
    """find . -type l -exec sh -c 'for f; do printf "%s\\0%s\\0" "$f" "$(readlink "$f")"; done' """
    "sh {} +"
)
_FILE_LINE = re.compile(r"([0-9]+) (-?[0-9]+) \./(.*?)//\n", re.DOTALL)
# The connection would time out while a large file is copied in silence.
_KEEP_ALIVE = "(while sleep 15 2>&-; do printf ' ' >&2; done) >&- <&- & trap \"kill $!\" EXIT; "


class VolumeStorage(RemoteStorage):
    def __init__(
        self,
        location: Hashable,
        client_for: Callable[[JobRef], Client],
        pod_template_of: Callable[[JobRef], Json],
    ) -> None:
        self.location = location
        self._client_for = client_for
        self._pod_template_of = pod_template_of
        self._open_pods: ExitStack | None = None
        self._pod: Pod | None = None

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """One pod serves all the calls in the block, since starting one takes seconds."""
        if self._open_pods:
            yield
            return
        try:
            with ExitStack() as self._open_pods:
                yield
        finally:
            self._open_pods = self._pod = None

    def download(self, job: JobRef, paths: Sequence[str], folder: Path) -> None:
        if not paths:
            return
        folder.mkdir(parents=True, exist_ok=True)
        script = f"cd {_folder(job)}; xargs -0 tar -c -f -"
        with tempfile.TemporaryFile(dir=folder) as archive:
            self._run(job, script, _as_arguments(paths), output=archive)
            archive.seek(0)
            outputs.unpack(archive, folder)
        output_storage.make_links_relative(folder, paths)

    def remove(self, job: JobRef, paths: Sequence[str]) -> None:
        remove_each = (
            'for f; do case $f in */) rmdir "$f" 2>/dev/null;; *) rm -f "$f" || exit 255;; esac; '
            'rmdir -p "${f%/*}" 2>/dev/null; done; true'
        )
        if paths:
            script = f"cd {_folder(job)}; xargs -0 sh -c {shlex.quote(remove_each)} sh"
            self._run(job, script, _as_arguments(paths))

    def _list_all(self, job: JobRef) -> Listing:
        printed = io.BytesIO()
        self._run(job, f"mkdir -p {_folder(job)}; cd {_folder(job)}; {_LIST}", output=printed)
        lines, code_list, *links = os.fsdecode(printed.getvalue()).split("\0")
        files = [
            StoredFile(path, int(size), int(at)) for size, at, path in _FILE_LINE.findall(lines)
        ]
        modified = {file.path: file.modified for file in files}
        for name, target in zip(links[:-1:2], links[1::2], strict=True):
            path = name.removeprefix("./")
            inside = output_storage.target_within(path, target)
            files.append(StoredFile(path, 0, modified.get(inside or "", 0), target, inside))
        if entry.CODE_LIST not in modified:
            return Listing(files, code=None)
        return Listing(files, entry.CopiedCode.from_list(code_list, modified[entry.CODE_LIST]))

    def _copy(self, source: JobRef, paths: Sequence[str], job: JobRef) -> None:
        copy_each = shlex.quote('cp -Ppf --parents $reflink "$@" "$0"')
        script = (
            f"mkdir -p {_folder(job)}; cd {_folder(source)}; export reflink=; "
            "if cp --help 2>&1 </dev/null | grep -q reflink; then reflink=--reflink=auto; fi; "
            f"xargs -0 sh -c {copy_each} {_folder(job)}"
        )
        if paths:
            self._run(job, script, _as_arguments(paths))

    def _upload(self, folder: Path, paths: Sequence[str], job: JobRef) -> None:
        job.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=job.folder) as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for path in paths:
                    member = archive.gettarinfo(folder / path, path)
                    if member.issym():
                        member.linkname = output_storage.portable_link(folder, path)
                    if not member.isfile():
                        archive.addfile(member)
                        continue
                    with open(folder / path, "rb") as content:
                        archive.addfile(member, content)
            self._run(
                job,
                f"mkdir -p {_folder(job)}; cd {_folder(job)}; tar -xo -f -; cat >/dev/null",
                file,
            )

    def _run(
        self,
        job: JobRef,
        script: str,
        stdin: BinaryIO | None = None,
        output: BinaryIO | None = None,
    ) -> None:
        """Run a script in the pod. Raises CalibanError if any command of it fails."""
        if stdin:
            # The protocol cannot close the input, so the script is told how much of it there is.
            script = f"head -c {stdin.seek(0, os.SEEK_END)} | (set -e; {script})"
            stdin.seek(0)
        client = self._client_for(job)
        with self.kept_open():
            assert self._open_pods
            if self._pod is None:
                pod = outputs.reader_pod(client, self._pod_template_of(job), [_MOUNT])
                self._pod = self._open_pods.enter_context(pod)
            command = ["/bin/sh", "-c", f"{_KEEP_ALIVE}set -e; {script}"]
            for piece in client.run_in(self._pod.name, self._pod.container, command, stdin):
                if output:
                    output.write(piece)


def _folder(job: JobRef) -> str:
    return shlex.quote(f"/volume/{job.output_key}")


def _as_arguments(paths: Sequence[str]) -> BinaryIO:
    """For `xargs -0`. No path can then be taken for an option."""
    return io.BytesIO(b"".join(os.fsencode(f"./{path}\0") for path in paths))
