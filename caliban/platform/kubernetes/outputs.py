"""Brings a job's folder home from the output volume, as a tar stream from a pod that mounts it."""

import os
import shlex
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from caliban.errors import CalibanError
from caliban.image import entry
from caliban.platform.kubernetes import names
from caliban.platform.kubernetes.pods import Json, Pod
from caliban.platform.kubernetes.template import OUTPUT_VOLUME, OUTPUTS

if TYPE_CHECKING:
    from caliban.platform.kubernetes.client import Client

_PATIENCE = 600  # Seconds. A cluster may have to add a node, and pull the image to it.
_LIFETIME = 6 * 3600  # Of a reader that nobody came back to delete.
_INHERITED = ("serviceAccountName", "imagePullSecrets", "securityContext", "tolerations")


def fetch(
    client: "Client", running: Pod | None, template: Json, folder: Path, patterns: Sequence[str]
) -> None:
    """Through the job's own pod while it runs, since a volume may attach to only one node."""
    folder.mkdir(parents=True, exist_ok=True)
    with _reader(client, running, template) as pod, tempfile.TemporaryFile(dir=folder) as archive:
        # GNU tar exits with 1 when a file changes as it is read.
        named = " -o ".join(f"-name {shlex.quote(name)}" for name in (entry.MARK, *patterns))
        listed = "echo ." if "*" in patterns else f"find . -type f \\( {named} \\)"
        command = [
            "/bin/sh",
            "-c",
            f"cd {OUTPUTS} && {{ {listed} | tar -c -f - -T - || [ $? = 1 ]; }}",
        ]
        archive.writelines(client.run_in(pod.name, pod.container, command))
        archive.seek(0)
        _unpack(archive, folder)
    entry.clear_code(folder)


@contextmanager
def _reader(client: "Client", running: Pod | None, template: Json) -> Iterator[Pod]:
    if running:
        yield running
        return
    spec = template["spec"]
    own = spec["containers"][0]
    container = {
        "name": "reader",
        "image": own["image"],
        "command": ["sleep", str(_LIFETIME)],
        "volumeMounts": [m for m in own["volumeMounts"] if m["mountPath"] == OUTPUTS],
        "resources": {"limits": {"cpu": "1", "memory": "256Mi"}, "requests": {"cpu": "10m"}},
        **({"securityContext": own["securityContext"]} if "securityContext" in own else {}),
    }
    name = f"caliban-fetch-{os.urandom(4).hex()}"
    labels = {**template["metadata"]["labels"], names.JOB: name, names.LAUNCH: name}
    reader = {
        **{key: spec[key] for key in _INHERITED if key in spec},
        "containers": [container],
        "volumes": [volume for volume in spec["volumes"] if volume["name"] == OUTPUT_VOLUME],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
    }
    metadata = {**template["metadata"], "name": name, "labels": labels}
    try:
        client.create(
            "v1/pods", {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": reader}
        )
        yield _once_running(client, name)
    finally:
        client.delete("v1/pods", name)


def _once_running(client: "Client", name: str) -> Pod:
    deadline, cause = time.monotonic() + _PATIENCE, None
    while time.monotonic() < deadline and (found := client.get("v1/pods", name)):
        pod = Pod(found, "reader")
        if pod.phase == "Running":
            return pod
        cause = pod.failure() or pod.waiting(())
        if pod.is_over or (cause and (cause.is_hopeless or "not found" in cause.message)):
            break
        time.sleep(0.2)
    raise CalibanError(
        f"No pod could be started to read the volume. {cause.message if cause else ''}"
    )


def _unpack(stream: BinaryIO, folder: Path) -> None:
    """Links are made last, so that nothing is written through one."""
    links = {}
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if os.path.isabs(name) or name.partition("/")[0] in (".", ".."):
                continue
            target = folder / name
            if member.issym():
                links[target] = member.linkname
            elif (member.isfile() or member.islnk()) and (content := archive.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with open(target, "wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(member.mode & 0o755 | 0o600)
                os.utime(target, (member.mtime, member.mtime))
    for target, destination in links.items():
        if not any(parent in links for parent in target.parents):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(destination)
