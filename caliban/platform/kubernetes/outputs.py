"""Downloads a job's folder from the output volume, as a tar stream from a pod that mounts it."""

import os
import shlex
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from caliban.errors import CalibanError
from caliban.image import entry
from caliban.platform.kubernetes import Json, helper_pods
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.template import (
    LOG_MOUNT_PATH,
    OUTPUT_MOUNT_PATH,
    OUTPUT_VOLUME_NAME,
)

_READER_CONTAINER = "reader"
# Seconds. The cluster may have to add a node, and pull the image to it.
_READER_START_TIMEOUT = 600
# Seconds after which a reader pod ends by itself, in case Caliban is killed before it deletes it.
_READER_LIFETIME = 6 * 3600
_NO_READER = "No pod could be started to read the volume."


class VolumeUnreadable(CalibanError):
    """The volume cannot be read, and trying again will not help."""

    is_permanent = True


def fetch(
    client: Client, running: Pod | None, template: Json, folder: Path, patterns: Sequence[str]
) -> None:
    """Copy the job's files whose names match the patterns into a local folder.

    If the job has a `running` pod, the files are read through it, because a volume may attach to
    only one node at a time. Otherwise a reader pod is made from the job's pod `template`.
    """
    _download(client, running, template, folder, _tar_command(patterns))
    entry.clear_code(folder)


def fetch_logs(
    client: Client, running: Pod | None, template: Json, replica: str, folder: Path
) -> None:
    """Like `fetch`, for the copies that a replica's pods made of their logs."""
    source = shlex.quote(f"{LOG_MOUNT_PATH}/{replica}")
    script = f"mkdir -p {source}; cd {source} && {{ tar -c -f - . || [ $? = 1 ]; }}"
    try:
        _download(client, running, template, folder, ["/bin/sh", "-c", script])
    except ApiError as error:
        if error.is_permanent:
            raise VolumeUnreadable(str(error)) from error
        raise


def _download(
    client: Client, running: Pod | None, template: Json, folder: Path, tar_command: list[str]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    all_mounts = template["spec"]["containers"][0]["volumeMounts"]
    mounts = [
        each for each in all_mounts if each["mountPath"] in (OUTPUT_MOUNT_PATH, LOG_MOUNT_PATH)
    ]
    source = nullcontext(running) if running else reader_pod(client, template, mounts)
    with source as pod, tempfile.TemporaryFile(dir=folder) as archive:
        archive.writelines(client.run_in(pod.name, pod.container, tar_command))
        archive.seek(0)
        unpack(archive, folder)


def _tar_command(patterns: Sequence[str]) -> list[str]:
    if "*" in patterns:
        list_files = "echo ."
    else:
        tests = " -o ".join(map(_find_test, (entry.CODE_LIST, *patterns)))
        list_files = f"find . -type f \\( {tests} \\)"
    # GNU tar exits with 1 when a file changes while it is read, which is normal for a running job.
    script = f"cd {OUTPUT_MOUNT_PATH} && {{ {list_files} | tar -c -f - -T - || [ $? = 1 ]; }}"
    return ["/bin/sh", "-c", script]


def _find_test(pattern: str) -> str:
    option = "-path" if "/" in pattern else "-name"
    return f"{option} {shlex.quote(pattern)}"


@contextmanager
def reader_pod(client: Client, template: Json, mounts: list[Json]) -> Iterator[Pod]:
    """An idle pod that has the job's image and identity, and these mounts of the output volume."""
    name = f"caliban-fetch-{os.urandom(4).hex()}"
    manifest = _reader_manifest(template, name, mounts)
    try:
        client.create("v1/pods", manifest)
        yield _wait_until_running(client, name)
    finally:
        client.delete("v1/pods", name)


def _reader_manifest(template: Json, name: str, mounts: list[Json]) -> Json:
    container = {
        "name": _READER_CONTAINER,
        "command": ["sleep", str(_READER_LIFETIME)],
        "volumeMounts": mounts,
    }
    pod = helper_pods.template(template, name, container)
    volumes = template["spec"]["volumes"]
    pod["spec"]["volumes"] = [volume for volume in volumes if volume["name"] == OUTPUT_VOLUME_NAME]
    pod["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **pod}


def _wait_until_running(client: Client, name: str) -> Pod:
    deadline = time.monotonic() + _READER_START_TIMEOUT
    cause = None
    while time.monotonic() < deadline:
        pod_object = client.get("v1/pods", name)
        if not pod_object:
            break
        pod = Pod(pod_object, _READER_CONTAINER)
        if pod.phase == "Running":
            return pod
        cause = pod.failure_cause() or pod.waiting_cause(events=())
        if cause and (cause.is_fatal or cause.is_missing_object):
            raise VolumeUnreadable(f"{_NO_READER} {cause.message}")
        if pod.has_finished:
            break
        time.sleep(0.2)
    explanation = cause.message if cause else ""
    raise CalibanError(f"{_NO_READER} {explanation}")


def unpack(stream: BinaryIO, folder: Path) -> None:
    """Extract one archive or several in a row, and write nothing outside the folder.

    Links are made last, so that nothing is written through one. The filters of `tarfile` are not
    used, because they refuse links that point out of the folder, and jobs have those.
    """
    links = {}
    with tarfile.open(fileobj=stream, ignore_zeros=True) as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if os.path.isabs(name) or name.partition("/")[0] in (".", ".."):
                continue
            if member.issym():
                links[folder / name] = member.linkname
            elif member.isfile() or member.islnk():
                _extract_file(archive, member, folder / name)
    for path, target in links.items():
        if not any(parent in links for parent in path.parents):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(target)


def _extract_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = archive.extractfile(member)
    if not content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & 0o755 | 0o600)
    os.utime(path, (member.mtime, member.mtime))
