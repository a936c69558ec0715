"""Caliban on a real pseudo-terminal."""

import re

import pexpect
import pytest
from wcwidth import wcswidth

from tests.support.workspace import CALIBAN, until

pytestmark = pytest.mark.slow


def spawn(workspace, *words, columns=80, **variables):
    environ = workspace.environ(**{"TERM": "xterm", **variables})
    return pexpect.spawn(
        CALIBAN, list(words), env=environ, dimensions=(24, columns), encoding="utf-8", timeout=60
    )


def test_tables_fit_the_terminal_and_are_whole_when_piped(workspace):
    name, value = "a-long-group-name-" * 5, "学習率" * 20
    workspace.run(
        "-g", name, "--sweep", f"note={value},short", "--sweep", "exit=0,1", "job.py", code=1
    )
    for columns in (80, 200):
        text = spawn(workspace, "status", columns=columns).read()
        assert "\x1b[32mSUCCEEDED" in text
        lines = re.sub(r"\x1b\[[0-9;]*m|\x1b\(B", "", text).splitlines()
        assert max(map(wcswidth, lines)) <= columns
        assert (value in text) == (columns == 200)
    assert "\x1b" not in spawn(workspace, "status", NO_COLOR="1").read()
    assert "SUCCEEDED" in spawn(workspace, "status", TERM="no-such-terminal").read()
    assert name in workspace.call("status").stdout


def test_run_draws_a_bar_and_closing_the_terminal_leaves_the_sweep_running(workspace):
    terminal = spawn(workspace, "run", "--sweep", "a=1,2", "job.py", "--", "--hold")
    terminal.expect(r"0/2 \|.*1 running, 1 queued")
    terminal.ptyproc.fileobj.close()
    until(lambda: not terminal.isalive())
    assert terminal.exitstatus == 130
    workspace.release()
    until(lambda: workspace.stored_states() == ["SUCCEEDED"] * 2)


@pytest.mark.parametrize(("answer", "state"), [("s", "STOPPED"), ("", "RUNNING")])
def test_ctrl_c_asks_about_a_remote_launch(workspace, answer, state):
    terminal = spawn(workspace, "run", "--platform", "test", "job.py", "--", "--hold")
    terminal.expect("hello from job 1")
    terminal.sendintr()
    terminal.expect("Stop the jobs, or detach")
    terminal.sendline(answer)
    terminal.read()
    assert terminal.wait() == 130
    assert workspace.states() == [state]


def test_metrics_that_do_not_fit_are_named(workspace):
    workspace.write("job.py", "print(*(f'{name * 20}_loss=1' for name in 'abc'))")
    workspace.run("job.py")
    assert "No room for: " + "c" * 20 in spawn(workspace, "results").read()
