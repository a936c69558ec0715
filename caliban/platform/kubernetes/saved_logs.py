"""Recovers what a pod printed from the copy on the output volume, once the pod's own log is gone.

Each pod's first process writes that copy, as `container_init.LogCopy` describes.
"""

import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from caliban.platform import container_init
from caliban.platform.kubernetes import Json, names, outputs, status
from caliban.platform.kubernetes.client import Client
from caliban.platform.kubernetes.kinds import Kind
from caliban.platform.kubernetes.outputs import VolumeUnreadable
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.template import LOG_MOUNT_PATH
from caliban.platform.replicas import ReplicaGroup

RESTART_NOTICE = b"\n[caliban: restarted]\n"


class Progress(NamedTuple):
    """How much of one pod's output has been read from the cluster."""

    pod: str  # Its uid.
    lines: int
    last_line: int | None  # The `checksum` of the last of those.


def checksum(line: bytes) -> int:
    return zlib.crc32(line.rstrip(b"\r\n"))  # Container runtimes drop a carriage return there.


class SavedLogs:
    """The copies of one replica's logs.

    `download` fills a folder with them, or returns False if that must wait until the job has a
    running pod. What is recovered is kept in the file `staging` until it has been read.
    """

    def __init__(self, download: Callable[[Path], bool], staging: Path) -> None:
        self._download = download
        self._staging = staging

    @classmethod
    def find(
        cls,
        client: Client,
        kind: Kind,
        group: ReplicaGroup | None,
        manifest: Json,
        pods: Sequence[Pod],
        staging: Path,
    ) -> "SavedLogs | None":
        """Those of the lead of the job with this manifest, or None if its pods make no copies."""
        template = kind.lead_template(manifest["spec"])
        mounts = template["spec"]["containers"][0]["volumeMounts"]
        if all(mount["mountPath"] != LOG_MOUNT_PATH for mount in mounts):
            return None
        name = manifest["metadata"]["name"]
        replica = kind.lead_host(name, group) if group else names.SINGLE_REPLICA

        def download(folder: Path) -> bool:
            running = next((pod for pod in pods if pod.is_running), None)
            if not running:
                # A reader pod could keep the volume from the job's next pod, and keep us waiting.
                jobs = client.find(kind.resource, fieldSelector=f"metadata.name={name}")
                if not all(status.has_ended(kind, job) for job in jobs):
                    return False
            outputs.fetch_logs(client, running, template, replica, folder)
            return True

        return cls(download, staging)

    def recover(
        self, progress: Progress, done: Collection[str], later: Collection[str]
    ) -> list[str] | None:
        """Stage all that comes after `progress`, up to the first of the `later` pods.

        Pods are named by their uids, and those that are `done` are passed over. Returns the pods
        whose output is staged, or None if it must be tried again later.
        """
        self._staging.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._staging.parent) as temporary:
            folder = Path(temporary)
            try:
                if not self._download(folder):
                    return None
            except VolumeUnreadable as error:
                notice = f"\n[caliban: lines may be missing here. {error}]\n"
                self._staging.write_bytes(notice.encode(errors="replace"))
                return []
            pods = [uid for uid in _pods_before(later, folder) if uid not in done]
            with open(self._staging, "wb") as staged:
                has_output = bool(done or progress.lines)
                for uid in pods:
                    if has_output and uid != progress.pod:
                        staged.write(RESTART_NOTICE)
                    with open(folder / container_init.log_name(uid), "rb") as log:
                        staged.writelines(_unread(log, progress) if uid == progress.pod else log)
                    has_output = True
        return pods

    def read(self, offset: int, size: int) -> bytes:
        """A piece of what is staged. Once there is no more, the file is removed."""
        try:
            with open(self._staging, "rb") as staged:
                staged.seek(offset)
                data = staged.read(size)
        except FileNotFoundError:
            return b""
        if not data:
            self._staging.unlink()
        return data


def _pods_before(later: Collection[str], folder: Path) -> Iterator[str]:
    """The pods that have a log in the folder, in the order in which they started."""
    index = folder / container_init.LOG_INDEX
    uids = index.read_text(errors="replace").split() if index.exists() else []
    for uid in dict.fromkeys(uids):
        if uid in later:
            return
        log = folder / container_init.log_name(uid)
        if log.parent == folder and log.is_file() and not log.is_symlink():
            yield uid


def _unread(log: BinaryIO, progress: Progress) -> Iterator[bytes]:
    """The lines after the last one that was read.

    The cluster may have rotated some lines away before we asked, so that one can be further on than
    our count says.
    """
    if progress.lines:
        for number, line in enumerate(log, start=1):
            if number >= progress.lines and checksum(line) == progress.last_line:
                break
        else:  # The runtime changed that line in some way, so the count is all that we have.
            log.seek(0)
            for _ in range(progress.lines):
                log.readline()
    yield from log
