"""Deletes finished jobs, and collects the code that nothing refers to."""

from collections import defaultdict
from typing import NamedTuple

from caliban import files, home
from caliban.launch import layout
from caliban.launch.launches import Launch, Launches
from caliban.store import deletion, queries
from caliban.store.records import JobRecord, Selection


class Garbage(NamedTuple):
    snapshots: int
    size: int


def delete(launches: Launches, finished: Selection) -> None:
    """Files go before rows, so that a delete that is cut short can be run again."""
    by_launch: dict[Launch, list[JobRecord]] = defaultdict(list)
    with launches.history.read() as connection:
        for job in queries.job_records(connection, finished):
            by_launch[launches.of(job)].append(job)
    for launch, jobs in by_launch.items():
        if submitted := [launch.ref(job) for job in jobs if job.claimed]:
            launch.backend.clean_up(submitted)
        ids = [job.id for job in jobs]
        with launches.history.read() as connection:
            sharing = queries.output_folders(connection, jobs[0].launch_id)
        _remove_files(launch, jobs, in_use={sharing[i] for i in sharing.keys() - set(ids)})
        with launches.history.write() as connection:
            deletion.delete_jobs(connection, ids)


def _remove_files(launch: Launch, jobs: list[JobRecord], in_use: set[int]) -> None:
    """`in_use` are the jobs whose output folder a remaining attempt works in."""
    for job in jobs:
        if job.id in in_use:
            for path in launch.job_folder(job.id).glob("*"):
                if not path.is_dir():
                    path.unlink()
        for job_id in {job.id, job.outputs_of or job.id} - in_use:
            files.remove_tree(launch.job_folder(job_id))
    if not in_use:
        launch.supervisor_log.unlink(missing_ok=True)
        files.remove_if_empty(launch.folder)


def collect(launches: Launches, dry_run: bool) -> Garbage:
    history = launches.history
    with history.read() as connection:
        unused = deletion.unused_container_specs(connection, home.user())
        specs = [record.container_spec for record in queries.launch_records(connection, None)]
    snapshots = size = 0
    for work_dir in {None, *(spec.get("work_dir") for spec in (*specs, *unused.values()))}:
        vault = layout.vault(history.token, work_dir)
        if not vault.root.exists():
            continue
        # With the vault to ourselves, no launch is between freezing its code and recording it.
        with vault.open(alone=True), history.read() as connection:
            records = queries.launch_records(connection, None)
            manifests, contents = vault.garbage({r.container_spec["code"] for r in records})
            snapshots += len(manifests)
            for path in (*manifests, *contents):
                size += path.stat().st_size
                if not dry_run:
                    path.unlink()
    if not dry_run:
        with history.write() as connection:
            deletion.delete_container_specs(connection, list(unused))
    return Garbage(snapshots, size)
