"""Starts a launch's supervisor, and its uploader if it has an artifact store."""

from caliban.store.history import History
from caliban.supervisor.standby import ENTRY_POINT, Standby
from caliban.sync import background, uploads
from caliban.sync.launches import Launch


def spawn(
    history: History, launch: Launch, lease_descriptor: int, standby: Standby | None = None
) -> None:
    """The supervisor inherits the locked lease. The caller then closes its own descriptor."""
    log, environ = launch.supervisor_log, background.environment(history)
    if not standby or not standby.hand_over(launch.id, environ, log, lease_descriptor):
        background.spawn(history, ENTRY_POINT, [str(launch.id)], log, [lease_descriptor])
    if launch.config.artifacts.store:
        uploads.start(history, [launch])
