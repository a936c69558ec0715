"""Sends a launch's code through the cluster's own API, for a stock image with no registry.

The code is a tar.gz, cut into ConfigMaps because each holds at most 1 MiB. A pod mounts them all,
and unpacks them before its script starts.

Kubernetes removes the code itself. The launch's jobs own the first ConfigMap, the "head", and the
head owns the others. So all of them go when the last job is deleted, by whatever means. If more
jobs are submitted after that, the code is sent again. A head with no owners is never removed by
Kubernetes, and is left to `remove_if_unused`.
"""

import base64
import io
import posixpath
from collections.abc import Sequence
from contextlib import suppress

from caliban.errors import CalibanError, UsageError
from caliban.image import archive, recipe
from caliban.image.entry import WORKDIR
from caliban.image.sources import Sources, is_under
from caliban.platform.api import Context
from caliban.platform.kubernetes import Json, names
from caliban.platform.kubernetes.client import ApiError, Client, Throttled
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot
from caliban.text import phrases

MAX_SIZE = 25_000_000  # Of the compressed code, in bytes. The cluster's database holds all of it.
_PART_SIZE = 1_000_000
_HEAD_SIZE = 50_000  # The head is rewritten for each batch of jobs, so it is kept small.
_MAX_OWNERS = 1000  # More would not fit in the head.
_CONFIG_MAPS = "v1/configmaps"
# An annotation with the number of parts. The head gets it once all of them exist.
_PART_COUNT = "caliban/parts"


def check(config: KubernetesConfig, context: Context, snapshot: Snapshot, program: Program) -> None:
    """Raises UsageError if the code cannot be sent, and names what the jobs will not get."""
    pack(config, snapshot, program)
    sources = Sources.of(snapshot, config.image.secrets)
    recipe.report_left_out(sources, config.image, context.notify, config.mounts_in_workdir)


def pack(config: KubernetesConfig, snapshot: Snapshot, program: Program | None = None) -> bytes:
    """The archive to send. Raises UsageError if it is too large."""
    sources = Sources.of(snapshot, config.image.secrets)
    files = archive.with_folders(recipe.code_files(sources, config.image, program))
    # Unpacking must not write into a volume, or change the folders that were made to mount it.
    for mount in (*config.volumes, *config.secrets):
        if mount.path:
            mount_path = posixpath.join(WORKDIR, sources.subfolder, mount.path)
            mounted = posixpath.relpath(mount_path, WORKDIR)
            files = {
                path: file
                for path, file in files.items()
                if not is_under(path, mounted) and not is_under(mounted, path)
            }
    packed = io.BytesIO()
    try:
        archive.write(files, packed, MAX_SIZE)
    except archive.TooLarge:
        largest = sorted(files, key=lambda path: files[path].size(), reverse=True)[:3]
        sizes = ", ".join(f"{path} ({phrases.size(files[path].size())})" for path in largest)
        raise UsageError(
            f"The code is more than {MAX_SIZE // 10**6} MB when compressed, which is the most that "
            f"can go through the cluster's API. Its largest files are {sizes}. List what jobs do "
            "not need in .calibanignore, put data on a --volume, or give a --registry."
        ) from None
    return packed.getvalue()


class CodeTransfer:
    """One launch's code on its cluster. Only the launch's supervisor may `hold` and `release`."""

    def __init__(self, client: Client, launch: str) -> None:
        self._client = client
        self._launch = launch
        self._head_name = f"{launch}-code"
        # The jobs to give back to the head on release. None if they are not all known.
        self._owners: list[Json] | None = None
        self._is_unused = False  # This process sent the code, and has created no job with it.

    def hold(self) -> list[str] | None:
        """Keep the code from being removed, and return its ConfigMaps. None if it is not there.

        Raises Throttled while Kubernetes is removing it, as it does when the last job is stopped.
        """
        head = self._client.get(_CONFIG_MAPS, self._head_name)
        if head and "deletionTimestamp" in head["metadata"]:
            raise Throttled("It is removing an earlier copy of the code.")
        if not head or _PART_COUNT not in head["metadata"].get("annotations", {}):
            return None
        metadata = head["metadata"]
        if metadata.get("ownerReferences"):
            self._owners = metadata["ownerReferences"]
            try:
                self._patch_head({"ownerReferences": None})
            except ApiError as error:
                if error.status == 404:  # Its last owner has only just gone.
                    return None
                raise
        elif not self._is_unused:
            self._owners = None
        return self._part_names(metadata["uid"], int(metadata["annotations"][_PART_COUNT]))

    def send(self, code: bytes) -> list[str]:
        """Upload the code, replacing any that was only partly sent. It is then held."""
        self._client.delete(_CONFIG_MAPS, self._head_name)
        rest = code[_HEAD_SIZE:]
        parts = [code[:_HEAD_SIZE]]
        parts += [rest[start : start + _PART_SIZE] for start in range(0, len(rest), _PART_SIZE)]
        self._owners, self._is_unused = [], True
        head = self._client.create(_CONFIG_MAPS, self._config_map(self._head_name, 0, parts[0]))
        part_names = self._part_names(head["metadata"]["uid"], len(parts))
        for number in range(1, len(parts)):
            part = self._config_map(part_names[number], number, parts[number])
            part["metadata"]["ownerReferences"] = [names.owner_reference(head)]
            self._client.create(_CONFIG_MAPS, part)
        self._patch_head({"annotations": {_PART_COUNT: str(len(parts))}})
        return part_names

    def release(self, new_jobs: Sequence[Json] | None) -> None:
        """Let the code go when its jobs have. `new_jobs` is None if some may be unknown."""
        if new_jobs is None or new_jobs:
            self._is_unused = False
        if new_jobs is None or self._owners is None:
            return
        owners = {owner["uid"]: owner for owner in self._owners}
        owners |= {job["metadata"]["uid"]: names.owner_reference(job) for job in new_jobs}
        if 0 < len(owners) <= _MAX_OWNERS:
            with suppress(CalibanError):  # The jobs exist, and `remove_if_unused` can do the rest.
                self._patch_head({"ownerReferences": list(owners.values())})

    def remove_if_unused(self, job_resource: str) -> None:
        """Remove code that has no owners, if none of the launch's jobs is on the cluster."""
        head = self._client.get(_CONFIG_MAPS, self._head_name)
        if not head or head["metadata"].get("ownerReferences"):
            return
        if not self._client.find(job_resource, labelSelector=f"{names.LAUNCH}={self._launch}"):
            self._client.delete(_CONFIG_MAPS, self._head_name)

    def close(self) -> None:
        if self._is_unused:
            with suppress(CalibanError):
                self._client.delete(_CONFIG_MAPS, self._head_name)

    def _part_names(self, head_uid: str, count: int) -> list[str]:
        # With the uid, new parts never clash with those of an earlier head that are being removed.
        others = (f"{self._head_name}-{head_uid[:8]}-{number}" for number in range(1, count))
        return [self._head_name, *others]

    def _config_map(self, name: str, number: int, data: bytes) -> Json:
        labels = {names.MANAGED_BY: "caliban", names.LAUNCH: self._launch}
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": labels},
            "immutable": True,
            "binaryData": {f"part-{number:03}": base64.b64encode(data).decode()},
        }

    def _patch_head(self, metadata: Json) -> None:
        self._client.patch(_CONFIG_MAPS, self._head_name, {"metadata": metadata})
