"""What a job gets, and how its end is reported."""

import json
import os
import resource
import sys
from pathlib import Path

import pytest

from caliban.runtime import causes
from caliban.testing.backend import fault_switch
from caliban.testing.contract import AWKWARD_ARGS
from tests.support.workspace import DATA, JOB, kill, until


def test_a_job_gets_its_arguments_and_variables(workspace):
    (job,) = workspace.run("-g", "my group", "--env", "A=b,c=d", "job.py", "--", *AWKWARD_ARGS)
    (run,) = workspace.runs()
    assert run["args"] == job["args"] == AWKWARD_ARGS
    assert {name: run["env"][name] for name in ("A", "CALIBAN_XGROUP", "CALIBAN_ATTEMPT")} == {
        "A": "b,c=d",
        "CALIBAN_XGROUP": "my group",
        "CALIBAN_ATTEMPT": "1",
    }
    assert run["env"]["CALIBAN_OUTPUT_DIR"] == run["env"]["PWD"]
    assert os.path.realpath(run["env"]["PWD"]) == job["output_dir"]


def test_a_store_true_flag_is_there_or_not(workspace):
    workspace.run("--sweep", "amp=true,false", "job.py")
    assert [run["args"] for run in workspace.runs()] == [["--amp"], []]


def test_parallel_is_reached_and_never_passed(workspace):
    workspace.hold("--parallel", "3", "--sweep", "a=1,2,3,4,5", running=3)
    assert workspace.states() == ["RUNNING"] * 3 + ["QUEUED"] * 2
    workspace.release(2)
    workspace.await_runs(4)
    assert workspace.states() == ["RUNNING", "SUCCEEDED", "RUNNING", "RUNNING", "QUEUED"]


def test_silent_failures_do_not_crowd_out_those_with_a_log(workspace):
    workspace.write("job.py", "import sys; n = int(sys.argv[2]); sys.exit(n < 4 or f'broke {n}')")
    errors = workspace.caliban("run", "--sweep", "n=1,2,3,4,5,6,7", "job.py", code=1).stderr
    assert errors.count("| broke") == 3


def test_a_lone_jobs_output_streams_live(workspace):
    process = workspace.start("run", "job.py", "--", "--hold")
    assert process.stdout.readline() == "hello from job 1\n"
    workspace.release()
    assert "1 succeeded" in workspace.finish(process).stdout


def test_a_failure_shows_its_log_and_the_sweep_goes_on(workspace):
    done = workspace.caliban("run", "-g", "my group", "--sweep", "exit=3,0", "job.py", code=1)
    assert "Job 1 (exit=3) failed: Exited with code 3.\n  | hello from job 1\n" in done.stderr
    assert "my group: 1 succeeded, 1 failed." in done.stdout
    assert "caliban resubmit -g 'my group'" in done.stdout
    assert f"{workspace.home}/jobs/" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_retry_finds_the_outputs_so_far(workspace):
    workspace.write(
        "flaky.py",
        """
        import os, sys
        with open("progress", "a") as file:
            file.write(os.environ["CALIBAN_ATTEMPT"])
        print("attempt", os.environ["CALIBAN_ATTEMPT"])
        sys.exit(open("progress").read() != "123")
        """,
    )
    done = workspace.caliban("run", "--retries", "5", "flaky.py")
    assert done.stdout.startswith("attempt 1\nattempt 2\nattempt 3\n")
    jobs = workspace.json("status")
    assert [(j["status"], j["attempt"], j["retry_of"]) for j in jobs] == [
        ("FAILED", 1, None),
        ("FAILED", 2, 1),
        ("SUCCEEDED", 3, 2),
    ]
    workspace.call("wait", 1)
    workspace.call("delete", "--yes", 1, 2)
    assert Path(jobs[2]["output_dir"], "progress").read_text() == "123"
    workspace.call("delete", "--yes", 3)
    assert os.listdir(workspace.home / "jobs") == []


def test_retries_run_out(workspace):
    jobs = workspace.run("--retries", "1", "job.py", "--", "--exit", "1", code=1)
    assert [job["status"] for job in jobs] == ["FAILED"] * 2


def test_a_stopped_job_is_not_retried_even_if_it_exits_cleanly(workspace):
    workspace.write("job.py", "import os, signal; signal.signal(15, lambda *_: os._exit(0))" + JOB)
    workspace.hold("--retries", "3")
    workspace.call("stop", "--yes")
    assert workspace.states() == ["STOPPED"]


def test_a_retry_waits_for_resume_when_the_supervisor_is_dead(workspace):
    workspace.hold("--retries", "1", "--sweep", "exit=1")
    kill(*workspace.supervisors())
    workspace.release()
    until(lambda: workspace.states() == ["FAILED", "QUEUED"])
    workspace.caliban("resume", code=1)
    assert workspace.states() == ["FAILED", "FAILED"]


def test_each_failure_names_its_cause(workspace):
    workspace.write("cuda.log", (DATA / "cuda-oom.log").read_bytes())
    (workspace.root / "outside.txt").touch()
    workspace.write("checkpoints/old.pt")
    workspace.write(
        "fail.py",
        f"""
        import os, resource, sys, time
        cause = sys.argv[2]
        if cause == "exit": sys.exit(7)
        if cause == "signal": os.kill(os.getpid(), 11)
        if cause == "timeout": time.sleep(600)
        if cause == "cuda": sys.exit(open("cuda.log").read())
        if cause == "memory":
            resource.setrlimit({resource.RLIMIT_AS}, (2**30, 2**30))
            bytearray(2**31)
        if cause == "outside": open("../outside.txt")
        if cause == "emptied": open("checkpoints/old.pt")
        """,
    )
    sweep = "cause=timeout,exit,signal,cuda,memory,outside,emptied"
    jobs = workspace.run("--timeout", "3s", "--parallel", "2", "--sweep", sweep, "fail.py", code=1)
    expected = [
        ("timeout", "--timeout of 3s"),
        ("exit_code", "code 7"),
        ("signal", "SIGSEGV"),
        ("out_of_memory", "GPU memory"),
        ("out_of_memory", "out of memory"),
        ("exit_code", "--in_place"),
        ("exit_code", "--link"),
    ]
    for job, (reason, words) in zip(jobs, expected, strict=True):
        assert (job["status"], job["reason"]) == ("FAILED", reason)
        assert words in job["message"]


def test_a_program_that_cannot_start_is_told_from_one_that_fails(workspace):
    workspace.write("tool", "#!/no/such/interpreter\n", mode=0o755)
    (job,) = workspace.run("tool", code=1)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "could_not_start", None)


def test_an_out_of_memory_error_that_was_survived_is_not_blamed():
    log = (DATA / "cuda-oom.log").read_bytes() + b"Traceback (most recent call last):\nKeyError: 1"
    assert causes.explain(1, log).reason == "exit_code"


def test_a_busy_platform_keeps_jobs_queued_and_a_rejection_fails_them(workspace):
    fault_switch("busy").touch()
    process = workspace.start("run", "--json", "--platform", "test", "--retries", "2", "job.py")
    until(lambda: [job["reason"] for job in workspace.json("status")] == ["platform_busy"])
    fault_switch("reject").touch()
    fault_switch("busy").unlink()
    (job,) = json.loads(workspace.finish(process, code=1).stdout)
    assert (job["status"], job["reason"], workspace.runs()) == ("FAILED", "rejected", [])


def test_skip_done(workspace):
    def run(values, name):
        workspace.write(name, json.dumps({"a": values}))
        words = ["-g", "g", "--skip_done", "--experiment_config", name, "job.py"]
        planned = [job["params"]["a"] for job in workspace.plan(*words)]
        assert [job["params"]["a"] for job in workspace.run(*words)] == planned
        return planned

    assert run([1, 2], "first.json") == [1, 2]
    workspace.write("NOTES.md", "Try 3.")
    workspace.write(".calibanconfig.json", '{"parallel": 2}')
    assert run([2, 3], "second.json") == [3]
    assert run([1, 2, 3], "first.json") == []
    workspace.write("job.py", JOB + "# edited")
    assert run([2, 3], "second.json") == [2, 3]


@pytest.mark.parametrize(
    ("edited", "sweep"), [("texts/a.md", "text=texts/a.md"), ("prompts/system.md", "a=1")]
)
def test_skip_done_runs_again_after_a_prompt_is_edited(workspace, edited, sweep):
    words = ["-g", "g", "--skip_done", "--sweep", sweep, "job.py"]
    workspace.write(edited, "Be brief.")
    workspace.run(*words)
    assert workspace.plan(*words) == []
    workspace.write(edited, "Think it through.")
    assert len(workspace.plan(*words)) == 1


def test_skip_done_tells_one_python_from_another(workspace):
    words = ["-g", "g", "--skip_done", "job.py"]
    python = ["--python", os.path.relpath(sys.executable)]
    workspace.run(*python, *words)
    assert (len(workspace.plan(*python, *words)), len(workspace.plan(*words))) == (0, 1)


def test_skip_done_counts_jobs_in_flight_but_not_failures_or_other_scripts(workspace):
    workspace.write("other.py")
    workspace.hold("-g", "g", "--sweep", "exit=1,0")
    workspace.release(1)
    until(lambda: workspace.states() == ["FAILED", "RUNNING"])

    def left(group, script):
        jobs = workspace.plan(
            "-g", group, "--skip_done", "--sweep=exit=1,0", script, "--", "--hold"
        )
        return [job["params"]["exit"] for job in jobs]

    assert left("g", "job.py") == [1]
    assert left("g", "other.py") == left("another", "job.py") == [1, 0]


def test_a_failure_names_its_exception_and_keeps_its_text_out_of_the_history(workspace):
    workspace.write("job.py", "import json; raise json.JSONDecodeError('s3cret', '', 0)")
    assert workspace.run("job.py", code=1)[0]["message"] == "Exited with code 1 (JSONDecodeError)."


def test_mistakes_in_a_sweep_flag_are_pointed_out(workspace):
    for flags, code, advice in (
        ("--sweep lr=1 --sweep lr=2", 2, "--sweep lr is given twice"),
        ("--sweep lr=1 2", 2, "Join a sweep's values with commas"),
        ("--sweep lr=[1,2]", 0, "passes its brackets on"),
    ):
        result = workspace.call("run", "--dry_run", *flags.split(), "job.py", code=code)
        assert advice in result.stderr
    assert workspace.call("run", "--dry_run", "--sweep", r"dims=[1\,2],[3]", "job.py").stderr == ""
