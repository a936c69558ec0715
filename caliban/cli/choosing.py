"""Turns job ids and `--xgroup` into a selection, refusing any that the history does not have."""

from caliban import home
from caliban.cli import phrases
from caliban.cli.parsing import Invocation
from caliban.errors import UsageError, suggest
from caliban.launch.launches import Launches
from caliban.launch.reconcile import Findings, reconcile
from caliban.store import queries
from caliban.store.history import History
from caliban.store.records import JobRecord, Selection


def open_launches() -> Launches:
    return Launches(History.open())


def names_jobs(invocation: Invocation) -> bool:
    return bool(invocation.operands or invocation["xgroup"])


def select(launches: Launches, invocation: Invocation, *, required: bool = False) -> Selection:
    """With nothing named, all of this user's jobs."""
    name = invocation["xgroup"]
    if name and invocation.operands:
        raise UsageError("Give job ids or --xgroup, not both.")
    if required and not names_jobs(invocation):
        raise UsageError(f"Say what to {invocation.command.name}: job ids, or --xgroup NAME.")
    with launches.history.read() as connection:
        if name:
            if xgroups := queries.xgroup_ids(connection, home.user(), name):
                return Selection(xgroups=xgroups)
            near = suggest(name, queries.xgroup_names(connection, home.user()))
            raise UsageError(f"You have no group {name!r}.{near or ' caliban status lists them.'}")
        if not invocation.operands:
            return Selection(user=home.user())
        selection = Selection(ids=sorted(set(map(job_id, invocation.operands))))
        for missing in set(selection.ids or ()) - set(queries.job_ids(connection, selection)):
            raise _no_such_job(missing)
        return selection


def with_newest_attempts(launches: Launches, selection: Selection) -> Selection:
    """A job that was named by its id stands for the newest attempt of its line."""
    if selection.ids is None:
        return selection
    with launches.history.read() as connection:
        return Selection(ids=sorted({queries.newest_attempt(connection, i) for i in selection.ids}))


def look_at_job(launches: Launches, typed: str) -> tuple[JobRecord, Findings]:
    findings = reconcile(launches, Selection(ids=[job_id(typed)]))
    with launches.history.read() as connection:
        job = queries.job_record(connection, job_id(typed))
    if job is None:
        raise _no_such_job(job_id(typed))
    return job, findings


def job_id(typed: str) -> int:
    if not (typed.isascii() and typed.isdigit() and len(typed) < 10):
        raise UsageError(
            f"{typed!r} is not a job id, which is a number. If it is a group, see its jobs with "
            f"caliban status {phrases.shell(['--xgroup', typed])}"
        )
    return int(typed)


def _no_such_job(number: int) -> UsageError:
    return UsageError(f"There is no job {number}. caliban status lists the jobs.")
