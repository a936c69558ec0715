"""The first process of a remote job's container, run here by this machine's own shell."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from caliban.platform import container_init
from caliban.platform.container_init import Ending
from caliban.platform.warn_signal import TimeoutWarning

SCRIPT = """
import os, signal, sys, time
assert signal.getsignal(signal.SIGINT) is not signal.SIG_IGN or sys.platform != "linux"
def save(number, _):
    os.write(1, signal.Signals(number).name.encode() + b"\\n")
    if sys.argv[1] != "stubborn":
        sys.exit(0)
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR2, save)
os.write(1, b"started\\n")
time.sleep(600)
"""


@contextmanager
def container(*command, **settings):
    """Like a container, it ends with all of its processes."""
    words = [*container_init.command(**settings), *command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True) as init:
        try:
            yield init
        finally:
            with suppress(ProcessLookupError):
                os.killpg(init.pid, signal.SIGKILL)


@pytest.mark.parametrize("behaviour", ["obedient", "stubborn"])
def test_a_script_that_was_told_to_stop_never_looks_successful(behaviour):
    with container(sys.executable, "-c", SCRIPT, behaviour, grace=1) as init:
        assert init.stdout.readline() == "started\n"
        init.terminate()
        assert init.stdout.readline() == "SIGTERM\n"
        assert init.wait() == Ending.INTERRUPTED


def test_a_script_that_ends_its_own_process_group_was_not_interrupted():
    with container("sh", "-c", "trap '' TERM; kill 0") as init:
        assert init.wait() == 0 or sys.platform != "linux"


def test_the_warning_comes_before_the_time_limit():
    warning = TimeoutWarning("USR2", after=600)
    with container(sys.executable, "-c", SCRIPT, "obedient", timeout=700, warning=warning) as init:
        assert init.stdout.readline() == "started\n"
        init.send_signal(signal.SIGUSR1)  # As its timer does.
        assert init.stdout.readline() == "SIGUSR2\n"
        assert init.wait() == Ending.WARNED


@pytest.mark.parametrize(
    ("script", "exit_code"), [("exit 0", 0), ("exit 3", 3), ("kill $$", 143), ("exit 213", 1)]
)
def test_a_scripts_own_ending_is_passed_on_and_cannot_ask_for_a_restart(script, exit_code):
    with container("sh", "-c", script, timeout=600) as init:
        assert init.wait() == exit_code
