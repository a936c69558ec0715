"""Carries out a plan on its hosts: prepares them, records the jobs, and hands the jobs over.

A sweep over several hosts is recorded as one launch for each of them.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from caliban._os import waiting
from caliban.config import home
from caliban.config.launch import LaunchConfig
from caliban.config.launch_options import NOTIFY
from caliban.errors import CalibanError, UsageError
from caliban.hosts import balancing, handover, protocol, release
from caliban.hosts.connection import connect, on_each, own_remote
from caliban.launch import hosted_notifications, parents, start
from caliban.launch.plan import Notify, Plan
from caliban.launch.start import PreparedPlan
from caliban.platform.api import Unreachable
from caliban.platform.job_options import JobConfig
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import SnapshotStore
from caliban.store import launch_hosts, mirrored_jobs, queries, queues, recording, reserved_ids
from caliban.store.history import Connection, History
from caliban.store.launch_hosts import HostedLaunch, Remote
from caliban.store.records import LaunchRecord, Selection
from caliban.store.reserved_ids import IdBlock
from caliban.sweep.config import MAX_JOBS
from caliban.sync import layout
from caliban.sync.launches import Launch, Launches
from caliban.sync.lease import SupervisorLease
from caliban.text import phrases


@dataclass(frozen=True)
class ReadyHost:
    remote: Remote
    readiness: protocol.Readiness
    code: CodeSpec  # With the environment and the data that the host has.


@dataclass(frozen=True)
class HostedPlan(PreparedPlan):
    """`code` is that of the first host."""

    hosts: Sequence[ReadyHost]


@dataclass(frozen=True)
class Share:
    """One host's part of a sweep."""

    launch: Launch
    description: str
    error: CalibanError | None  # Why its jobs may not have reached the host.


def prepare(history: History, plan: Plan, store: SnapshotStore) -> HostedPlan:
    """As `start.prepare`. A host that does not answer is left out, if another does."""
    if len(plan.points) * (plan.config.retries + 1) > MAX_JOBS:
        raise UsageError(
            f"With --host, a sweep can make at most {MAX_JOBS:,} attempts, counting all that "
            "--retries allows. Use fewer."
        )
    _check_parents(Launches(history), plan)
    notify = plan.backend.context.notify
    remotes = [own_remote(destination, history.token) for destination in plan.config.hosts]
    takes_one_host = plan.config.search.needs_one_supervisor
    for remote in remotes[:1] if takes_one_host else remotes:
        # The agents start while the code is being frozen.
        connect(remote, release.features_to_run(plan.config, _secrets(plan))).open()
    code = replace(start.freeze(history, plan, store), env=plan.env)
    offer = handover.make_offer(
        plan.config,
        code,
        store,
        _secrets(plan),
        shared_args=plan.shared_args,
        trial_size=plan.trial_size,
        flags=sorted(plan.backend.context.flags),
    )

    def prepare_host(remote: Remote) -> ReadyHost:
        readiness = handover.prepare(remote, offer, store, notify)
        for path, now in readiness.fingerprints.items():
            before = code.fingerprints.get(path, now)
            if before != now:
                notify(f"The data in {path} was {before}, and on {remote.destination} is {now}.")
        data = readiness.fingerprints or None
        described = replace(code, environment=readiness.environment, data=data, inputs=None)
        return ReadyHost(remote, readiness, described)

    batches = [[remote] for remote in remotes] if takes_one_host else [remotes]
    ready = _first_to_answer(batches, prepare_host, notify)
    if takes_one_host and len(remotes) > 1:
        notify(
            "A search stays on one host, since its choices depend on all of its results. "
            f"This one runs on {ready[0].remote.destination}."
        )
    return HostedPlan(plan, ready[0].code, ready)


def _check_parents(launches: Launches, plan: Plan) -> None:
    """A parent's outputs are copied on its own host, so its children must run there."""
    for parent in parents.of_plan(launches, plan):
        hosted = launches.of(parent).hosted
        if hosted is None:
            problem = "was not run with --host, so its children cannot be. Give --host ''"
        elif hosted.is_imported:
            problem = "was launched from another machine. Go on from there, or here with --host ''"
        elif not parent.checked:
            problem = f"has not reached {hosted.destination} yet. Hand it over with caliban resume"
        elif plan.config.hosts != (hosted.destination,):
            there = hosted.destination
            problem = f"has its outputs on {there}. Run its children there: --host {there}"
        else:
            continue
        raise UsageError(f"Job {parent.id} {problem}.")
    parents.check_remote_parents(launches, plan)


def _first_to_answer(
    batches: Sequence[Sequence[Remote]], prepare_host: Callable[[Remote], ReadyHost], notify: Notify
) -> list[ReadyHost]:
    """The hosts that answer, of the first batch in which any does. Raises CalibanError."""
    unreachable = []
    for batch in batches:
        ready = []
        for outcome in on_each(prepare_host, batch):
            if isinstance(outcome, Unreachable):
                unreachable.append(str(outcome))
            elif isinstance(outcome, CalibanError):
                raise outcome
            else:
                ready.append(outcome)
        if ready:
            for problem in unreachable:
                notify(f"{problem} So the jobs run without that host.")
            return ready
    raise CalibanError("\n".join([*unreachable, "Nothing was recorded."]))


def start_on_hosts(
    history: History,
    prepared: HostedPlan,
    check_interrupt: Callable[[], None],
    previous: Launch | None,
) -> list[Share]:
    """As `start.start`, with a launch for each host. There are none if no job was left to run.

    Jobs that could not be handed over stay in a paused queue.
    """
    prepared = replace(prepared, plan=start.following(prepared.plan, previous))
    plan = prepared.plan
    notify = plan.backend.context.notify
    leases = [SupervisorLease(history.token, start.new_token()) for _ in prepared.hosts]
    launches: list[Launch] = []
    with ExitStack() as held:
        # While a lease is held, other commands know that its hand-over is still under way.
        for lease in leases:
            held.enter_context(_holding(lease))
            held.callback(_remove_unless_needed, lease, launches)
        with start.transaction(history, plan) as connection:
            tokens = [lease.launch_token for lease in leases]
            joins = [
                _queue_to_join(connection, plan, host.remote, previous) for host in prepared.hosts
            ]
            records = _record(history, connection, prepared, tokens, joins, check_interrupt)
            for lease in leases:
                lease.save_environment(_secrets(plan))
        launches += [Launch(history, record.platform, record) for record in records]
        if plan.submission.notify:
            for launch in launches:
                hosted_notifications.expect(launch)
        errors = hand_over(history, launches, notify)
    if len(launches) == 1 and not errors:
        launches[0].lease.remove()  # Only jobs that may yet be moved need the secrets here.
    return [
        Share(launch, _describe_share(history, launch, host.readiness), errors.get(launch))
        for launch, host in zip(launches, prepared.hosts, strict=False)
    ]


def hand_over(
    history: History, launches: Sequence[Launch], notify: Notify
) -> dict[Launch, CalibanError]:
    """Give each host the jobs that it may lack, all at the same time. Returns what went wrong."""
    attempts = {}
    for launch in launches:
        assert launch.record and launch.hosted
        store = layout.snapshot_store(history.token, None)
        secrets = saved_secrets(launch)
        attempts[launch] = handover.HandOver(history, launch.record, launch.hosted, store, secrets)
    errors = {}
    outcomes = on_each(lambda attempt: attempt.send(notify), attempts.values())
    for launch, outcome in zip(attempts, outcomes, strict=True):
        if isinstance(outcome, CalibanError):
            errors[launch] = outcome
        else:
            attempts[launch].confirm()
    return errors


def _queue_to_join(
    connection: Connection, plan: Plan, remote: Remote, previous: Launch | None
) -> int | None:
    """The id of the launch on this host whose queue the new one is to share, if any."""
    if plan.joins_previous and previous and previous.hosted and previous.hosted.remote == remote:
        return previous.id
    if not plan.submission.append:
        return None
    group = Selection(xgroups=queries.xgroup_ids(connection, home.user(), plan.xgroup))
    for record in reversed(queries.unfinished_launches(connection, group)):
        hosted = launch_hosts.get(connection, record.id)
        if hosted and hosted.remote == remote and record.platform == plan.platform:
            return hosted.launch_id
    plan.backend.context.notify(
        f"Nothing of that group is running on {remote.destination}, so the jobs get a "
        "queue of their own there."
    )
    return None


@waiting.announced("recording the jobs")
def _record(
    history: History,
    connection: Connection,
    prepared: HostedPlan,
    tokens: Sequence[str],
    joins: Sequence[int | None],
    check_interrupt: Callable[[], None],
) -> list[LaunchRecord]:
    """The jobs are recorded as any launch's are, and are then shared out."""
    hosts = prepared.hosts
    # A host knows of higher ids than this history does if that was restored from a backup.
    reserved_ids.set_aside_through(connection, max(host.readiness.last_id for host in hosts))
    launch_id = start.record_launch(
        history, connection, prepared, tokens[0], check_interrupt, joins[0]
    )
    if launch_id is None:
        return []
    (first,) = queries.launch_records(connection, [launch_id])
    own_jobs = Selection(launches=[launch_id])
    jobs = mirrored_jobs.live_jobs(connection, own_jobs)
    planned = sum(search.planned for search in queries.searches(connection, own_jobs))
    block = IdBlock(
        first=jobs[0].id, stride=len(jobs) + planned, attempts=prepared.plan.config.retries + 1
    )
    reserved_ids.set_aside_through(connection, block.last)

    if joins[0] is None:
        queues.set_parallel(connection, [launch_id], hosts[0].readiness.parallel)
    ids = [launch_id]
    for token, host, joined in zip(tokens[1:], hosts[1:], joins[1:], strict=True):
        sibling = recording.NewLaunch.like(first)._replace(
            token=token,
            parallel=host.readiness.parallel,
            container_spec=host.code.to_mapping(),
            joins=joined,
        )
        ids.append(recording.insert_launch(connection, sibling))
    records = queries.launch_records(connection, ids)
    dealt = list(zip(jobs, balancing.deal([record.parallel for record in records]), strict=False))
    for position, (record, host) in enumerate(zip(records, hosts, strict=True)):
        launch_hosts.add(connection, HostedLaunch(record.id, *host.remote, sweep=first.token))
        reserved_ids.assign(connection, record.id, block, planned)
        if position > 0:
            share = [job for job, dealt_to in dealt if dealt_to == position]
            mirrored_jobs.reassign(connection, share, record, is_a_move=False)
    return records


def _describe_share(history: History, launch: Launch, readiness: protocol.Readiness) -> str:
    own_jobs = Selection(launches=[launch.id])
    with history.read() as connection:
        count = len(queries.job_ids(connection, own_jobs))
        count += sum(search.planned for search in queries.searches(connection, own_jobs))
    parts = [phrases.plural(count, "job")]
    if launch.record and launch.record.parallel and launch.record.parallel < count:
        parts.append(f"{launch.record.parallel} at a time")
    return f"{launch.host}: {', '.join([*parts, readiness.location])}."


def _secrets(plan: Plan) -> dict[str, str]:
    secrets = _secrets_from(plan.config, plan.backend.context.environ)
    if plan.submission.notify:
        secrets[NOTIFY.variable] = plan.submission.notify
    return secrets


def saved_secrets(launch: Launch) -> dict[str, str]:
    return launch.lease.saved_environment() or _secrets_from(launch.config, os.environ)


def _secrets_from(config: LaunchConfig, environ: Mapping[str, str]) -> dict[str, str]:
    """The only variables of this machine that a host is given."""
    names = JobConfig.parse(config.other).names_from_shell
    return {name: environ[name] for name in names if name in environ}


@contextmanager
def _holding(lease: SupervisorLease) -> Iterator[None]:
    descriptor = lease.acquire()
    assert descriptor is not None, "nobody else knows a new token"
    try:
        yield
    finally:
        os.close(descriptor)


def _remove_unless_needed(lease: SupervisorLease, recorded: Sequence[Launch]) -> None:
    if not recorded:
        lease.remove()
