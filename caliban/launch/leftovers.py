"""Removes what deleted jobs have left in the artifact store, or on their owner's machine.

`delete` cannot reach a colleague's home or their `--host`, and the store may be down or still being
uploaded to. So it records each such folder, and `gc` removes it.
"""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from caliban import artifacts
from caliban._os import files
from caliban.artifacts.bucket import Bucket, in_parallel
from caliban.config import home
from caliban.runtime.paths import JobPaths
from caliban.store.leftovers import Leftover
from caliban.store.records import JobRecord
from caliban.sync import layout
from caliban.sync.launches import Launch

# Any member can write these records, so they must not be able to name any other folder.
_LAUNCH_TOKEN = re.compile(r"[0-9]{8}-[0-9a-f]{8}")


def of_jobs(launch: Launch, jobs: Sequence[JobRecord], in_use: Collection[Path]) -> list[Leftover]:
    """`in_use` are the output folders that other attempts still work in."""
    if launch.record is None:
        return []
    folders: dict[tuple[str, int], bool] = {}  # Whether the outputs in each must stay.
    for job in jobs:
        folders[launch.token, job.number] = launch.job_paths(job.number).outputs in in_use
        if job.outputs_of and launch.output_dir(job) not in in_use:
            folders[launch.outputs_token, job.outputs_of] = False
    store, owner = launch.config.artifacts.store, launch.user
    found = []
    for (token, number), keeps_outputs in folders.items():
        folder = Leftover(owner, token, number, keeps_outputs)
        if store:
            found.append(folder._replace(user=home.user(), store=store))
        if not launch.is_from_this_home or not launch.has_code_here:
            found.append(folder._replace(host=launch.record.host, work_dir=launch.code.work_dir))
    if launch.hosted and launch.is_colleagues:
        host, history = launch.hosted.remote
        found += [
            Leftover(owner, launch.token, job.number, False, host=host, host_history=history)
            for job in jobs
        ]
    return found


def remove_from_store(bucket: Bucket, found: Sequence[Leftover], dry_run: bool = False) -> int:
    """Returns their size in bytes. Raises StoreError."""
    sizes: dict[str, int] = {}

    def list_one(leftover: Leftover) -> None:
        key = artifacts.job_key(leftover.launch_token, leftover.number)
        for name, size in bucket.sizes(key).items():
            if not (leftover.keeps_outputs and name.startswith(artifacts.SHARED_BY_ATTEMPTS)):
                sizes[f"{key}/{name}"] = size

    in_parallel(list_one, [each for each in found if _LAUNCH_TOKEN.fullmatch(each.launch_token)])
    if not dry_run:
        bucket.delete(sizes)
    return sum(sizes.values())


def folder_here(leftover: Leftover) -> Path | None:
    """Its folder, if this machine has it."""
    if not _LAUNCH_TOKEN.fullmatch(leftover.launch_token):
        return None
    folder = layout.launch_folder(leftover.launch_token, leftover.work_dir) / str(leftover.number)
    return folder if os.path.isdir(folder) else None


def remove_job_folder(folder: Path, keeps_outputs: bool) -> None:
    if not keeps_outputs:
        files.remove_tree(folder)
        return
    for path in folder.glob("*"):
        if not path.is_dir() and path != JobPaths(folder).outputs:
            path.unlink()
