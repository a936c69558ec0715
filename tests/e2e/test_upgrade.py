"""Upgrades in the middle of a sweep: the last release starts it, and today's code replaces it."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.e2e.test_distributed import REPLICA, TORCH
from tests.support import testbed
from tests.support.workspace import ROOT, kill, tree, until

pytestmark = pytest.mark.full

RELEASE = "e959fbd"
EXIT_CODES = [0, 3, 0, 5, 0]
SWEEP = ("--sweep", f"exit={','.join(map(str, EXIT_CODES))}")
RESULTS = [("FAILED" if code else "SUCCEEDED", code) for code in EXIT_CODES]
# A distributed job whose second worker fails.
FAILING_REPLICAS = ("replica.py", "--", json.dumps({"worker-0": ["hold"], "worker-1": [7]}))
# The modules that the release starts by name.
RELEASED_SUPERVISOR = "caliban.launch.supervisor"
RELEASED_SHIM = "caliban.platform.local.keeper"
# It reports one metric in its log and one in a file, and leaves a model.
TRAIN = """
import argparse, pathlib, sys
from settings import EDITION
parser = argparse.ArgumentParser()
parser.add_argument("--exit", type=int, default=0)
code = parser.parse_args().exit
for step in (1, 2, 3):
    print(f"step={step} loss={(code + EDITION) / step}")
pathlib.Path("metrics.csv").write_text(f"step,val_acc\\n1,0.{EDITION}\\n2,0.{EDITION}{code}5\\n")
pathlib.Path("model.txt").write_text(f"edition {EDITION}")
sys.exit(code)
"""


class Installation:
    """A virtual environment with a Caliban of its own, which borrows our dependencies."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self._python = folder / "bin/python"
        self._packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        dependencies = [path for path in sys.path if path.endswith("-packages")]
        (self._packages / "dependencies.pth").write_text("\n".join(dependencies))
        self.command = folder / "bin/caliban"
        self.command.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self._python))} -m caliban "$@"')
        self.command.chmod(0o755)

    def install_release(self):
        archive = self._packages / "release.tar"
        testbed.output("git", "-C", ROOT, "archive", f"--output={archive}", RELEASE, "caliban")
        testbed.output("tar", "-xf", archive, "-C", self._packages)
        imported = testbed.output(self._python, "-c", "import caliban; print(caliban.__file__)")
        assert Path(imported).is_relative_to(self._packages)

    def upgrade(self):
        """As pip does it: the old files go, and the new ones take their place."""
        shutil.rmtree(self._packages / "caliban")
        shutil.copytree(ROOT / "caliban", self._packages / "caliban")


@pytest.fixture
def workspace(new_workspace):
    """The release must make the history itself."""
    new_workspace.write("replica.py", REPLICA)
    return new_workspace


@pytest.fixture
def installation(workspace, monkeypatch):
    """`workspace.caliban` runs this installation, which is the release until it is upgraded."""
    installation = Installation(workspace.root / "venv")
    installation.install_release()
    monkeypatch.setattr("tests.support.workspace.CALIBAN", str(installation.command))
    return installation


def ask(workspace, *words, code=0):
    return json.loads(workspace.caliban(*words, "--json", code=code).stdout)


def results(jobs):
    return [(job["status"], job["exit_code"]) for job in jobs]


def ids_that_ran(workspace):
    """A job that ran twice is listed twice."""
    return sorted(run["id"] for run in workspace.runs())


def test_all_that_the_release_stored_opens(workspace, installation, either_database):
    workspace.write("train.py", TRAIN)
    workspace.write("settings.py", "EDITION = 1")
    workspace.run("-g", "first", "--retries", 1, "--sweep", "exit=0,3", "train.py", code=1)
    editions = [tree(workspace.project)] * 3
    workspace.write("settings.py", "EDITION = 2")
    workspace.run("-g", "second", "--work_dir", workspace.root / "scratch", "train.py")
    workspace.hold("-g", "stopped", "--sweep", "a=1,2")
    workspace.caliban("stop", "--yes")
    editions += [tree(workspace.project)] * 3
    workspace.write("settings.py", "EDITION = 3")
    ids = range(1, 7)
    jobs = [ask(workspace, "show", job) for job in ids]
    logs = [workspace.caliban("logs", job).stdout for job in ids]
    metrics = [ask(workspace, "metrics", job) for job in ids]
    states = ["SUCCEEDED", "FAILED", "FAILED", "SUCCEEDED", "STOPPED", "STOPPED"]
    assert [job["status"] for job in jobs] == states
    assert [len(metrics[3][name]) for name in ("loss", "val_acc")] == [3, 2]
    assert workspace.sql("SELECT version_num FROM alembic_version") == [("0001",)]
    # With its file gone, job 4's val_acc is only in the history.
    Path(jobs[3]["output_dir"], "metrics.csv").unlink()
    jobs[3] = ask(workspace, "show", 4)
    installation.upgrade()

    for job, log, points, code in zip(jobs, logs, metrics, editions, strict=True):
        shown = workspace.json("show", job["id"])
        assert {key: shown[key] for key in job} == job
        assert workspace.call("logs", job["id"]).stdout == log
        assert workspace.json("metrics", job["id"]) == points
        checkout = workspace.root / f"checkout-{job['id']}"
        workspace.call("checkout", job["id"], checkout)
        assert tree(checkout) == code
    (again,) = ask(workspace, "resubmit", "--yes", "--same_code", 1)
    assert Path(again["output_dir"], "model.txt").read_text() == "edition 1"


def test_a_local_sweep_goes_on_under_the_released_supervisor(workspace, installation):
    workspace.hold("--parallel", 2, *SWEEP, running=2)
    installation.upgrade()
    assert [job["status"] for job in ask(workspace, "status")] == ["RUNNING"] * 2 + ["QUEUED"] * 3

    workspace.release()
    until(lambda: not workspace.processes(RELEASED_SUPERVISOR))
    if "QUEUED" in workspace.stored_states():  # It may give up a history that has been migrated.
        workspace.caliban("resume", code=1)
    assert results(ask(workspace, "wait", code=1)) == RESULTS
    assert ids_that_ran(workspace) == [1, 2, 3, 4, 5]
    assert workspace.caliban("logs", 2).stdout == "hello from job 2\n"


def test_resume_finishes_a_local_sweep_whose_released_shims_still_run(workspace, installation):
    workspace.hold("--parallel", 2, *SWEEP, running=2)
    kill(*workspace.processes(RELEASED_SUPERVISOR))
    installation.upgrade()
    assert "paused" in workspace.caliban("status").stderr

    workspace.caliban("resume", "--detach")
    workspace.release()
    assert results(ask(workspace, "wait", code=1)) == RESULTS
    assert ids_that_ran(workspace) == [1, 2, 3, 4, 5]


def test_stop_reaches_a_job_under_a_released_shim(workspace, installation):
    workspace.hold()
    installation.upgrade()
    workspace.caliban("stop", "--yes")
    assert workspace.stored_states() == ["STOPPED"]
    assert workspace.processes("job.py") == []


def test_a_released_supervisor_starts_todays_shim_and_replica_runner(workspace, installation):
    # A supervisor starts its first shim only when its job has a GPU, and job 1 has the only one.
    workspace.env["CUDA_VISIBLE_DEVICES"] = "5"
    workspace.hold()
    workspace.hold("--sweep", "exit=3", running=0)
    workspace.caliban("run", "--detach", *TORCH, "--gpus", 0.5, *FAILING_REPLICAS)
    waiting = "SELECT id FROM jobs WHERE reason = 'waiting_for_gpu' ORDER BY id"
    until(lambda: workspace.sql(waiting) == [(2,), (3,)])
    released_shims = set(workspace.processes(RELEASED_SHIM))
    assert len(released_shims) == 1
    installation.upgrade()

    workspace.release(1)
    workspace.await_runs(2)
    assert set(workspace.processes(RELEASED_SHIM)) - released_shims
    until(lambda: list(workspace.home.glob("jobs/*/*/log.times")))  # Only today's shim writes it.
    workspace.release(2)
    # No command of today's has run, so the released supervisors have stored these themselves.
    until(lambda: workspace.stored_states() == ["SUCCEEDED", "FAILED", "FAILED"])

    jobs = ask(workspace, "status")
    assert [job["exit_code"] for job in jobs] == [0, 3, 7]
    assert jobs[2]["message"] == "worker-1: Exited with code 7."
    assert ids_that_ran(workspace) == [1, 2]
    assert workspace.caliban("logs", 3, "--replica", "worker-1").stdout.count('"RANK": "1"') == 1


def test_slurm_jobs_that_were_pending_run_under_todays_shim(workspace, installation):
    testbed.need("SLURM_CONF")
    held = ("run", "--detach", "--platform", "slurm", "--sbatch_arg=--hold")
    workspace.caliban(*held, *SWEEP, "job.py")
    workspace.caliban(*held, "--setup", "(exit 9)", "job.py")
    workspace.caliban(*held, *TORCH, "--grace", 1, *FAILING_REPLICAS)
    until(lambda: workspace.stored_states() == ["SUBMITTED"] * 7)
    slurm_ids = [ask(workspace, "show", job)["details"]["slurm_id"] for job in (1, 6, 7)]
    assert workspace.runs() == []
    installation.upgrade()

    for slurm_id in slurm_ids:
        array_id, _, _ = slurm_id.partition("_")
        testbed.output("scontrol", "release", array_id)
    *sweep, bad_setup, distributed = ask(workspace, "wait", *range(1, 8), code=1)
    assert results(sweep) == RESULTS
    assert bad_setup["message"] == "Could not start: a --setup line exited with code 9"
    assert distributed["message"] == "worker-1: Exited with code 7."
    assert ids_that_ran(workspace) == [1, 2, 3, 4, 5]


def test_a_shared_history_is_not_migrated_under_a_colleagues_running_jobs(
    workspace, postgres, monkeypatch
):
    monkeypatch.setenv("CALIBAN_DB_URL", postgres)
    release = Installation(workspace.root / "release")
    release.install_release()
    colleague = workspace.environ(LOGNAME="colleague")
    start = [release.command, "run", "--detach", *SWEEP, "job.py", "--", "--hold"]
    subprocess.run(start, env=colleague, check=True)
    workspace.await_runs(1)
    workspace.env["CALIBAN_USER"] = "upgraded"

    said = workspace.call("status", code=1).stderr
    assert "colleague still has jobs under way" in said and "caliban migrate" in said
    asked = workspace.call("migrate", code=1).stderr
    subprocess.run([release.command, "status"], env=colleague, check=True)
    testbed.output(*shlex.split(asked.partition("take a backup first: ")[2].splitlines()[0]))
    assert "CREATE TABLE public.jobs" in (workspace.project / "caliban-backup.sql").read_text()

    done = workspace.json("migrate", "--yes")
    assert (done["from"], done["migrated"], done["active"][0]["jobs"]) == ("0001", True, 5)
    assert "up to date" in workspace.call("migrate").stdout
    workspace.release()
    jobs = json.loads(workspace.caliban("wait", "--user=colleague", "--json", code=1).stdout)
    assert [(job["status"], job["exit_code"]) for job in jobs] == RESULTS
