"""Starts a background process that works on a history, such as a launch's supervisor."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from caliban._os import interpreter
from caliban.config import home
from caliban.errors import HistoryOffline
from caliban.store.history import History

_Result = TypeVar("_Result")
_RETRY_INTERVAL = 2.0


def spawn(
    history: History, module: str, arguments: Sequence[str], log: Path, locks: Iterable[int]
) -> None:
    """It has a session of its own, so that closing the terminal does not end it.

    It inherits the descriptors of these locks, so they are never free in between. The caller then
    closes its own copies.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    with open(log, "ab") as output:
        process = subprocess.Popen(
            interpreter.command(module, *arguments),
            cwd="/",
            env=environment(history),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=list(locks),
            start_new_session=True,
        )
    # A long-lived caller, such as a notebook, would otherwise collect a zombie for each launch.
    threading.Thread(target=process.wait, daemon=True).start()


def environment(history: History) -> dict[str, str]:
    """The variables with which another process finds this history, from any folder."""
    environ = {
        **os.environ,
        home.HOME_ENV: str(home.path()),
        home.HOST_ENV: home.host(),
        home.DB_URL_ENV: history.url,
    }
    if history.is_default:
        # The home says where it is. SQLAlchemy 2.0 cannot write a path that has a `?` as a URL.
        del environ[home.DB_URL_ENV]
    return environ


def when_online(action: Callable[[], _Result]) -> _Result:
    """For a background process as it starts: repeat this for as long as the database is down."""
    while True:
        try:
            return action()
        except HistoryOffline:
            time.sleep(_RETRY_INTERVAL)
