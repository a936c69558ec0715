"""The user's name, the host's name, and Caliban's home folder, which holds the history."""

import getpass
import os
from datetime import datetime
from pathlib import Path

from caliban.errors import CalibanError, UsageError

HOME_ENV = "CALIBAN_HOME"
HOST_ENV = "CALIBAN_HOST"
USER_ENV = "CALIBAN_USER"
DB_URL_ENV = "CALIBAN_DB_URL"


def path() -> Path:
    """The home folder, which may not exist yet."""
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(HOME_ENV) or "~/.caliban")))


def create() -> Path:
    """Create the home folder if it is missing, make it private to its owner, and return it."""
    folder = path()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Google's Caliban made this folder readable by everyone.
        if status.st_mode & 0o077 and status.st_uid == os.getuid():
            folder.chmod(0o700)
    except OSError as error:
        raise CalibanError(
            f"Cannot use {folder} for the history: {error.strerror}. "
            f"Set {HOME_ENV} to a folder that you can write to."
        ) from error
    return folder


def host() -> str:
    """This machine's name. It has no slash, since it is used in the names of files."""
    return (os.environ.get(HOST_ENV) or os.uname().nodename).replace("/", "_")


def user() -> str:
    """The user's name in the history."""
    name = os.environ.get(USER_ENV, "").strip()
    if not name.isprintable() or "/" in name:
        raise UsageError(f"{USER_ENV} must be a plain name, with no slash or control character.")
    return name or login_name()


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user id that has no name.
        return str(os.getuid())


def default_xgroup(owner: str | None = None, date: datetime | None = None) -> str:
    """The name of a group that the user did not name."""
    return f"{owner or user()}-xgroup-{date or datetime.now():%Y-%m-%d-%H-%M-%S}"
