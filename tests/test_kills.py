"""Each row of the kill table in docs/architecture.md, and the signals that a follower gets."""

import json
import os
import signal
import subprocess

import pytest

from tests.lab import JOB, is_alive, kill, until

DIE = "os.kill(os.getpid(), 9)"


def following(lab, *flags, script="job.py"):
    """A `run` of two held jobs, the first of which has started."""
    process = lab.start("run", *flags, "--sweep", "a=1,2", script, "--", "--hold")
    lab.await_runs(1)
    return process


def test_run_killed_while_recording_leaves_no_launch(lab):
    die_in_the_second_batch = f"""
        from caliban.store.recording import _Recorder
        add, calls = _Recorder.add, []
        _Recorder.add = lambda *args: (add(*args), calls and {DIE}, calls.append(1))
    """
    sweep = f"--sweep=a={','.join(map(str, range(3000)))}"
    lab.caliban("run", sweep, "job.py", env=lab.rig("job.py", die_in_the_second_batch), code=-9)
    for table in ("jobs", "experiments", "launches", "experiment_groups"):
        assert lab.sql(f"SELECT count(*) FROM {table}") == [(0,)]
    assert len(lab.run("job.py")) == 1


def test_run_killed_just_after_recording_leaves_a_whole_launch(lab):
    die = f"""
        from caliban.launch.seat import Seat
        Seat.hand_to_supervisor = lambda *_: {DIE}
    """
    lab.caliban("run", "--sweep=a=1,2", "job.py", env=lab.rig("--sweep", die), code=-9)
    assert lab.states() == ["QUEUED"] * 2
    lab.caliban("resume")
    assert lab.states() == ["SUCCEEDED"] * 2


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGHUP, 130), (signal.SIGTERM, 130)]
)
def test_run_killed_later_and_the_sweep_goes_on(lab, number, code):
    process = following(lab)
    os.killpg(process.pid, number)
    assert ("Detached" in lab.finish(process, code).stderr) == (code == 130)
    lab.release()
    until(lambda: lab.stored_states() == ["SUCCEEDED"] * 2)


@pytest.mark.parametrize("moment", ["{die}, submit(*args)", "submit(*args), {die}"])
def test_supervisor_killed_around_a_submit(lab, moment):
    die = f"""
        from caliban.platform.local.backend import LocalBackend
        submit = LocalBackend.submit
        LocalBackend.submit = lambda *args: ({moment.format(die=DIE)})
    """
    lab.caliban("run", "--detach", "--sweep=a=1,2", "job.py", env=lab.rig("supervisor", die))
    until(lambda: not lab.supervisors())
    assert lab.stored_states() == ["SUBMITTING", "QUEUED"]
    lab.caliban("resume")
    assert lab.states() == ["SUCCEEDED"] * 2
    assert [run["id"] for run in lab.runs()] == [1, 2]


def test_supervisor_killed_later(lab):
    process = following(lab, "-g", "g")
    kill(*lab.supervisors())
    assert lab.states() == ["RUNNING", "QUEUED"]
    lab.release()
    assert "caliban resume -g g" in lab.finish(process, code=1).stdout
    assert "paused" in lab.call("status").stderr
    assert lab.states() == ["SUCCEEDED", "QUEUED"]

    lab.caliban("resume", env={"ONLY_IN_THE_SECOND_SHELL": "1"})
    assert lab.states() == ["SUCCEEDED"] * 2
    assert "ONLY_IN_THE_SECOND_SHELL" not in lab.runs()[1]["env"]


def test_keeper_killed(lab):
    lab.env["CUDA_VISIBLE_DEVICES"] = "5"
    lab.hold("--parallel", "2", "--sweep", "a=1,2")
    kill(*lab.keepers())
    until(lambda: lab.json("status")[1]["reason"] == "waiting_for_gpu")
    assert lab.states()[0] == "RUNNING"
    assert len(lab.runs()) == 1

    lab.release(1)
    until(lambda: len(lab.runs()) == 2)
    assert not is_alive(lab.pid(1))
    kill(*lab.keepers())
    lab.call("stop", "--yes", 2)
    assert not is_alive(lab.pid(2))
    lost, stopped = lab.json("status")
    assert (lost["status"], lost["exit_code"], stopped["status"]) == ("LOST", None, "STOPPED")
    assert os.listdir(lost["output_dir"]) == []


def test_keeper_killed_and_the_timeout_still_holds(lab):
    lab.hold("--timeout", "3s")
    kill(*lab.keepers())
    lab.call("wait", code=1)
    assert lab.json("show", 1)["reason"] == "timeout"
    assert not is_alive(lab.pid(1))


def test_job_killed(lab):
    lab.hold()
    kill(lab.pid(1))
    (job,) = lab.json("wait", code=1)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "signal", 137)
    assert "SIGKILL" in job["message"]


def test_everything_killed(lab):
    lab.hold("-g", "g", "--parallel", "2", "--sweep", "a=1,2,3", running=2)
    kill(*lab.supervisors(), *lab.keepers())
    kill(*lab.processes())
    assert lab.states() == ["LOST", "LOST", "QUEUED"]
    lab.release()
    lab.caliban("resume", code=1)
    assert lab.states() == ["LOST", "LOST", "SUCCEEDED"]
    lab.caliban("resubmit", "-g", "g", input="y\n")
    lab.call("wait", "-g", "g")


def test_a_process_that_inherits_a_dead_jobs_pid_is_never_signalled(lab):
    lab.hold()
    kill(*lab.supervisors(), *lab.keepers())
    kill(*lab.processes())
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            # To the journal it is the same as if the kernel had given out the pid again.
            (journal,) = lab.home.glob("jobs/*/1/journal")
            lines = [json.loads(line) for line in journal.read_text().split("\n") if line]
            for line in lines:
                for role in line.keys() & {"keeper", "process"}:
                    line[role][0] = stranger.pid
            journal.write_text("\n".join(map(json.dumps, lines)))
            lab.call("stop", "--yes", "--grace", "0")
            assert lab.states() == ["LOST"]
            lab.release()
            lab.caliban("resubmit", "--yes", 1)
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_ctrl_c_stops_the_launch(lab):
    process = following(lab)
    os.killpg(process.pid, signal.SIGINT)
    assert "2 stopped" in lab.finish(process, code=130).stdout
    assert lab.stored_states() == ["STOPPED"] * 2
    assert lab.processes() == []


def test_ctrl_c_again_kills_at_once(lab):
    note = "lambda *_: open(os.environ['EVIDENCE'] + '/asked', 'w')"
    lab.write("job.py", f"import os, signal; signal.signal(signal.SIGTERM, {note})" + JOB)
    process = following(lab, "--grace", "1h")
    process.send_signal(signal.SIGINT)
    until((lab.evidence / "asked").exists)
    assert is_alive(lab.pid(1))
    process.send_signal(signal.SIGINT)
    lab.finish(process, code=130)
    assert not is_alive(lab.pid(1))


def test_stop_on_exit_stops_the_launch(lab):
    process = following(lab, "--stop_on_exit")
    process.terminate()
    lab.finish(process, code=130)
    assert lab.stored_states() == ["STOPPED"] * 2


def test_ctrl_c_detaches_from_a_remote_launch_when_nobody_can_answer(lab):
    process = following(lab, "--platform", "test")
    process.send_signal(signal.SIGINT)
    assert "Detached" in lab.finish(process, code=130).stderr
    lab.release()
    lab.call("wait")


def test_ctrl_c_ends_only_another_command(lab):
    lab.hold()
    process = lab.start("logs", "--follow", 1)
    assert process.stdout.readline() == "hello from job 1\n"
    process.send_signal(signal.SIGINT)
    lab.finish(process, code=130)
    assert lab.states() == ["RUNNING"]
