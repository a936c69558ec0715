"""Removes the folders of deleted jobs: here, in the artifact store, or on their owner's machine.

`delete` records each folder in the transaction that deletes the jobs, and then removes those that
it can. It may be killed, it cannot reach a colleague's home or their `--host`, and the store may be
down or still being uploaded to. So `gc` removes the rest.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from caliban import artifacts
from caliban._os import files, locks
from caliban.artifacts.bucket import Bucket, in_parallel
from caliban.config import home
from caliban.runtime.paths import JobPaths
from caliban.store import leftovers as leftover_records
from caliban.store import queries
from caliban.store.history import History
from caliban.store.leftovers import Leftover
from caliban.store.records import JobRecord
from caliban.sync import layout
from caliban.sync.launches import Launch

# Any member can write these records, so they must not be able to name any other folder. Jobs
# that have no launch are under the history's own token, which has no date.
_LAUNCH_TOKEN = re.compile(r"([0-9]{8}-)?[0-9a-f]{8}")


def of_jobs(launch: Launch, jobs: Sequence[JobRecord], in_use: Collection[Path]) -> list[Leftover]:
    """`in_use` are the output folders that other attempts still work in."""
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
        if launch.is_from_this_home or not launch.has_files_here:
            here = folder._replace(user=home.user(), host=home.host(), work_dir=launch.work_dir)
            found.append(here)
        if launch.record and not (launch.is_from_this_home and launch.has_code_here):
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


def remove_here(history: History, found: Mapping[int, Leftover], dry_run: bool = False) -> int:
    """Remove those that this machine has, with their records. Returns how many.

    Raises StillOpen after removing all the folders that it can, or another OSError.
    """
    on_a_disk = {
        id_: each for id_, each in found.items() if not each.store and not each.host_history
    }
    folders = {id_: _folder_here(each) for id_, each in on_a_disk.items()}
    present = {id_: folder for id_, folder in folders.items() if folder and os.path.isdir(folder)}
    if dry_run:
        return len(present)
    still_open = None
    with locks.holding(layout.deletion_lock()):
        for id_, folder in present.items():
            try:
                _remove_job_folder(folder, on_a_disk[id_].keeps_outputs)
            except files.StillOpen as error:
                still_open = error
                del on_a_disk[id_]  # Its record stays, for a later `gc`.
        with history.read() as connection:
            for launch_folder in {folder.parent for folder in folders.values() if folder}:
                if not queries.has_jobs(connection, launch_folder.name):
                    _remove_launch_files(launch_folder)
    gone = [id_ for id_, each in on_a_disk.items() if id_ in present or each.host == home.host()]
    if gone:
        with history.write() as connection:
            leftover_records.remove(connection, gone)
    if still_open:
        raise still_open
    return len(present)


def _folder_here(leftover: Leftover) -> Path | None:
    if not _LAUNCH_TOKEN.fullmatch(leftover.launch_token):
        return None
    return layout.launch_folder(leftover.launch_token, leftover.work_dir) / str(leftover.number)


def _remove_job_folder(folder: Path, keeps_outputs: bool) -> None:
    if not keeps_outputs:
        files.remove_tree(folder)
        return
    for path in folder.glob("*"):
        if not path.is_dir() and path != JobPaths(folder).outputs:
            path.unlink()


def _remove_launch_files(folder: Path) -> None:
    """Remove the folder of a launch that has no jobs left, but for outputs that are still used."""
    for path in folder.glob("*"):
        if path.name.isdigit():
            continue
        if path.is_dir():
            files.remove_tree(path)
        else:
            path.unlink(missing_ok=True)
    files.remove_if_empty(folder)
