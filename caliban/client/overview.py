"""Chooses the groups and jobs that `status` shows, in a few queries however large the history."""

from caliban.client import job_views
from caliban.client.values import Overview
from caliban.config.ranking import RankingConfig
from caliban.states import FINAL, IN_FLIGHT, UNFINISHED, JobStatus
from caliban.store import queries, rankings
from caliban.store.history import Connection
from caliban.store.records import JobRecord, Selection
from caliban.sync.launches import Launches
from caliban.sync.reconcile import SyncReport

_RECENT_JOBS = 8
_RECENT_GROUPS = 8
_MAX_JOBS_OF_A_GROUP = 200


def overview(
    launches: Launches, selection: Selection, report: SyncReport, max_jobs: int | None
) -> Overview:
    """`max_jobs` asks for that many of the newest jobs, or all for 0. None leaves it to us."""
    if selection.ids is None:
        selection = selection.newest()
    with launches.history.read() as connection:
        ids, has_more_jobs = _jobs_to_list(connection, selection, max_jobs)
        jobs = list(queries.job_records(connection, Selection(ids=ids)))
        groups = queries.group_records(connection, _groups_to_list(connection, selection, jobs))
        peers = []
        if len({job.xgroup_id for job in jobs}) == 1:
            # With every column of the index given, a large group need not be sorted.
            whole_group = Selection(xgroups=[jobs[0].xgroup_id]).newest().having(list(JobStatus))
            peers = list(queries.job_records(connection, whole_group, _MAX_JOBS_OF_A_GROUP))
        searches = queries.searches(connection, selection)
        latest_group = [jobs[-1].xgroup_id] if jobs else []
        group_launches = list(
            map(launches.from_record, queries.launches_in(connection, latest_group))
        )
        saved = map(RankingConfig.parse, rankings.load(connection, latest_group))
        has_saved_ranking = any(ranking != RankingConfig() for ranking in saved)
    latest_launch = group_launches[-1].id if group_launches else None
    has_objective = has_saved_ranking or any(
        launch.config.metrics.objective_name for launch in group_launches
    )
    return Overview(
        groups=groups,
        jobs=[job_views.job(job, launches.of(job), report) for job in jobs],
        peers=[job_views.job(job, launches.of(job), report) for job in peers],
        has_more_jobs=has_more_jobs,
        planned_jobs=sum(search.planned for search in searches),
        halted_searches=[
            search.halted for search in searches if search.halted and search.id == latest_launch
        ],
        ranked_group=Selection(xgroups=latest_group) if has_objective else None,
    )


def _jobs_to_list(
    connection: Connection, selection: Selection, max_jobs: int | None
) -> tuple[list[int], bool]:
    """Their ids, and whether we chose to leave some out."""
    if max_jobs is not None:
        return queries.job_ids(connection, selection, max_jobs or None), False
    limit = _MAX_JOBS_OF_A_GROUP if selection.names_jobs else _RECENT_JOBS
    ids = queries.job_ids(connection, selection, limit + 1)
    if len(ids) <= limit:
        return ids, False
    # Jobs in flight matter most, then the latest to end, and queued ones least.
    ids = []
    for statuses in (IN_FLIGHT, FINAL, [JobStatus.QUEUED]):
        ids += queries.job_ids(connection, selection.having(statuses), limit - len(ids))
    return ids, True


def _groups_to_list(
    connection: Connection, selection: Selection, jobs: list[JobRecord]
) -> set[int]:
    ids = {job.xgroup_id for job in jobs} | set(selection.xgroups or ())
    if not selection.names_jobs:  # Add the recent and the active groups.
        ids.update(queries.recent_xgroup_ids(connection, selection.user, _RECENT_GROUPS))
        ids.update(queries.xgroup_ids_of(connection, selection._replace(statuses=UNFINISHED)))
    return ids
