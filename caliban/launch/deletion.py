"""Deletes finished jobs, with their files and whatever they left on their platform."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from caliban._os import files
from caliban.runtime import guards
from caliban.store import deletion, queries
from caliban.store.records import JobRecord, Selection
from caliban.sync import layout
from caliban.sync.launches import Launch, Launches


def delete_jobs(launches: Launches, finished: Selection) -> None:
    """Files are deleted before rows, so a deletion that is cut short can be run again."""
    jobs_by_launch: dict[Launch, list[JobRecord]] = defaultdict(list)
    with launches.history.read() as connection:
        for job in queries.job_records(connection, finished):
            jobs_by_launch[launches.of(job)].append(job)
    for launch, jobs in jobs_by_launch.items():
        submitted = [launch.ref(job) for job in jobs if job.claimed and job.launch_id]
        if launch.hosted:  # A host has a row for each job, whether or not it was submitted.
            submitted = list(map(launch.ref, jobs))
        if submitted:
            launch.backend.clean_up(submitted)
        _remove_job_folders(launch, jobs, outputs_of_others(launches, jobs))
        with launches.history.write() as connection:
            deletion.delete_jobs(connection, [job.id for job in jobs])
            is_gone = not queries.has_jobs(connection, launch.token)
        if is_gone:
            _remove_launch_files(launch)


def outputs_of_others(launches: Launches, jobs: Sequence[JobRecord]) -> dict[Path, int]:
    """The output folders that these jobs may share with other attempts, with the newest of those.

    A retry works in the output folder of the first attempt, so that must outlive the attempt.
    """
    with launches.history.read() as connection:
        sharing = queries.sharing_outputs(connection, {job.xgroup_id for job in jobs})
        others = Selection(ids=sorted(set(sharing) - {job.id for job in jobs}))
        return {
            launches.of(job).output_dir(job): job.id
            for job in queries.job_records(connection, others)
        }


def _remove_job_folders(launch: Launch, jobs: list[JobRecord], in_use: Collection[Path]) -> None:
    for job in jobs:
        own = launch.job_paths(job.number)
        if own.outputs in in_use:
            for path in own.folder.glob("*"):
                if not path.is_dir():
                    path.unlink()
        for outputs in (own.outputs, launch.output_dir(job)):
            if outputs not in in_use:
                files.remove_tree(outputs.parent)
        if launch.output_dir(job).parents[1] != launch.folder:
            files.remove_if_empty(launch.output_dir(job).parents[1])


def _remove_launch_files(launch: Launch) -> None:
    for path in (launch.supervisor_log, *launch.notification_receipts()):
        path.unlink(missing_ok=True)
    files.remove_tree(layout.git_templates(launch.token, launch.code.work_dir))
    files.remove_tree(launch.folder / guards.FOLDER)
    files.remove_if_empty(launch.folder)
