"""Deletes finished jobs, with their files and whatever they left on their platform."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from caliban._os import files
from caliban.errors import CalibanError
from caliban.launch import leftovers
from caliban.store import deletion, lineage, queries
from caliban.store import leftovers as leftover_records
from caliban.store.leftovers import Leftover
from caliban.store.records import JobRecord, Selection
from caliban.sync.launches import Launch, Launches
from caliban.sync.parent_outputs import PRUNED


def delete_jobs(
    launches: Launches, finished: Selection, notify: Callable[[str], None] = lambda _: None
) -> None:
    """Files are deleted before rows, so a deletion that is cut short can be run again."""
    jobs_by_launch: dict[Launch, list[JobRecord]] = defaultdict(list)
    with launches.history.read() as connection:
        for job in queries.job_records(connection, finished):
            jobs_by_launch[launches.of(job)].append(job)
    for launch, jobs in jobs_by_launch.items():
        _remove_from_platform(launch, jobs)
        in_use = outputs_of_others(launches, jobs)
        _claim_outputs(launches, jobs)
        if launch.is_from_this_home or not launch.has_files_here:
            _remove_job_folders(launch, jobs, in_use)
        left = leftovers.of_jobs(launch, jobs, in_use)
        _remove_from_store(launch, [each for each in left if each.store], notify)
        if launch.is_colleagues:
            notify(f"The next caliban gc by {launch.user} removes their files on {launch.host}.")
        with launches.history.write() as connection:
            leftover_records.add(connection, left)
            deletion.delete_jobs(connection, [job.id for job in jobs])
            is_gone = not queries.has_jobs(connection, launch.token)
        if is_gone and launch.is_from_this_home:
            remove_launch_files(launch.folder)


def _remove_from_platform(launch: Launch, jobs: Sequence[JobRecord]) -> None:
    if launch.hosted:
        # A host has a row for each job, whether or not it was submitted. Only the owner logs in.
        known = [] if launch.is_colleagues else jobs
    else:
        known = [job for job in jobs if job.claimed and job.launch_id]
    if known and (launch.is_from_this_home or not launch.has_files_here):
        launch.backend.clean_up([launch.ref(job) for job in known])


def _claim_outputs(launches: Launches, jobs: Sequence[JobRecord]) -> None:
    """Mark them as pruned, so that no launch which is just starting can take one as a parent."""
    with launches.history.write() as connection:
        needed = lineage.needed_parents(connection).keys() & {job.id for job in jobs}
        if needed:
            raise CalibanError(f"A new job needs the outputs of job {min(needed)}. Try again.")
        for job in jobs:
            if job.started:
                lineage.set_details(connection, job, {PRUNED: ["*"]})


def _remove_from_store(
    launch: Launch, found: Sequence[Leftover], notify: Callable[[str], None]
) -> None:
    try:
        if found:
            leftovers.remove_from_store(launch.bucket, found)
    except CalibanError as error:
        notify(f"{error} A later caliban gc removes the jobs' files from it.")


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
            leftovers.remove_job_folder(own.folder, keeps_outputs=True)
        for outputs in (own.outputs, launch.output_dir(job)):
            if outputs not in in_use:
                files.remove_tree(outputs.parent)
        if launch.output_dir(job).parents[1] != launch.folder:
            files.remove_if_empty(launch.output_dir(job).parents[1])


def remove_launch_files(folder: Path) -> None:
    """Remove the folder of a launch that has no jobs left, but for outputs that are still used."""
    for path in folder.glob("*"):
        if path.name.isdigit():
            continue
        if path.is_dir():
            files.remove_tree(path)
        else:
            path.unlink(missing_ok=True)
    files.remove_if_empty(folder)
