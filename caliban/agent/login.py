"""The environment variables that the user has on this host.

ssh runs a command with fewer than a login gives, and clusters often put `sbatch`, `module` and
Python on the PATH only at login.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from caliban.errors import UsageError

_MARKER = "caliban-environment "
# This means the same to sh, csh and fish.
_PRINT_ENVIRONMENT = (
    'exec "$CALIBAN_AGENT_PYTHON" -ISc '
    f"'import json, os; print(); print(\"{_MARKER}\" + json.dumps(dict(os.environ)))'"
)
_LOGIN_SECONDS = 15
_SETUP_SECONDS = 600
# These describe the ssh session, which jobs outlive.
_OF_THE_SESSION = ("SSH_", "CALIBAN_AGENT_PYTHON")


@cache
def environment() -> dict[str, str] | None:
    """What a login shell has. None if its scripts never get as far as running a command."""
    shell = os.environ.get("SHELL", "/bin/sh")
    try:
        # A dash before its name is what tells any shell that it is a login shell.
        name = f"-{os.path.basename(shell)}"
        output = _run([name, "-c", _PRINT_ENVIRONMENT], shell, os.environ, _LOGIN_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _parse(output)


def adopt() -> None:
    """Give the login's variables to this process, and so to the supervisors that it starts.

    Python's own are left out, since they are meant for the jobs' Python.
    """
    for name, value in (environment() or {}).items():
        if not name.startswith(("PYTHON", "CALIBAN_")):
            os.environ[name] = value


def after_setup(lines: Sequence[str], environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The variables that the lines of `--setup` leave behind. Raises UsageError if one fails."""
    script = "\n".join(["set -e", *lines, _PRINT_ENVIRONMENT])
    try:
        result = _run(["bash", "-l", "-c", script], "bash", environ, _SETUP_SECONDS, folder)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"--setup could not be run with bash: {error}") from None
    variables = _parse(result.stdout)
    if variables is None:
        last_lines = "".join(f"\n  | {line}" for line in result.stdout.splitlines()[-5:])
        raise UsageError(f"A --setup line exited with code {result.returncode}.{last_lines}")
    return variables


def without_session(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not name.startswith(_OF_THE_SESSION)}


def _run(
    command: list[str],
    program: str,
    environ: Mapping[str, str],
    timeout: float,
    folder: Path | None = None,
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        executable=program,
        cwd=folder,
        env={**environ, "CALIBAN_AGENT_PYTHON": sys.executable},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
    )


def _parse(output: str) -> dict[str, str] | None:
    for line in output.split("\n"):
        if line.startswith(_MARKER):
            return without_session(json.loads(line.removeprefix(_MARKER)))
    return None
