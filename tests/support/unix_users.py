"""Runs Caliban as another Unix user, with a private home. It needs root."""

import os
import pwd
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.workspace import CALIBAN, ROOT, checked

GROUP = "users"


class UnixUser:
    """`name` is an account that every Debian has. `folder` is one that everyone can enter."""

    def __init__(self, name, folder, environ):
        self.name = name
        self.home = folder / name
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        self.home.chmod(0o700)
        account = pwd.getpwnam(name)
        for path in (self.home, self.project):
            os.chown(path, account.pw_uid, account.pw_gid)
        self._switch = ["setpriv", f"--reuid={name}", f"--regid={account.pw_gid}"]
        self._switch.append(f"--groups={GROUP}")
        self._environ = {**environ, "HOME": str(self.home), "LOGNAME": name, "USER": name}
        self._environ["CALIBAN_HOME"] = str(self.home / ".caliban")
        self._set_up = ["set -e", "umask 002", *_mounts_that_open_the_way(folder / "mounts")]

    def caliban(self, *words, code=0):
        script = "\n".join([*self._set_up, 'exec "$@"'])
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *self._switch, CALIBAN]
        done = subprocess.run(
            [*command, *map(str, words)],
            cwd=self.project,
            env=self._environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return checked(words, done.returncode, done.stdout, done.stderr, code)


def _mounts_that_open_the_way(staging):
    """Python and the checkout may be in root's home. These show them, and nothing else of it."""
    needed = [Path(path).resolve() for path in (ROOT, sys.prefix, sys.base_prefix)]
    closed = {above for path in needed for above in path.parents if _is_closed(above)}
    hidden = [path for path in needed if closed.intersection(path.parents)]
    lines = []
    for number, path in enumerate(hidden):
        lines.append(["mount", "--mkdir", "--bind", path, staging / str(number)])
    for above in sorted(closed, reverse=True):
        lines.append(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", above])
    for number, path in enumerate(hidden):
        lines.append(["mount", "--mkdir", "--bind", staging / str(number), path])
    return [shlex.join(map(str, line)) for line in lines]


def _is_closed(folder):
    return not folder.stat().st_mode & 0o001
