"""The process that words and sends one message for `--notify`. A supervisor starts it.

Its arguments are the launch's id and the occasion. It exits with 1 if the message cannot be sent.
"""

import logging
import os
import sys
from typing import NamedTuple

from caliban.client import Client
from caliban.config.launch_options import NOTIFY
from caliban.errors import CalibanError
from caliban.results import description
from caliban.states import JobStatus
from caliban.store.records import Selection
from caliban.supervisor.notifier import Occasion
from caliban.text import phrases

_READING_SECONDS = 20


class Message(NamedTuple):
    title: str
    lines: list[str]
    is_good_news: bool


def main() -> None:
    import apprise

    logging.disable()  # Apprise's log can quote the URL.
    launch_id, occasion = int(sys.argv[1]), Occasion(sys.argv[2])
    with Client(notify=lambda _: None) as client:
        message = _message(client, Selection(launches=[launch_id]), occasion)
    was_sent = apprise.Apprise(os.environ[NOTIFY.variable]).notify(
        title=message.title,
        body="\n".join(message.lines),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType.SUCCESS
        if message.is_good_news
        else apprise.NotifyType.FAILURE,
    )
    sys.exit(0 if was_sent else 1)


def _message(client: Client, jobs: Selection, occasion: Occasion) -> Message:
    xgroup = client.jobs.groups(jobs, last=1)[0].name
    counts = client.jobs.counts(jobs.newest())
    failed = jobs.newest().having((JobStatus.FAILED, JobStatus.LOST))
    failure = next(client.jobs.iterate(failed), None)
    lines = []
    if failure:
        lines.append(f"Job {failure.id}: {failure.message or failure.status}")
    if occasion is Occasion.END:
        lines += _best(client, jobs)
    lines.append(f"See: caliban status {phrases.group_flag(xgroup)}")
    return Message(f"{xgroup}: {phrases.counts(counts)}", lines, is_good_news=failure is None)


def _best(client: Client, jobs: Selection) -> list[str]:
    """The winner with any doubts about it, or nothing if there is none."""
    try:
        if client.results.read_metrics(jobs, seconds=_READING_SECONDS):
            return []  # What is unread could hold a better result.
        winners = client.results.winners(jobs, count=1)
        if winners.problem:
            return []
        best = description.best_trial(client.results.table(jobs))
    except CalibanError:
        return []
    return [f"The best is {best}.", *winners.warnings]
