"""Finds the jobs that `--like` and `--from` name, and plans the run that follows them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from caliban.client import job_views
from caliban.client.planning import FollowUpRequest, LaunchPlan, RunRequest
from caliban.client.selection import Resolver
from caliban.client.session import Session
from caliban.client.values import JobQuery
from caliban.config import home
from caliban.config.launch import FollowConfig, LaunchConfig, SweepConfig
from caliban.errors import UsageError
from caliban.launch import options as launch_options
from caliban.launch.follow_up import FollowUp, plan_follow_ups
from caliban.launch.plan import Plan
from caliban.results import parameters as job_parameters
from caliban.store import queries
from caliban.store.records import JobRecord, Selection
from caliban.sync.reconcile import reconcile_unless_busy


def plan(session: Session, request: RunRequest) -> list[LaunchPlan]:
    """The request's profile must be among its flags, and its experiment config must be read."""
    follows = request.follows
    assert follows
    jobs = _earlier_jobs(session, follows, SweepConfig.parse(request.flags).xgroup)

    def read_parameters(job: JobRecord) -> tuple[Mapping[str, Any], Mapping[str, str]]:
        parameters = job_parameters.of_job(job, session.launches.of(job))
        return parameters.values, parameters.spelling

    follow_up = FollowUp(
        jobs=jobs,
        from_outputs=follows.from_outputs,
        folder=request.project,
        module=request.module,
        script_args=request.script_args,
        flags=request.flags,
        sweep_source=request.sweep,
        same_code=follows.same_code,
        inherit=follows.inherit,
        files=follows.files,
        picks=follows.picks,
    )
    plans = plan_follow_ups(session.launches, follow_up, read_parameters, session.notify)
    follow = FollowConfig.parse(launch_options.gather(request.project, request.flags))
    colleagues = sorted({job.user for job in jobs} - {home.user()})
    return [
        replace(
            LaunchPlan.from_plan(each, follow),
            colleague=" and ".join(colleagues) or None,
            colleagues_flags=_flags_not_typed(each, request) if colleagues else (),
        )
        for each in plans
    ]


def _earlier_jobs(
    session: Session, follows: FollowUpRequest, xgroup: str | None
) -> list[JobRecord]:
    """`-g` names the new jobs' group. If that exists already, a bare `best` looks there too."""
    owner = follows.user or home.user()
    with session.history.read() as connection:
        exists = bool(xgroup and queries.xgroup_ids(connection, owner, xgroup))
    query = JobQuery.from_words(
        follows.jobs, xgroups=[xgroup] if xgroup and exists else (), where=follows.where, user=owner
    )
    ids = Resolver(session, query, to_change=False, ask=True).filtered_in_order()
    if not ids:
        raise UsageError("None of those jobs meets --where, so there is nothing to go on from.")
    reconcile_unless_busy(session.launches, Selection(ids=ids))
    return [job_views.require_record(session.history, job_id) for job_id in ids]


def _flags_not_typed(plan: Plan, request: RunRequest) -> list[str]:
    """The options that differ from their defaults, and that the user did not give."""
    values = plan.config.to_mapping()
    words = []
    for option in (*LaunchConfig.declared_options(), *plan.backend.options):
        value = values.get(option.name)
        was_typed = option.name in request.flags and not option.accumulates
        if value and value != option.fallback and not was_typed:
            items = value if option.repeatable else [value]
            words += [_as_flag(option.name, item) for item in items]
    return words


def _as_flag(name: str, value: object) -> str:
    if value is True:
        return f"--{name}"
    if isinstance(value, list):  # The parts of a mount, for example.
        return f"--{name}=" + ":".join(str(part) for part in value if part is not None)
    return f"--{name}={value}"
