"""`--notify`: has a message sent at a launch's first failure, and at its end.

Each is sent by a process of its own, so that no slow or broken service can hold up a job.
"""

import os
import subprocess
from contextlib import suppress
from enum import Enum

from caliban._os import interpreter
from caliban.config.launch_options import NOTIFY
from caliban.states import JobStatus
from caliban.store import queries
from caliban.store.history import History
from caliban.store.records import Selection
from caliban.sync.launches import Launch

_SENDER = "caliban.client.notification"
_SECONDS_TO_SEND = 60
_NOT_SENT = "A message for --notify could not be sent. Check the URL."


class Occasion(str, Enum):
    FIRST_FAILURE = "failure"
    END = "end"


class Notifier:
    def __init__(self, history: History, launch: Launch, url: str) -> None:
        self._history = history
        self._launch = launch
        self._url = url
        self._senders: dict[Occasion, subprocess.Popen[bytes]] = {}

    def report_first_failure(self) -> None:
        """Call this every round. A failure that will be retried does not count."""
        if self._was_sent(Occasion.FIRST_FAILURE):
            return
        failed = Selection(launches=[self._launch.id]).having((JobStatus.FAILED, JobStatus.LOST))
        with self._history.read() as connection:
            has_failure = queries.any_job(connection, failed.newest())
            is_over = not queries.unfinished_launches(
                connection, Selection(launches=failed.launches)
            )
        if has_failure and not is_over:  # Otherwise the message at the end tells of it.
            self._send(Occasion.FIRST_FAILURE)

    def report_end(self) -> None:
        if not self._was_sent(Occasion.END):
            self._send(Occasion.END)

    def close(self) -> None:
        """Wait for the messages that are on their way, and note those that did not get through."""
        for occasion, sender in self._senders.items():
            try:
                sender.wait(_SECONDS_TO_SEND)
            except subprocess.TimeoutExpired:
                sender.kill()
            if sender.wait() != 0:
                with suppress(OSError):
                    self._launch.notification_receipt(occasion.value).write_text(_NOT_SENT)

    def _was_sent(self, occasion: Occasion) -> bool:
        return self._launch.notification_receipt(occasion.value).exists()

    def _send(self, occasion: Occasion) -> None:
        with suppress(OSError):
            self._launch.notification_receipt(occasion.value).touch()
            # The URL is a secret, so it goes where other users cannot see it.
            self._senders[occasion] = subprocess.Popen(
                interpreter.command(_SENDER, str(self._launch.id), occasion.value),
                env={**os.environ, NOTIFY.variable: self._url},
            )
