"""Caliban on a real pseudo-terminal."""

import re

import pexpect
import pytest
from wcwidth import wcswidth

from tests.lab import CALIBAN, until


def spawn(lab, *words, columns=80, **variables):
    environ = lab.environ(**{"TERM": "xterm", **variables})
    return pexpect.spawn(
        CALIBAN, list(words), env=environ, dimensions=(24, columns), encoding="utf-8", timeout=60
    )


def test_tables_fit_the_terminal_and_are_whole_when_piped(lab):
    name, value = "a-long-group-name-" * 5, "学習率" * 20
    lab.run("-g", name, "--sweep", f"note={value},short", "--sweep", "exit=0,1", "job.py", code=1)
    for columns in (80, 200):
        text = spawn(lab, "status", columns=columns).read()
        assert "\x1b[32mSUCCEEDED" in text
        lines = re.sub(r"\x1b\[[0-9;]*m|\x1b\(B", "", text).splitlines()
        assert max(map(wcswidth, lines)) <= columns
        assert (value in text) == (columns == 200)
    assert "\x1b" not in spawn(lab, "status", NO_COLOR="1").read()
    assert "SUCCEEDED" in spawn(lab, "status", TERM="no-such-terminal").read()
    assert name in lab.call("status").stdout


def test_run_draws_a_bar_and_closing_the_terminal_leaves_the_sweep_running(lab):
    terminal = spawn(lab, "run", "--sweep", "a=1,2", "job.py", "--", "--hold")
    terminal.expect(r"0/2 \|.*1 running, 1 queued")
    terminal.ptyproc.fileobj.close()
    until(lambda: not terminal.isalive())
    assert terminal.exitstatus == 130
    lab.release()
    until(lambda: lab.stored_states() == ["SUCCEEDED"] * 2)


@pytest.mark.parametrize(("answer", "state"), [("s", "STOPPED"), ("", "RUNNING")])
def test_ctrl_c_asks_about_a_remote_launch(lab, answer, state):
    terminal = spawn(lab, "run", "--platform", "test", "job.py", "--", "--hold")
    terminal.expect("hello from job 1")
    terminal.sendintr()
    terminal.expect("Stop the jobs, or detach")
    terminal.sendline(answer)
    terminal.read()
    assert terminal.wait() == 130
    assert lab.states() == [state]


def test_metrics_that_do_not_fit_are_named(lab):
    lab.write("job.py", "print(*(f'{name * 20}_loss=1' for name in 'abc'))")
    lab.run("job.py")
    assert "No room for: " + "c" * 20 in spawn(lab, "results").read()
