"""Plans new attempts at past jobs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from caliban.config.launch import SubmissionConfig
from caliban.config.options import Options
from caliban.errors import JobDeletedError, UsageError
from caliban.launch import options as launch_options
from caliban.launch import parents, passing, past_launches
from caliban.launch.past_launches import Batch
from caliban.launch.plan import Notify, Plan, open_backend, scan_code
from caliban.platform.output_storage import storage_of
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.program import find_program
from caliban.snapshot.scan import ProjectScan
from caliban.states import FINAL, UNFINISHED, UNSUCCESSFUL
from caliban.store import lineage, queries
from caliban.store.records import JobRecord, Selection
from caliban.sweep.points import Point
from caliban.sync import layout, parent_outputs
from caliban.sync.launches import Launches


def choose(launches: Launches, selection: Selection, all_jobs: bool) -> dict[int, JobRecord]:
    """The jobs to run again, by the id of the attempt that each new one will supersede.

    Jobs that are named by id are always chosen. From a group, only those that did not succeed are,
    unless `all_jobs` is set.
    """
    with launches.history.read() as connection:
        if selection.ids is None:
            if all_jobs:
                wanted = selection.newest().having(FINAL)
            else:
                wanted = selection.newest().having(UNSUCCESSFUL)._replace(stopped_early=False)
            return {job.id: job for job in queries.job_records(connection, wanted)}
        chosen = {}
        for job in queries.job_records(connection, selection):
            newest = queries.newest_attempt(connection, job.id)
            if queries.any_job(connection, Selection(ids=[newest], statuses=UNFINISHED)):
                subject = f"Job {newest}"
                if newest != job.id:
                    subject += f", the newest attempt at job {job.id},"
                raise UsageError(f"{subject} has not ended. Wait for it or stop it first.")
            chosen[newest] = job
        return chosen


def plan_attempts(
    launches: Launches,
    chosen: Mapping[int, JobRecord],
    *,
    same_code: bool,
    keep_outputs: bool,
    flags: Options,
    folder: Path,
    notify: Notify,
) -> list[Plan]:
    """One plan for each way in which the jobs were launched. `flags` replace recorded options.

    `folder` is where the user is. A project that is no longer where it was is looked for there.
    """
    superseded = {job.id: newest for newest, job in chosen.items()}
    with launches.history.read() as connection:
        newest_attempts = queries.job_records(connection, Selection(ids=list(chosen)))
        previous = {job.id: job for job in newest_attempts} if keep_outputs else {}
    if keep_outputs and previous.keys() != chosen.keys():
        raise JobDeletedError(min(chosen.keys() - previous.keys()))

    def outputs_launch(job: JobRecord) -> str | None:
        """The token of the launch whose folder has the outputs that the new attempt goes on in."""
        if not keep_outputs:
            return None
        return launches.require(previous[superseded[job.id]]).outputs_token

    plans: list[Plan] = []
    for batch in past_launches.batches(
        launches,
        chosen.values(),
        same_code=same_code,
        folder=folder,
        notify=notify,
        apart_by=outputs_launch,
        needs_outputs=keep_outputs,
    ):
        plan = _plan(launches, batch, outputs_launch(batch.jobs[0]), same_code, flags, notify)
        plan = replace(plan, supersedes=[superseded[job.id] for job in batch.jobs])
        if keep_outputs:
            attempts = [previous[job_id] for job_id in plan.supersedes]
            _check_outputs_can_be_kept(launches, plan, attempts)
            plan = replace(
                plan,
                outputs_of=[job.outputs_of or job.number for job in attempts],
                joins_previous=bool(plans) and plans[-1].platform == plan.platform,
            )
        plans.append(parents.with_parents_paths(launches, plan))
    return plans


def _plan(
    launches: Launches,
    batch: Batch,
    outputs_launch: str | None,
    same_code: bool,
    flags: Options,
    notify: Notify,
) -> Plan:
    project = batch.project
    values = past_launches.option_values(batch, same_code, flags, notify)
    backend, config = open_backend(values, flags, project, notify)
    config = replace(
        config,
        passing=batch.config.passing,
        lineage=replace(batch.config.lineage, outputs_launch=outputs_launch),
    )
    code: ProjectScan | CodeSpec
    if same_code:
        program = batch.code.program
        code = past_launches.recorded_code(batch, flags)
    else:
        program = find_program(project, batch.code.module)
        code = scan_code(project, program, config)
        program = program._replace(subfolder=code.subfolder)
    keeps_outputs = outputs_launch is not None
    points = [_next_attempt(launches, job, keeps_outputs, notify) for job in batch.jobs]
    frozen = layout.snapshot(launches.history.token, batch.code) if same_code else None
    file_values = (point.inputs.file_values for point in points)
    config = passing.with_file_checked(config, backend, project, frozen, file_values)
    submission = SubmissionConfig.parse(launch_options.gather(project, flags))
    return Plan(
        xgroup=batch.xgroup,
        config=config,
        backend=backend,
        project=project,
        program=program,
        points=points,
        code=code,
        sweep_file=batch.code.sweep_file,
        submission=submission,
    )


def _next_attempt(launches: Launches, job: JobRecord, keeps_outputs: bool, notify: Notify) -> Point:
    point = past_launches.point_of(job)
    parent = point.inputs.parent
    if parent is None:
        return point
    if keeps_outputs and (job.started or job.outputs_of is not None):
        # It has its copy already, so the parent may since have been pruned or deleted.
        parent = parent._replace(id=job.parent_id or parent.id, must_succeed=False)
    else:
        parent = parents.again(launches, job, notify)
    return point._replace(inputs=point.inputs._replace(parent=parent))


def _check_outputs_can_be_kept(launches: Launches, plan: Plan, attempts: list[JobRecord]) -> None:
    with launches.history.read() as connection:
        needed = lineage.needed_parents(connection)
    for job in attempts:
        launch = launches.of(job)
        if not launch.keeps_outputs:
            raise UsageError(f"The outputs of job {job.id} were not kept. Drop --keep_outputs.")
        if parent_outputs.PRUNED in job.details:
            raise UsageError(f"The outputs of job {job.id} have been pruned. Drop --keep_outputs.")
        is_same_place = (
            plan.backend.keeps_outputs()
            and storage_of(launch.backend).location == storage_of(plan.backend).location
            and launch.config.code.work_dir == plan.config.code.work_dir
        )
        if not is_same_place:
            raise UsageError(
                f"With these flags, the new attempt could not reach the outputs of job {job.id}. "
                f"To carry a copy over, use: caliban run --from {job.id}"
            )
        if job.id in needed:
            raise UsageError(
                f"Job {needed[job.id]} has yet to copy the outputs of job {job.id}, which a new "
                "attempt would change. Wait for it to start."
            )
        launch.require_folder(job)
