"""The first process of a job's container on a remote platform. It does what a shim does locally.

A platform knows only a container's exit code, and a script that saves its work on SIGTERM usually
exits with 0. So this small shell script stays as the script's parent. It passes signals on, keeps
to the time limit, and exits with a code of its own if the script did not run to its end.

The script never holds `$$` or `$(`, which Google's services may expand.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from caliban.platform.warn_signal import TimeoutWarning
from caliban.states import Reason


class Ending(IntEnum):
    """The exit codes of a container whose script was cut short.

    They are stored in jobs' specs, so they must not change. If a script itself exits with one of
    them, its container exits with 1.
    """

    INTERRUPTED = 213  # The platform sent SIGTERM.
    TIMED_OUT = 214
    WARNED = 215


# The reason and the message for a job that ended so.
EXPLANATIONS = {
    Ending.INTERRUPTED: (Reason.EVICTED, "Interrupted by the platform, with SIGTERM."),
    Ending.TIMED_OUT: (Reason.TIMEOUT, "Ran past its --timeout."),
    Ending.WARNED: (Reason.TIMEOUT, "Ended when warned of its time limit."),
}


def ending_of(exit_code: int | None) -> Ending | None:
    """What a container's exit code means. None if it is the script's own."""
    return next((ending for ending in Ending if ending == exit_code), None)


LOG_INDEX = "index"


class LogCopy(NamedTuple):
    """Where to keep a copy of the output. Both fields are shell text, so they may name variables.

    The folder gets a file for each container. Its `LOG_INDEX` lists their ids as they start.
    """

    folder: str
    container_id: str


def log_name(container_id: str) -> str:
    return f"{container_id}.log"


# A shell starts a background command with SIGINT and SIGQUIT ignored. GNU's env can undo that.
# With a session of its own, a script that signals its whole process group does not reach us.
_START = """\
if env --default-signal=INT true 2>/dev/null; then set -- env --default-signal=INT,QUIT "$@"; fi
if command -v setsid >/dev/null; then set -- setsid "$@"; fi
"$@" >&3 2>&4 3>&- 4>&- &
script=$!
exec 3>&- 4>&-"""
# `wait` returns early whenever a trap runs.
_WAIT = """\
trapped=1; while [ "$trapped" ]; do trapped=; wait $script 2>/dev/null; code=$?; done
trap '' TERM ALRM USR1"""
# A process that the script left behind could hold the pipe open for ever. After an interruption,
# the platform's SIGKILL may be close.
_WAIT_FOR_LOG = """\
patience=5; [ -z "$ending" ] || patience=1
if [ "$tee" ]; then (sleep $patience; kill $tee) & wait $tee 2>/dev/null; fi"""
_EXIT = f"""\
case $code in {"|".join(str(ending.value) for ending in Ending)})
  [ "$ending" ] || echo "[caliban: the script exited with code $code, which is passed on as 1]"
  code=1
esac
exit ${{ending:-$code}}"""


def command(
    *,
    grace: float | None = None,
    timeout: float | None = None,
    warning: TimeoutWarning | None = None,
    log_copy: LogCopy | None = None,
) -> list[str]:
    """A command that runs the command which follows it.

    `grace` is the seconds from SIGTERM to SIGKILL. Without it, killing is left to the platform.
    """
    end = "kill -s TERM $script 2>/dev/null"
    if grace is not None:
        end += f"; (sleep {math.ceil(grace)}; kill -s KILL $script 2>/dev/null) &"
    lines = [
        "script= ending= tee=",
        f"end() {{\n  trapped=1; {end}\n}}",
        f"trap 'ending=${{ending:-{Ending.INTERRUPTED.value}}}; end' TERM",
        "exec 3>&1 4>&2",
    ]
    if log_copy:
        lines += _copying(log_copy)
    lines += [_START, '[ -z "$ending" ] || end']
    if timeout:
        lines += _timer(timeout, "ALRM", f"ending={Ending.TIMED_OUT.value}; end")
    if warning and warning.after is not None:
        warn = (
            f"ending=${{ending:-{Ending.WARNED.value}}} trapped=1; kill -s {warning.signal} $script"
        )
        lines += _timer(warning.after, "USR1", warn)
    lines.append(_WAIT)
    if log_copy:
        lines.append(_WAIT_FOR_LOG)
    return ["/bin/sh", "-c", "\n".join([*lines, _EXIT]), "init"]


def _copying(log_copy: LogCopy) -> list[str]:
    """Send both of the script's streams through `tee`. If that cannot be done, it runs anyway."""
    return [
        f'logs="{log_copy.folder}" pipe=/dev/shm/caliban-log; rm -f $pipe',
        f'if mkdir -p "$logs" && echo "{log_copy.container_id}" >>"$logs/{LOG_INDEX}" &&',
        "  mkfifo $pipe; then",
        f'  tee -a "$logs/{log_name(log_copy.container_id)}" <$pipe 3>&- 4>&- &',
        "  tee=$!; exec 3>$pipe 4>&3",
        "fi",
    ]


def _timer(seconds: float, signal: str, action: str) -> list[str]:
    return [f"trap '{action}' {signal}", f"(sleep {math.ceil(seconds)}; kill -s {signal} ${{$}}) &"]
