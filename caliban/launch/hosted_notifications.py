"""Finds out whether hosts could send their messages for `--notify`.

The URL is a secret, so the history does not say which launches have one. An empty receipt in the
launch's folder here does. Once the launch has ended, it is filled with any problem that its host
had, and the closing summary then reads it as it would a local launch's.
"""

from collections.abc import Sequence

from caliban.errors import CalibanError
from caliban.hosts import protocol
from caliban.hosts.connection import connect, on_each
from caliban.sync.launches import Launch
from caliban.text.terminal_codes import printable

_RECEIPT = "host"


def expect(launch: Launch) -> None:
    launch.folder.mkdir(parents=True, exist_ok=True)
    launch.notification_receipt(_RECEIPT).touch()


def collect_problems(ended: Sequence[Launch], seconds: float) -> None:
    """Each host waits at most `seconds` for a message that is still on its way."""

    def ask(launch: Launch) -> protocol.NotificationProblems:
        assert launch.hosted
        return connect(launch.hosted.remote).call(
            protocol.AwaitNotifications(launch.token, seconds)
        )

    to_ask = [
        launch
        for launch in ended
        if launch.hosted
        and not launch.hosted.is_forgotten
        and launch.notification_receipt(_RECEIPT).exists()
    ]
    for launch, reply in zip(to_ask, on_each(ask, to_ask), strict=True):
        if not isinstance(reply, CalibanError) and reply.messages:
            problem = printable(" ".join(reply.messages))
            launch.notification_receipt(_RECEIPT).write_text(f"{launch.host}: {problem}")
