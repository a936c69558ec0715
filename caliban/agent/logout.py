"""Finds out whether this host ends a user's processes when they log out.

systemd does so if `KillUserProcesses` is set. It ends all that a session has started, unless the
user may linger and the process has been moved to a scope of its own.
"""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

from caliban.config import home

# Later ones take precedence.
_CONFIG_FOLDERS = ("usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd")
_IN_OWN_SCOPE = ("systemd-run", "--user", "--scope", "--quiet")
_HAS_LEFT_SESSION = "--has-left-session"


def ends_processes(user: str, root: Path = Path("/")) -> bool:
    if not (root / "run/systemd/system").is_dir():
        return False
    folders = [root / folder for folder in _CONFIG_FOLDERS]
    drop_ins = {
        path.name: path for folder in folders for path in folder.glob("logind.conf.d/*.conf")
    }
    config = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    try:
        config.read([folder / "logind.conf" for folder in folders])
        config.read([drop_ins[name] for name in sorted(drop_ins)])
        only = config.get("Login", "KillOnlyUsers", fallback="").split()
        if user in config.get("Login", "KillExcludeUsers", fallback="root").split():
            return False
        return user in only if only else config.getboolean("Login", "KillUserProcesses")
    except (configparser.Error, ValueError):  # It is not set, and distributions default to no.
        return False


def leave_session_if_allowed() -> None:
    """Start this process again in a scope of its own, if that is both needed and possible."""
    user = home.login_name()
    may_linger = Path("/var/lib/systemd/linger", user).exists()
    if _HAS_LEFT_SESSION in sys.argv or not (may_linger and ends_processes(user)):
        return
    if not shutil.which(_IN_OWN_SCOPE[0]):
        return
    trial = subprocess.run([*_IN_OWN_SCOPE, "true"], stdin=subprocess.DEVNULL, capture_output=True)
    if trial.returncode == 0:
        os.execvp(_IN_OWN_SCOPE[0], [*_IN_OWN_SCOPE, *sys.orig_argv, _HAS_LEFT_SESSION])


def warning() -> str | None:
    """What to tell the user, if the processes that this one starts would be ended."""
    user = home.login_name()
    if _HAS_LEFT_SESSION in sys.argv or not ends_processes(user):
        return None
    return (
        "It ends your processes when you log out (systemd's KillUserProcesses), so the queue and "
        "local jobs will end soon after this machine disconnects. To allow them, run "
        f"`loginctl enable-linger` there, or have {user} added to KillExcludeUsers in logind.conf."
    )
