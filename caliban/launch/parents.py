"""Finds and checks, as a launch is planned, the jobs whose outputs its own jobs start with."""

from collections.abc import Mapping
from dataclasses import replace

from caliban.config.launch import LineageConfig
from caliban.errors import UsageError
from caliban.launch.plan import Notify, Plan
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.records import JobRecord, Selection
from caliban.sweep.inputs import Parent
from caliban.sweep.points import Sweep
from caliban.sync import outputs, parent_outputs
from caliban.sync.launches import Launch, Launches


def holder_of_outputs(launches: Launches, job: JobRecord, notify: Notify) -> JobRecord:
    """The job; or the last of the later attempts that have gone on working in its outputs."""
    outputs, holder = launches.of(job).output_dir(job), job
    with launches.history.read() as connection:
        while later := queries.next_attempt(connection, holder.id):
            if launches.of(later).output_dir(later) != outputs:
                break
            holder = later
    if holder is not job:
        notify(f"Job {holder.id} went on in the outputs of job {job.id}, so it is the parent.")
    return holder


def must_wait_for(parent: JobRecord, notify: Notify) -> bool:
    """A parent that has already ended is used however it ended, with a notice."""
    if not parent.status.is_terminal():
        notify(f"Job {parent.id} has not ended. Its children will start if it succeeds.")
        return True
    if parent.status is not JobStatus.SUCCEEDED:
        notify(f"Job {parent.id} is {parent.status}. Its outputs are used as it left them.")
    return False


def known_picks(
    launches: Launches, parent: JobRecord, lineage: LineageConfig, subfolder: str
) -> Mapping[str, str | None]:
    """The path for each key of `--pick`, where it can be known without asking a platform.

    Raises UsageError if the parent can be seen to lack what is wanted of it.
    """
    launch = launches.of(parent)
    parent_outputs.require_outputs(launch, parent, lineage)
    if parent.status.is_terminal() and _is_on_disk(launch, parent):
        return parent_outputs.choose(launch, parent, lineage, subfolder).picks
    return dict.fromkeys(lineage.picks or ())


def _is_on_disk(launch: Launch, job: JobRecord) -> bool:
    return launch.has_files_here and not launch.is_only_in_store(job)


def again(launches: Launches, child: JobRecord, notify: Notify) -> Parent:
    """The parent for another job like this child. Raises UsageError if there is none any more.

    A child that never started gets the newest attempt at its parent.
    """
    recorded = child.inputs.parent
    assert recorded
    with launches.history.read() as connection:
        parent_id = child.parent_id or 0
        if not child.started:
            parent_id = queries.newest_attempt(connection, parent_id)
        parent = queries.job_record(connection, parent_id)
    if parent is None:
        raise UsageError(
            f"Job {child.id} started from job {recorded.id}, which has been deleted. "
            "Choose another parent with caliban run --from."
        )
    parent = holder_of_outputs(launches, parent, notify)
    launch = launches.of(child)
    known_picks(launches, parent, launch.config.lineage, launch.code.subfolder)
    return recorded._replace(id=parent.id, must_succeed=must_wait_for(parent, notify))


def with_parents_paths(launches: Launches, plan: Plan) -> Plan:
    """The plan, with its `parents_paths`."""
    if not plan.config.lineage.has_parents:
        return plan
    common: frozenset[str] | None = None
    for parent in of_plan(launches, plan):
        launch = launches.of(parent)
        if not parent.status.is_terminal() or not launch.has_files_here:
            return replace(plan, parents_paths=None)
        choice = parent_outputs.choose(launch, parent, plan.config.lineage, plan.program.subfolder)
        supplied = frozenset(parent_outputs.supplied_paths(launch, choice))
        common = supplied if common is None else common & supplied
    return replace(plan, parents_paths=common)


def check_remote_parents(launches: Launches, plan: Plan) -> None:
    """Raises CalibanError if a parent that has ended elsewhere lacks what is wanted of it."""
    lineage = plan.config.lineage
    if not lineage.has_parents:
        return
    for parent in of_plan(launches, plan):
        launch = launches.of(parent)
        if not parent.status.is_terminal() or _is_on_disk(launch, parent):
            continue
        is_in_store = launch.is_only_in_store(parent)
        if is_in_store and launch.config.artifacts.files:
            plan.backend.context.notify(outputs.partial_upload_notice(launch, parent))
        if is_in_store or lineage.parent_files or lineage.picks:
            parent_outputs.choose(launch, parent, lineage, plan.program.subfolder)


def of_plan(launches: Launches, plan: Plan) -> list[JobRecord]:
    """The parents whose outputs the plan's jobs will copy, as far as they still exist."""
    if plan.config.lineage.outputs_launch:  # With `--keep_outputs`, they have their copies.
        return []
    sources = plan.points.templates if isinstance(plan.points, Sweep) else plan.points
    ids = sorted({each.inputs.parent.id for each in sources if each.inputs.parent})
    with launches.history.read() as connection:
        return list(queries.job_records(connection, Selection(ids=ids)))
