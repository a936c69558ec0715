"""Starts a launch's supervisor, and its uploader if it has an artifact store."""

from caliban.store.history import History
from caliban.sync import background, uploads
from caliban.sync.launches import Launch

_ENTRY_POINT = "caliban.launch.supervisor"


def spawn(history: History, launch: Launch, lease_descriptor: int) -> None:
    """The supervisor inherits the locked lease. The caller then closes its own descriptor."""
    log = launch.supervisor_log
    background.spawn(history, _ENTRY_POINT, [str(launch.id)], log, [lease_descriptor])
    if launch.config.artifacts.store:
        uploads.start(history, [launch])
