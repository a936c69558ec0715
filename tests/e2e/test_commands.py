"""The commands that look at jobs and change them."""

import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from caliban.testing.backend import fault_switch
from tests.support.workspace import JOB, is_alive, kill, tree, until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_database")]

JOB_KEYS = (
    "id experiment_id attempt retry_of restarts exit_code xgroup user platform status container "
    "code output_dir url reason message args params all_params created started ended checked stale "
    "superseded tags note host parent duration cpu_time peak_memory gpu_memory"
)


def numbers(count):
    return ",".join(map(str, range(count)))


def test_status_and_show(workspace):
    assert "No jobs yet" in workspace.call("status").stdout
    sweep = ["--sweep", "lr=1e-3,3e-2", "--sweep", "epochs=5", "--sweep", "exit=0,4"]
    workspace.run("-g", "g", *sweep, "job.py", code=1)

    groups, jobs = workspace.call("status", "-g", "g").stdout.split("\n\n")
    assert "2 succeeded, 2 failed" in groups
    header, *rows = (line.split() for line in jobs.splitlines())
    assert header == ["JOB", "STATE", "TIME", "exit", "lr", "NOTE"]
    assert [row[4] for row in rows] == ["1e-3", "3e-2"] * 2

    assert [job["id"] for job in workspace.json("status", "--state", "failed")] == [3, 4]
    assert [job["id"] for job in workspace.json("status", "--max", "1")] == [4]
    job = workspace.json("status", 3, 1)[1]
    assert set(job) == set(JOB_KEYS.split())
    assert (job["params"], job["platform"]) == ({"epochs": 5, "exit": 4, "lr": 0.001}, "LOCAL")
    times = [datetime.fromisoformat(job[key]) for key in ("created", "started", "ended", "checked")]
    assert times == sorted(times)
    assert all(time.tzinfo for time in times)

    shown = workspace.json("show", 3)
    assert job.items() <= shown.items()
    steps = ["QUEUED", "SUBMITTING", "SUBMITTED", "RUNNING", "FAILED"]
    assert [step["status"] for step in shown["history"]] == steps
    text = workspace.call("show", 3).stdout
    assert all(words in text for words in ("Exited with code 4", "--lr 1e-3", "| hello from job 3"))


def test_status_cached_asks_no_platform_and_watch_keeps_up(workspace):
    workspace.hold()
    assert workspace.states() == ["RUNNING"]
    kill(*workspace.supervisors())
    watcher = workspace.start("status", "--watch", "--cached")
    until(lambda: "RUNNING" in watcher.stdout.readline())
    workspace.release()
    until(lambda: not workspace.shims())
    assert workspace.states("--cached") == ["RUNNING"]
    assert workspace.states() == ["SUCCEEDED"]
    until(lambda: "SUCCEEDED" in watcher.stdout.readline())


def test_users_text_cannot_drive_the_terminal(workspace):
    hostile = "\x1b]0;title\x07\x1b[2J\r%s{x}'"
    workspace.write("job.py", "import sys; sys.exit(sys.argv[2])")
    finished = [
        workspace.caliban("run", "-g", hostile, "--sweep", f"a={hostile},b", "job.py", code=1)
    ]
    finished += [workspace.call(*words) for words in (["status"], ["show", 1], ["logs", 1])]
    finished.append(workspace.call("resubmit", "-g", hostile, code=1))
    assert not {"\x1b", "\x07"} & set("".join(done.stdout + done.stderr for done in finished))
    assert workspace.json("status", "-g", hostile)[0]["xgroup"] == hostile


def test_stopping_a_group_of_a_hundred(workspace):
    workspace.hold("-g", "big", "--parallel", "3", "--sweep", f"a={numbers(100)}", running=3)
    workspace.hold("-g", "other")
    (summary,) = [
        line for line in workspace.call("status").stdout.splitlines() if line.startswith("big")
    ]
    assert "3 running, 97 queued" in summary

    assert "Would stop 100 jobs" in workspace.call("stop", "-g", "big", "--dry_run").stdout
    assert "Add --yes" in workspace.call("stop", "-g", "big", code=1).stderr
    workspace.call("stop", "-g", "big", input=b"n\n", code=1)
    assert "STOPPED" not in workspace.states()

    assert workspace.call("stop", "-g", "big", input=b"Y\n").stdout.endswith("100 stopped.\n")
    assert workspace.stored_states() == ["STOPPED"] * 100 + ["RUNNING"]
    assert [run["id"] for run in workspace.runs() if is_alive(run["pid"])] == [101]
    assert [job["id"] for job in workspace.json("stop", "--yes")] == [101]
    assert workspace.processes() == []


def test_stopping_one_job_leaves_the_rest_and_its_follower_says_so(workspace):
    process = workspace.start("run", "--sweep", "a=1,2", "job.py", "--", "--hold")
    until(workspace.runs)
    workspace.call("stop", "--yes", 1)
    workspace.release()
    assert "1 succeeded, 1 stopped" in workspace.finish(process, code=1).stdout


def test_a_stop_waits_out_an_outage(workspace):
    workspace.hold("--platform", "test")
    until(lambda: not workspace.supervisors())
    fault_switch("unreachable").touch()
    assert "The stop is recorded" in workspace.call("stop", "--yes", code=1).stderr
    assert is_alive(workspace.pid(1))
    fault_switch("unreachable").unlink()
    until(lambda: workspace.states() == ["STOPPED"])


def test_another_host_shows_a_job_as_last_seen_and_can_ask_for_a_stop(workspace):
    elsewhere = {"CALIBAN_HOST": "login-node"}
    workspace.hold("--sweep", "a=1,2")
    until(lambda: workspace.stored_states()[0] == "RUNNING")
    seen = workspace.call("status", "--json", env=elsewhere)
    assert [job["stale"] for job in json.loads(seen.stdout)] == [True, False]
    assert "paused" not in seen.stderr
    assert "only there" in workspace.call("resume", env=elsewhere, code=1).stderr
    workspace.call("stop", "--yes", env=elsewhere)
    until(lambda: workspace.stored_states() == ["STOPPED"] * 2)
    assert not is_alive(workspace.pid(1))


def test_wait(workspace):
    workspace.call("wait")
    workspace.hold("-g", "g", "--sweep", "exit=0,1")
    assert "timed out" in workspace.call("wait", "--timeout", "0.1s", code=1).stderr
    workspace.release()
    workspace.call("wait", 1)
    workspace.call("wait", "-g", "g", code=1)
    workspace.call("wait", code=1)


def test_resubmit_reruns_only_the_failures_and_each_point_counts_once(workspace):
    workspace.write("job.py", "import sys; print('old'); sys.exit(int(sys.argv[2]) < 3)")
    workspace.run("-g", "g", "--parallel", "2", "--sweep", f"a={numbers(10)}", "job.py", code=1)
    assert len(workspace.json("resubmit", "-g", "g", "--dry_run")) == 3
    assert len(workspace.json("resubmit", "-g", "g", "--dry_run", "--all")) == 10
    workspace.write("job.py", "print('fixed')")
    os.chdir(workspace.root)

    jobs = json.loads(workspace.caliban("resubmit", "-g", "g", "--json", input="y\n").stdout)
    assert [(j["retry_of"], j["attempt"], j["xgroup"], j["status"]) for j in jobs] == [
        (number, 2, "g", "SUCCEEDED") for number in (1, 2, 3)
    ]
    assert [workspace.call("logs", job).stdout for job in (1, 11)] == ["old\n", "fixed\n"]
    assert "Nothing to resubmit" in workspace.call("resubmit", "-g", "g", "--yes").stderr
    assert "10 succeeded  " in workspace.call("status", "-g", "g").stdout
    assert len(workspace.json("status")) == 13
    workspace.call("wait", "-g", "g")


def test_racing_resubmits_make_one_attempt(workspace):
    workspace.run("-g", "g", "job.py", "--", "--exit", "1", code=1)
    workspace.write("job.py")
    racers = [workspace.start("resubmit", "-g", "g", "--yes") for _ in range(3)]
    assert not any("Traceback" in racer.communicate()[1] for racer in racers)
    assert workspace.states() == ["FAILED", "SUCCEEDED"]


def test_resubmit_takes_a_new_timeout_and_refuses_a_job_under_way(workspace):
    workspace.hold("--timeout", "1h")
    assert "has not ended" in workspace.call("resubmit", "--yes", 1, code=2).stderr
    workspace.call("stop", "--yes")
    assert workspace.json("resubmit", "--dry_run", 1)[0]["spec"]["timeout"] == 3600
    assert (
        workspace.json("resubmit", "--dry_run", "--timeout", "2h", 1)[0]["spec"]["timeout"] == 7200
    )


def test_same_code_reports_how_the_packages_have_drifted(workspace):
    metadata = workspace.root / "site/toy-1.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    workspace.env["PYTHONPATH"] = str(workspace.root / "site")
    metadata.write_text("Name: toy\nVersion: 1.0\n")
    workspace.run("job.py")
    metadata.write_text("Name: toy\nVersion: 2.0\n")
    assert ": toy 1.0 -> 2.0." in workspace.caliban("resubmit", "--same_code", "--yes", 1).stderr


def test_fetch(workspace):
    workspace.write("job.py", "open('model.txt', 'w').write('trained')" + JOB)
    workspace.hold()
    assert "still running" in workspace.call("fetch", 1).stdout
    assert tree(workspace.project / "outputs") == {"job-1/model.txt": b"trained"}
    workspace.release()
    workspace.call("wait")
    workspace.write("model.txt", "the user's")
    assert "Replace model.txt" in workspace.call("fetch", 1, ".", code=1).stderr
    assert (workspace.project / "model.txt").read_text() == "the user's"
    workspace.call("fetch", "--yes", 1, ".")
    assert (workspace.project / "model.txt").read_text() == "trained"


def test_a_remote_jobs_log_outlives_its_platform_and_its_outputs_can_be_fetched(workspace):
    workspace.write("job.py", "open('model.txt', 'w').write('trained')" + JOB)
    assert "caliban fetch 1" in workspace.caliban("run", "--platform", "test", "job.py").stdout
    assert workspace.json("fetch", 1, "here")["files"] == ["model.txt"]
    fault_switch("unreachable").touch()
    assert workspace.call("logs", 1).stdout == "hello from job 1\n"
    workspace.call("delete", "--yes", 1, code=1)
    fault_switch("unreachable").unlink()
    workspace.call("delete", "--yes", 1)
    assert tree(workspace.home / "test-platform") == {}


def test_delete_and_gc(workspace):
    workspace.write("shared.txt", "in both snapshots")
    (old,) = workspace.run("-g", "old", "job.py")
    workspace.write("job.py", JOB + "# edited")
    workspace.hold("-g", "new")
    assert "have not ended: 2" in workspace.call("delete", "--yes", 1, 2, code=1).stderr
    assert "Would delete 1 job" in workspace.call("delete", "--dry_run", "-g", "old").stdout
    assert workspace.json("gc")["snapshots"] == 0

    workspace.call("delete", "-g", "old", input=b"y\n")
    assert not Path(old["output_dir"]).parents[1].exists()
    assert "no group" in workspace.call("status", "-g", "old", code=2).stderr
    assert workspace.json("gc", "--dry_run") == workspace.json("gc") != workspace.json("gc")
    stored = tree(workspace.home / "code").values()
    assert b"in both snapshots" in stored
    assert JOB.lstrip().encode() not in stored

    workspace.call("stop", "--yes")
    workspace.call("delete", "--yes", 2)
    assert workspace.run("job.py")[0]["id"] == 3


def test_deleting_attempts_keeps_their_line_whole(workspace):
    workspace.run("-g", "g", "--retries", "3", "job.py", "--", "--exit", "1", code=1)
    workspace.call("delete", "--yes", 2, 4)
    jobs = workspace.json("status")
    assert [(j["id"], j["retry_of"], j["superseded"]) for j in jobs] == [
        (1, None, True),
        (3, 1, False),
    ]


def test_gc_leaves_another_historys_code_alone(workspace):
    workspace.run("job.py")
    assert (
        workspace.json("gc", env={"CALIBAN_DB_URL": f"sqlite:///{workspace.root}/other.db"})[
            "bytes"
        ]
        == 0
    )
    workspace.caliban("resubmit", "--same_code", "--yes", 1)


def test_doctor(workspace):
    checks = {check["check"]: check for check in workspace.json("doctor")}
    assert all(check["ok"] for check in checks.values())
    assert ("postgresql:" if "CALIBAN_DB_URL" in os.environ else "intact") in checks["history"][
        "message"
    ]
    assert "no python" in workspace.call("doctor", env={"PATH": "/nowhere"}, code=1).stdout


def test_launches_that_begin_in_one_second_get_groups_of_their_own(workspace):
    stopped_clock = workspace.rig(
        "caliban", "from caliban.config import home\nhome.default_xgroup = lambda: 'now'"
    )
    names = [workspace.run("job.py", env=stopped_clock)[0]["xgroup"] for _ in range(2)]
    assert names == ["now", "now-2"]


def test_status_shows_the_running_job_of_a_long_queue(workspace):
    workspace.hold("--sweep", "n=" + ",".join(map(str, range(20))))
    assert "\n1 " in workspace.call("status").stdout


def test_a_job_whose_folder_is_gone_is_not_said_to_have_written_nothing(workspace):
    workspace.run("job.py")
    shutil.rmtree(next(workspace.home.glob("jobs/*")))
    for command in ("fetch", "logs"):
        assert "is gone" in workspace.call(command, 1, code=1).stderr
    assert workspace.json("show", 1)["outputs"] is None


def test_skip_done_says_what_changed(workspace):
    workspace.run("-g", "a", "job.py")
    workspace.write("sweep.out", "saved output")
    stderr = workspace.call("run", "--dry_run", "-g", "a", "--skip_done", "job.py").stderr
    assert "the code has changed: sweep.out" in stderr


def test_a_linked_checkpoint_is_warned_of_and_a_config_group_is_kept(workspace):
    for name in ("model.pt", "conf/logs/default.yaml"):
        workspace.write(name)
    workspace.write(".gitignore", "*.pt")
    stderr = workspace.call("run", "--dry_run", "job.py").stderr
    assert "--output model.pt" in stderr
    assert "conf/logs" not in stderr


def test_a_bad_first_line_is_named(workspace):
    workspace.write("windows.sh", b"#!/bin/sh\r\ntrue\r\n", mode=0o755)
    assert "Windows line ends" in workspace.call("run", "windows.sh", code=2).stderr
    workspace.write("odd.sh", "#!/no/such/shell", mode=0o755)
    assert "interpreter" in workspace.run("odd.sh", code=1)[0]["message"]
