"""Each row of the kill table in docs/architecture.md, and the signals that a follower gets."""

import json
import os
import signal
import subprocess

import pytest

from caliban.store.history import History
from tests.support.workspace import JOB, is_alive, kill, until

pytestmark = pytest.mark.slow

DIE = "os.kill(os.getpid(), 9)"


def start_following(workspace, *flags, script="job.py"):
    """A `run` of two held jobs, the first of which has started."""
    process = workspace.start("run", *flags, "--sweep", "a=1,2", script, "--", "--hold")
    workspace.await_runs(1)
    return process


def test_run_killed_while_recording_leaves_no_launch(workspace):
    die_in_the_second_batch = f"""
        from caliban.store.recording import _Recorder
        add = _Recorder.add
        batches = []

        def add_and_die(*args):
            batches.append(add(*args))
            if len(batches) == 2:
                {DIE}

        _Recorder.add = add_and_die
    """
    sweep = f"--sweep=a={','.join(map(str, range(3000)))}"
    workspace.caliban(
        "run", sweep, "job.py", env=workspace.rig("job.py", die_in_the_second_batch), code=-9
    )
    for table in ("jobs", "experiments", "launches", "experiment_groups"):
        assert workspace.sql(f"SELECT count(*) FROM {table}") == [(0,)]
    assert len(workspace.run("job.py")) == 1


def test_a_supervisor_killed_before_it_has_a_launch_is_replaced(workspace):
    kill_the_standby = """
        from caliban.supervisor.standby import Standby
        start = Standby.__init__

        def start_and_kill(self):
            start(self)
            self._process.kill()
            self._process.wait()

        Standby.__init__ = start_and_kill
    """
    (job,) = workspace.run("job.py", env=workspace.rig("--json", kill_the_standby))
    assert job["status"] == "SUCCEEDED"


def test_run_killed_just_after_recording_leaves_a_whole_launch(workspace):
    die = f"""
        from caliban.supervisor import process
        process.spawn = lambda *_: {DIE}
    """
    workspace.caliban("run", "--sweep=a=1,2", "job.py", env=workspace.rig("--sweep", die), code=-9)
    until(lambda: not workspace.supervisors())  # The one that was waiting for this launch.
    assert workspace.states() == ["QUEUED"] * 2
    workspace.caliban("resume")
    assert workspace.states() == ["SUCCEEDED"] * 2


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGHUP, 130), (signal.SIGTERM, 130)]
)
def test_run_killed_later_and_the_sweep_goes_on(workspace, number, code):
    process = start_following(workspace)
    os.killpg(process.pid, number)
    assert ("Detached" in workspace.finish(process, code).stderr) == (code == 130)
    workspace.release()
    until(lambda: workspace.stored_states() == ["SUCCEEDED"] * 2)


@pytest.mark.parametrize("moment", ["{die}, submit(*args)", "submit(*args), {die}"])
def test_supervisor_killed_around_a_submit(workspace, moment):
    die = f"""
        from caliban.platform.local.backend import LocalBackend
        submit = LocalBackend.submit
        LocalBackend.submit = lambda *args: ({moment.format(die=DIE)})
    """
    workspace.caliban(
        "run", "--detach", "--sweep=a=1,2", "job.py", env=workspace.rig("supervisor", die)
    )
    until(lambda: not workspace.supervisors())
    assert workspace.stored_states() == ["SUBMITTING", "QUEUED"]
    workspace.caliban("resume")
    assert workspace.states() == ["SUCCEEDED"] * 2
    assert [run["id"] for run in workspace.runs()] == [1, 2]


def test_supervisor_killed_later(workspace):
    process = start_following(workspace, "-g", "g")
    kill(*workspace.supervisors())
    assert workspace.states() == ["RUNNING", "QUEUED"]
    workspace.release()
    assert "caliban resume -g g" in workspace.finish(process, code=1).stdout
    assert "paused" in workspace.call("status").stderr
    assert workspace.states() == ["SUCCEEDED", "QUEUED"]

    workspace.caliban("resume", env={"ONLY_IN_THE_SECOND_SHELL": "1"})
    assert workspace.states() == ["SUCCEEDED"] * 2
    assert "ONLY_IN_THE_SECOND_SHELL" not in workspace.runs()[1]["env"]


def test_shim_killed(workspace):
    workspace.env["CUDA_VISIBLE_DEVICES"] = "5"
    workspace.hold("--parallel", "2", "--sweep", "a=1,2")
    kill(*workspace.shims())
    until(lambda: workspace.json("status")[1]["reason"] == "waiting_for_gpu")
    assert workspace.states()[0] == "RUNNING"
    assert len(workspace.runs()) == 1

    workspace.release(1)
    until(lambda: len(workspace.runs()) == 2)
    assert not is_alive(workspace.pid(1))
    kill(*workspace.shims())
    workspace.call("stop", "--yes", 2)
    assert not is_alive(workspace.pid(2))
    ended, stopped = workspace.json("status")
    assert (ended["status"], ended["exit_code"], stopped["status"]) == ("SUCCEEDED", 0, "STOPPED")
    assert os.listdir(ended["output_dir"]) == []


@pytest.mark.parametrize(
    ("number", "result"), [(signal.SIGCONT, ("FAILED", 7)), (signal.SIGKILL, ("LOST", None))]
)
def test_shim_killed_and_only_the_supervisor_can_learn_the_exit_code(workspace, number, result):
    workspace.hold("--sweep=exit=7")
    until(lambda: workspace.stored_states() == ["RUNNING"])
    (supervisor,) = workspace.supervisors()
    # It is suspended at a moment when it does not hold the history's lock.
    with History.open().write():
        os.kill(supervisor, signal.SIGSTOP)
    kill(*workspace.shims())
    workspace.release()
    until(lambda: not is_alive(workspace.pid(1)))
    assert workspace.states() == ["RUNNING"]
    os.kill(supervisor, number)
    (job,) = workspace.json("wait", code=1)
    assert (job["status"], job["exit_code"]) == result


def test_shim_killed_and_the_timeout_still_holds(workspace):
    workspace.hold("--timeout", "3s")
    kill(*workspace.shims())
    workspace.call("wait", code=1)
    assert workspace.json("show", 1)["reason"] == "timeout"
    assert not is_alive(workspace.pid(1))


def test_delete_killed_half_way_leaves_no_job_without_its_files(workspace):
    workspace.run("--sweep=a=1,2", "job.py")
    die = f"""
        from caliban._os import files
        remove_tree = files.remove_tree
        files.remove_tree = lambda folder: (remove_tree(folder), {DIE})
    """
    workspace.caliban("delete", "--yes", 1, 2, env=workspace.rig("delete", die), code=-9)
    assert workspace.states() == []
    assert workspace.json("gc")["job_folders"] == 1
    assert os.listdir(workspace.home / "jobs") == []


def test_job_killed(workspace):
    workspace.hold()
    kill(workspace.pid(1))
    (job,) = workspace.json("wait", code=1)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "signal", 137)
    assert "SIGKILL" in job["message"]


def test_everything_killed(workspace):
    workspace.hold("-g", "g", "--parallel", "2", "--sweep", "a=1,2,3", running=2)
    kill(*workspace.supervisors(), *workspace.shims())
    kill(*workspace.processes())
    assert workspace.states() == ["LOST", "LOST", "QUEUED"]
    workspace.release()
    workspace.caliban("resume", code=1)
    assert workspace.states() == ["LOST", "LOST", "SUCCEEDED"]
    workspace.caliban("resubmit", "-g", "g", input="y\n")
    workspace.call("wait", "-g", "g")


def test_a_process_that_inherits_a_dead_jobs_pid_is_never_signalled(workspace):
    workspace.hold()
    kill(*workspace.supervisors(), *workspace.shims())
    kill(*workspace.processes())
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            # To the journal it is the same as if the kernel had given out the pid again.
            (journal,) = workspace.home.glob("jobs/*/1/journal")
            lines = [json.loads(line) for line in journal.read_text().split("\n") if line]
            for line in lines:
                for key in ("keeper", "process"):  # "keeper" is the stored name of the shim.
                    if key in line:
                        line[key][0] = stranger.pid
            journal.write_text("\n".join(map(json.dumps, lines)))
            workspace.call("stop", "--yes", "--grace", "0")
            assert workspace.states() == ["LOST"]
            workspace.release()
            workspace.caliban("resubmit", "--yes", 1)
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_ctrl_c_stops_the_launch(workspace):
    process = start_following(workspace)
    os.killpg(process.pid, signal.SIGINT)
    assert "2 stopped" in workspace.finish(process, code=130).stdout
    assert workspace.stored_states() == ["STOPPED"] * 2
    assert workspace.processes() == []


def test_ctrl_c_again_kills_at_once(workspace):
    note = "lambda *_: open(os.environ['EVIDENCE'] + '/asked', 'w')"
    workspace.write("job.py", f"import os, signal; signal.signal(signal.SIGTERM, {note})" + JOB)
    process = start_following(workspace, "--grace", "1h")
    process.send_signal(signal.SIGINT)
    until((workspace.evidence / "asked").exists)
    assert is_alive(workspace.pid(1))
    process.send_signal(signal.SIGINT)
    workspace.finish(process, code=130)
    assert not is_alive(workspace.pid(1))


def test_stop_on_exit_stops_the_launch(workspace):
    process = start_following(workspace, "--stop_on_exit")
    process.terminate()
    workspace.finish(process, code=130)
    assert workspace.stored_states() == ["STOPPED"] * 2


def test_ctrl_c_detaches_from_a_remote_launch_when_nobody_can_answer(workspace):
    process = start_following(workspace, "--platform", "test")
    process.send_signal(signal.SIGINT)
    assert "Detached" in workspace.finish(process, code=130).stderr
    workspace.release()
    workspace.call("wait")


def test_ctrl_c_ends_only_another_command(workspace):
    workspace.hold()
    process = workspace.start("logs", "--follow", 1)
    assert process.stdout.readline() == "hello from job 1\n"
    process.send_signal(signal.SIGINT)
    workspace.finish(process, code=130)
    assert workspace.states() == ["RUNNING"]
