"""The commands that look at jobs and change them."""

import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from caliban.testing.backend import fault_switch
from tests.lab import JOB, is_alive, kill, tree, until

pytestmark = pytest.mark.usefixtures("either_database")

JOB_KEYS = (
    "id experiment_id attempt retry_of restarts exit_code xgroup user platform status container "
    "code output_dir url reason message args params created started ended checked stale superseded"
)


def numbers(count):
    return ",".join(map(str, range(count)))


def test_status_and_show(lab):
    assert "No jobs yet" in lab.call("status").stdout
    sweep = ["--sweep", "lr=1e-3,3e-2", "--sweep", "epochs=5", "--sweep", "exit=0,4"]
    lab.run("-g", "g", *sweep, "job.py", code=1)

    groups, jobs = lab.call("status", "-g", "g").stdout.split("\n\n")
    assert "2 succeeded, 2 failed" in groups
    header, *rows = (line.split() for line in jobs.splitlines())
    assert header == ["JOB", "STATE", "TIME", "exit", "lr", "NOTE"]
    assert [row[4] for row in rows] == ["1e-3", "3e-2"] * 2

    assert [job["id"] for job in lab.json("status", "--state", "failed")] == [3, 4]
    assert [job["id"] for job in lab.json("status", "--max", "1")] == [4]
    job = lab.json("status", 3, 1)[1]
    assert set(job) == set(JOB_KEYS.split())
    assert (job["params"], job["platform"]) == ({"epochs": 5, "exit": 4, "lr": 0.001}, "LOCAL")
    times = [datetime.fromisoformat(job[key]) for key in ("created", "started", "ended", "checked")]
    assert times == sorted(times)
    assert all(time.tzinfo for time in times)

    shown = lab.json("show", 3)
    assert job.items() <= shown.items()
    steps = ["QUEUED", "SUBMITTING", "SUBMITTED", "RUNNING", "FAILED"]
    assert [step["status"] for step in shown["history"]] == steps
    text = lab.call("show", 3).stdout
    assert all(words in text for words in ("Exited with code 4", "--lr 1e-3", "| hello from job 3"))


def test_status_cached_asks_no_platform_and_watch_keeps_up(lab):
    lab.hold()
    assert lab.states() == ["RUNNING"]
    kill(*lab.supervisors())
    watcher = lab.start("status", "--watch", "--cached")
    until(lambda: "RUNNING" in watcher.stdout.readline())
    lab.release()
    until(lambda: not lab.keepers())
    assert lab.states("--cached") == ["RUNNING"]
    assert lab.states() == ["SUCCEEDED"]
    until(lambda: "SUCCEEDED" in watcher.stdout.readline())


def test_users_text_cannot_drive_the_terminal(lab):
    hostile = "\x1b]0;title\x07\x1b[2J\r%s{x}'"
    lab.write("job.py", "import sys; sys.exit(sys.argv[2])")
    said = [lab.caliban("run", "-g", hostile, "--sweep", f"a={hostile},b", "job.py", code=1)]
    said += [lab.call(*words) for words in (["status"], ["show", 1], ["logs", 1])]
    said.append(lab.call("resubmit", "-g", hostile, code=1))
    assert not {"\x1b", "\x07"} & set("".join(done.stdout + done.stderr for done in said))
    assert lab.json("status", "-g", hostile)[0]["xgroup"] == hostile


def test_stopping_a_group_of_a_hundred(lab):
    lab.hold("-g", "big", "--parallel", "3", "--sweep", f"a={numbers(100)}", running=3)
    lab.hold("-g", "other")
    (summary,) = [line for line in lab.call("status").stdout.splitlines() if line.startswith("big")]
    assert "3 running, 97 queued" in summary

    assert "Would stop 100 jobs" in lab.call("stop", "-g", "big", "--dry_run").stdout
    assert "Add --yes" in lab.call("stop", "-g", "big", code=1).stderr
    lab.call("stop", "-g", "big", input=b"n\n", code=1)
    assert "STOPPED" not in lab.states()

    assert lab.call("stop", "-g", "big", input=b"Y\n").stdout.endswith("100 stopped.\n")
    assert lab.stored_states() == ["STOPPED"] * 100 + ["RUNNING"]
    assert [run["id"] for run in lab.runs() if is_alive(run["pid"])] == [101]
    assert [job["id"] for job in lab.json("stop", "--yes")] == [101]
    assert lab.processes() == []


def test_stopping_one_job_leaves_the_rest_and_its_follower_says_so(lab):
    process = lab.start("run", "--sweep", "a=1,2", "job.py", "--", "--hold")
    until(lab.runs)
    lab.call("stop", "--yes", 1)
    lab.release()
    assert "1 succeeded, 1 stopped" in lab.finish(process, code=1).stdout


def test_a_stop_waits_out_an_outage(lab):
    lab.hold("--platform", "test")
    until(lambda: not lab.supervisors())
    fault_switch("unreachable").touch()
    assert "The stop is recorded" in lab.call("stop", "--yes", code=1).stderr
    assert is_alive(lab.pid(1))
    fault_switch("unreachable").unlink()
    until(lambda: lab.states() == ["STOPPED"])


def test_another_host_shows_a_job_as_last_seen_and_can_ask_for_a_stop(lab):
    elsewhere = {"CALIBAN_HOST": "login-node"}
    lab.hold("--sweep", "a=1,2")
    until(lambda: lab.stored_states()[0] == "RUNNING")
    seen = lab.call("status", "--json", env=elsewhere)
    assert [job["stale"] for job in json.loads(seen.stdout)] == [True, False]
    assert "paused" not in seen.stderr
    assert "only there" in lab.call("resume", env=elsewhere, code=1).stderr
    lab.call("stop", "--yes", env=elsewhere)
    until(lambda: lab.stored_states() == ["STOPPED"] * 2)
    assert not is_alive(lab.pid(1))


def test_wait(lab):
    lab.call("wait")
    lab.hold("-g", "g", "--sweep", "exit=0,1")
    assert "timed out" in lab.call("wait", "--timeout", "0.1s", code=1).stderr
    lab.release()
    lab.call("wait", 1)
    lab.call("wait", "-g", "g", code=1)
    lab.call("wait", code=1)


def test_resubmit_reruns_only_the_failures_and_each_point_counts_once(lab):
    lab.write("job.py", "import sys; print('old'); sys.exit(int(sys.argv[2]) < 3)")
    lab.run("-g", "g", "--parallel", "2", "--sweep", f"a={numbers(10)}", "job.py", code=1)
    assert len(lab.json("resubmit", "-g", "g", "--dry_run")) == 3
    assert len(lab.json("resubmit", "-g", "g", "--dry_run", "--all")) == 10
    lab.write("job.py", "print('fixed')")
    os.chdir(lab.root)

    jobs = json.loads(lab.caliban("resubmit", "-g", "g", "--json", input="y\n").stdout)
    assert [(j["retry_of"], j["attempt"], j["xgroup"], j["status"]) for j in jobs] == [
        (number, 2, "g", "SUCCEEDED") for number in (1, 2, 3)
    ]
    assert [lab.call("logs", job).stdout for job in (1, 11)] == ["old\n", "fixed\n"]
    assert "Nothing to resubmit" in lab.call("resubmit", "-g", "g", "--yes").stderr
    assert "10 succeeded  " in lab.call("status", "-g", "g").stdout
    assert len(lab.json("status")) == 13
    lab.call("wait", "-g", "g")


def test_racing_resubmits_make_one_attempt(lab):
    lab.run("-g", "g", "job.py", "--", "--exit", "1", code=1)
    lab.write("job.py")
    racers = [lab.start("resubmit", "-g", "g", "--yes") for _ in range(3)]
    assert not any("Traceback" in racer.communicate()[1] for racer in racers)
    assert lab.states() == ["FAILED", "SUCCEEDED"]


def test_resubmit_takes_a_new_timeout_and_refuses_a_job_under_way(lab):
    lab.hold("--timeout", "1h")
    assert "has not ended" in lab.call("resubmit", "--yes", 1, code=2).stderr
    lab.call("stop", "--yes")
    assert lab.json("resubmit", "--dry_run", 1)[0]["spec"]["timeout"] == 3600
    assert lab.json("resubmit", "--dry_run", "--timeout", "2h", 1)[0]["spec"]["timeout"] == 7200


def test_same_code_reports_how_the_packages_have_drifted(lab):
    metadata = lab.root / "site/toy-1.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    lab.env["PYTHONPATH"] = str(lab.root / "site")
    metadata.write_text("Name: toy\nVersion: 1.0\n")
    lab.run("job.py")
    metadata.write_text("Name: toy\nVersion: 2.0\n")
    assert ": toy 1.0 -> 2.0." in lab.caliban("resubmit", "--same_code", "--yes", 1).stderr


def test_fetch(lab):
    lab.write("job.py", "open('model.txt', 'w').write('trained')" + JOB)
    lab.hold()
    assert "still running" in lab.call("fetch", 1).stdout
    assert tree(lab.project / "outputs") == {"job-1/model.txt": b"trained"}
    lab.release()
    lab.call("wait")
    lab.write("model.txt", "the user's")
    assert "Replace model.txt" in lab.call("fetch", 1, ".", code=1).stderr
    assert (lab.project / "model.txt").read_text() == "the user's"
    lab.call("fetch", "--yes", 1, ".")
    assert (lab.project / "model.txt").read_text() == "trained"


def test_a_remote_jobs_log_outlives_its_platform_and_its_outputs_can_be_fetched(lab):
    lab.write("job.py", "open('model.txt', 'w').write('trained')" + JOB)
    assert "caliban fetch 1" in lab.caliban("run", "--platform", "test", "job.py").stdout
    assert lab.json("fetch", 1, "here")["files"] == ["model.txt"]
    fault_switch("unreachable").touch()
    assert lab.call("logs", 1).stdout == "hello from job 1\n"
    lab.call("delete", "--yes", 1, code=1)
    fault_switch("unreachable").unlink()
    lab.call("delete", "--yes", 1)
    assert tree(lab.home / "test-platform") == {}


def test_delete_and_gc(lab):
    lab.write("shared.txt", "in both snapshots")
    (old,) = lab.run("-g", "old", "job.py")
    lab.write("job.py", JOB + "# edited")
    lab.hold("-g", "new")
    assert "have not ended: 2" in lab.call("delete", "--yes", 1, 2, code=1).stderr
    assert "Would delete 1 job" in lab.call("delete", "--dry_run", "-g", "old").stdout
    assert lab.json("gc")["snapshots"] == 0

    lab.call("delete", "-g", "old", input=b"y\n")
    assert not Path(old["output_dir"]).parents[1].exists()
    assert "no group" in lab.call("status", "-g", "old", code=2).stderr
    assert lab.json("gc", "--dry_run") == lab.json("gc") != lab.json("gc")
    stored = tree(lab.home / "code").values()
    assert b"in both snapshots" in stored
    assert JOB.lstrip().encode() not in stored

    lab.call("stop", "--yes")
    lab.call("delete", "--yes", 2)
    assert lab.run("job.py")[0]["id"] == 3


def test_deleting_attempts_keeps_their_line_whole(lab):
    lab.run("-g", "g", "--retries", "3", "job.py", "--", "--exit", "1", code=1)
    lab.call("delete", "--yes", 2, 4)
    jobs = lab.json("status")
    assert [(j["id"], j["retry_of"], j["superseded"]) for j in jobs] == [
        (1, None, True),
        (3, 1, False),
    ]


def test_gc_leaves_another_historys_code_alone(lab):
    lab.run("job.py")
    assert lab.json("gc", env={"CALIBAN_DB_URL": f"sqlite:///{lab.root}/other.db"})["bytes"] == 0
    lab.caliban("resubmit", "--same_code", "--yes", 1)


def test_doctor(lab):
    checks = {check["check"]: check for check in lab.json("doctor")}
    assert all(check["ok"] for check in checks.values())
    assert ("postgresql:" if "CALIBAN_DB_URL" in os.environ else "intact") in checks["history"][
        "message"
    ]
    assert "no python" in lab.call("doctor", env={"PATH": "/nowhere"}, code=1).stdout


def test_launches_that_begin_in_one_second_get_groups_of_their_own(lab):
    stopped_clock = lab.rig(
        "caliban", "from caliban import home\nhome.default_xgroup = lambda: 'now'"
    )
    names = [lab.run("job.py", env=stopped_clock)[0]["xgroup"] for _ in range(2)]
    assert names == ["now", "now-2"]


def test_status_shows_the_running_job_of_a_long_queue(lab):
    lab.hold("--sweep", "n=" + ",".join(map(str, range(20))))
    assert "\n1 " in lab.call("status").stdout


def test_a_job_whose_folder_is_gone_is_not_said_to_have_written_nothing(lab):
    lab.run("job.py")
    shutil.rmtree(next(lab.home.glob("jobs/*")))
    for command in ("fetch", "logs"):
        assert "is gone" in lab.call(command, 1, code=1).stderr
    assert lab.json("show", 1)["outputs"] is None


def test_skip_done_says_what_changed(lab):
    lab.run("-g", "a", "job.py")
    lab.write("sweep.out", "saved output")
    said = lab.call("run", "--dry_run", "-g", "a", "--skip_done", "job.py").stderr
    assert "the code has changed: sweep.out" in said


def test_a_linked_checkpoint_is_warned_of_and_a_config_group_is_kept(lab):
    for name in ("model.pt", "conf/logs/default.yaml"):
        lab.write(name)
    lab.write(".gitignore", "*.pt")
    said = lab.call("run", "--dry_run", "job.py").stderr
    assert "--output model.pt" in said
    assert "conf/logs" not in said


def test_a_bad_first_line_is_named(lab):
    lab.write("windows.sh", b"#!/bin/sh\r\ntrue\r\n", mode=0o755)
    assert "Windows line ends" in lab.call("run", "windows.sh", code=2).stderr
    lab.write("odd.sh", "#!/no/such/shell", mode=0o755)
    assert "interpreter" in lab.run("odd.sh", code=1)[0]["message"]
