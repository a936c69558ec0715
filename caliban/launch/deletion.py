"""Deletes finished jobs, with their files and whatever they left on their platform."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from caliban._os import files
from caliban.config import home
from caliban.errors import CalibanError
from caliban.launch import leftovers
from caliban.store import deletion, lineage, queries
from caliban.store import leftovers as leftover_records
from caliban.store.leftovers import Leftover
from caliban.store.records import JobRecord, Selection
from caliban.sync.launches import Launch, Launches


def delete_jobs(
    launches: Launches, finished: Selection, notify: Callable[[str], None] = lambda _: None
) -> None:
    """Rows go before files, so no job is ever seen with some of its files missing."""
    jobs_by_launch: dict[Launch, list[JobRecord]] = defaultdict(list)
    with launches.history.read() as connection:
        for job in queries.job_records(connection, finished):
            jobs_by_launch[launches.of(job)].append(job)
    for launch, jobs in jobs_by_launch.items():
        _remove_from_platform(launch, jobs)
        left = leftovers.of_jobs(launch, jobs, in_use=outputs_of_others(launches, jobs))
        with launches.history.write() as connection:
            # A launch may have been recorded since the user was asked.
            needed = lineage.needed_parents(connection).keys() & {job.id for job in jobs}
            if needed:
                raise CalibanError(f"A new job needs the outputs of job {min(needed)}. Try again.")
            leftover_records.add(connection, left)
            deletion.delete_jobs(connection, [job.id for job in jobs])
            recorded = leftover_records.of_user(connection, home.user())
        own = set(left)
        try:
            leftovers.remove_here(
                launches.history, {id_: each for id_, each in recorded.items() if each in own}
            )
        except files.StillOpen as error:
            notify(f"{error.strerror}: {error.filename}. A later caliban gc removes the folder.")
        _remove_from_store(launch, [each for each in left if each.store], notify)
        if launch.is_colleagues:
            notify(f"The next caliban gc by {launch.user} removes their files on {launch.host}.")


def _remove_from_platform(launch: Launch, jobs: Sequence[JobRecord]) -> None:
    if launch.hosted:
        # A host has a row for each job, whether or not it was submitted. Only the owner logs in.
        known = [] if launch.is_colleagues else jobs
    else:
        known = [job for job in jobs if job.claimed and job.launch_id]
    if known and (launch.is_from_this_home or not launch.has_files_here):
        launch.backend.clean_up([launch.ref(job) for job in known])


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
