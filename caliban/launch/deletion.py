"""Deletes finished jobs, with their files and whatever they left on their platform."""

from collections import defaultdict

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
        ids = [job.id for job in jobs]
        with launches.history.read() as connection:
            output_folders = queries.output_folders(connection, jobs[0].launch_id)
        remaining_jobs = output_folders.keys() - set(ids)
        _remove_files(launch, jobs, in_use={output_folders[job_id] for job_id in remaining_jobs})
        with launches.history.write() as connection:
            deletion.delete_jobs(connection, ids)


def _remove_files(launch: Launch, jobs: list[JobRecord], in_use: set[int]) -> None:
    """`in_use` are the numbers of the job folders that hold a remaining job's outputs.

    A retry keeps its outputs in the first attempt's folder, so those must outlive that attempt.
    """
    for job in jobs:
        if job.number in in_use:
            for path in launch.job_folder(job.number).glob("*"):
                if not path.is_dir():
                    path.unlink()
        for number in {job.number, job.outputs_of or job.number} - in_use:
            files.remove_tree(launch.job_folder(number))
    if not in_use:
        launch.supervisor_log.unlink(missing_ok=True)
        files.remove_tree(layout.git_templates(launch.token, launch.code.work_dir))
        files.remove_tree(launch.folder / guards.FOLDER)
        files.remove_if_empty(launch.folder)
