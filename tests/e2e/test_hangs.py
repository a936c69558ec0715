"""A process that is suspended or slow holds up nothing in silence."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from caliban.store.history import History
from tests.support.workspace import is_alive, until

pytestmark = pytest.mark.slow

# It takes a lock as the product does, suspends itself with the signal given, and later says so.
HOLDER = """
import os, signal, sys
from caliban.store.history import History
from caliban.sync import layout
history = History.open()
locks = {"history": history.write, "code": layout.snapshot_store(history.token, None).lock}
with locks[sys.argv[1]]():
    os.kill(os.getpid(), signal.Signals[sys.argv[2]])
    print("held", flush=True)
"""


@pytest.fixture
def suspend(workspace):
    started = []

    def start(lock, signal_name):
        # The kernel ignores Ctrl-Z in a process group that no shell could bring back.
        code = f"import os; os.setpgid(0, 0)\n{HOLDER}"
        process = subprocess.Popen(
            [sys.executable, "-c", code, lock, signal_name],
            env=workspace.environ(),
            stdout=subprocess.PIPE,
        )
        started.append(process)
        until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def next_line(process, containing):
    return next(line for line in process.stderr if containing in line)


def test_ctrl_z_waits_for_a_write_to_end(workspace, suspend):
    assert suspend("history", "SIGTSTP").stdout.readline() == b"held\n"
    assert len(workspace.run("job.py")) == 1


def test_reports_answer_under_a_suspended_writer_and_a_writer_names_it(
    workspace, either_database, suspend
):
    workspace.hold()
    holder = suspend("history", "SIGSTOP")
    workspace.release()
    until(lambda: not is_alive(workspace.pid(1)))
    stop = workspace.start("tag", "paper", 1)
    assert f"process {holder.pid}" in next_line(stop, "to finish writing")
    for words in (["status"], ["results"]):
        assert "states are as last seen" in workspace.call(*words).stderr
    assert workspace.call("logs", 1).stdout == "hello from job 1\n"
    assert "states are as last seen" in workspace.call("doctor", code=1).stdout
    holder.send_signal(signal.SIGCONT)
    assert stop.wait() == 0
    until(lambda: workspace.states() == ["SUCCEEDED"])


def test_a_job_is_stopped_though_its_shim_is_suspended(workspace):
    workspace.hold()
    os.kill(*workspace.shims(), signal.SIGSTOP)
    assert workspace.json("stop", "--yes")[0]["status"] == "STOPPED"
    assert not is_alive(workspace.pid(1))


def test_gc_names_the_run_that_it_waits_for_and_a_dry_run_does_not_wait(workspace, suspend):
    holder = suspend("code", "SIGSTOP")
    assert workspace.call("gc", "--dry_run").stdout == "Nothing to remove.\n"
    gc = workspace.start("gc")
    assert f"kill -CONT {holder.pid}" in next_line(gc, "Still waiting")
    holder.kill()
    assert gc.wait() == 0


def test_a_platform_that_hangs_is_named(workspace):
    workspace.hold("--platform=test")
    hang = """
        import time
        from caliban.testing.backend import TestBackend
        TestBackend.poll = lambda *_: time.sleep(600)
    """
    status = workspace.start("status", env=workspace.rig("status", hang))
    assert next_line(status, "Still") == "Still waiting for test to answer.\n"


@pytest.mark.parametrize("command", ["run --host gpu1 job.py", "doctor --host gpu1"])
def test_a_host_that_hangs_is_named(workspace, command):
    ssh = workspace.write("../bin/ssh", '#!/bin/sh\n[ "$1" = -G ] || exec sleep 600\n', mode=0o755)
    path = f"{ssh.parent}{os.pathsep}{os.environ['PATH']}"
    process = workspace.start(*command.split(), env={"PATH": path})
    assert next_line(process, "gpu1 to answer") == "Still waiting for gpu1 to answer.\n"


def test_an_ssh_that_hangs_on_its_configuration_is_named(workspace):
    ssh = workspace.write("../bin/ssh", "#!/bin/sh\nexec sleep 600\n", mode=0o755)
    path = f"{ssh.parent}{os.pathsep}{os.environ['PATH']}"
    run = workspace.start("run", "--host", "gpu1", "job.py", env={"PATH": path})
    assert next_line(run, "ssh") == "Still waiting for ssh to read its configuration for gpu1.\n"


def test_a_suspended_supervisor_is_named(workspace):
    workspace.hold("-g", "g", "--sweep", "n=1,2")
    (supervisor,) = workspace.supervisors()
    with History.open().write():  # So that it is not suspended in the middle of a write.
        os.kill(supervisor, signal.SIGSTOP)
        until(lambda: psutil.Process(supervisor).status() == psutil.STATUS_STOPPED)
    workspace.release()
    notice = (
        f"The supervisor of g is suspended, so it starts no jobs. To go on: kill -CONT {supervisor}"
    )
    wait = workspace.start("wait")
    assert next_line(wait, "suspended") == f"{notice}\n"
    until(lambda: workspace.stored_states() == ["SUCCEEDED", "QUEUED"])
    assert notice in workspace.call("status").stderr
    os.kill(supervisor, signal.SIGCONT)
    workspace.finish(wait)
    assert workspace.states() == ["SUCCEEDED", "SUCCEEDED"]
