"""Reads which jobs a command line names: its JOB operands, `--xgroup`, `--where` and `--user`."""

from collections.abc import Sequence

from caliban.cli.args.parser import Invocation
from caliban.client import Client
from caliban.client.values import JobQuery, NotYourJobError, Selection
from caliban.errors import UsageError


def job_query(invocation: Invocation, words: Sequence[str] | None = None) -> JobQuery:
    """`words` are those of the operands that stand for jobs. By default, all of them do."""
    return JobQuery.from_words(
        invocation.operands if words is None else words,
        xgroups=invocation.flags.get("xgroup", ()),
        where=invocation.flags.get("where", ()),
        user=invocation.flags.get("user"),
        all_users=invocation.flags.get("all_users", False),
    )


def one_job(client: Client, invocation: Invocation, word: str) -> int:
    """The id of the job that one operand stands for. `--xgroup` applies only to a selector."""
    query = job_query(invocation, [word])
    return client.jobs.select_one(JobQuery.from_words([word]) if query.ids else query)


def select_to_change(
    client: Client, invocation: Invocation, *, required: bool, words: Sequence[str] | None = None
) -> Selection:
    """The jobs for a command that changes them. Another user's jobs need `--user`.

    With nothing named, that is all of the user's jobs, unless naming some is `required`.
    """
    query = job_query(invocation, words)
    if required and not query.names_jobs:
        raise UsageError(f"Say what to {invocation.command.name}: job ids, or --xgroup NAME.")
    try:
        return client.jobs.select(query, to_change=True)
    except NotYourJobError as error:
        if any(option.name == "user" for option in invocation.command.options):
            raise UsageError(f"{error} If you mean it, add --user {error.owner}") from None
        raise UsageError(f"{error} Only they can do this.") from None
