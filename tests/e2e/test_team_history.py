"""A history that several people share, on the test bed's PostgreSQL."""

import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from chaos_harness.proxy import Proxy
from tests.support import testbed, unix_users
from tests.support.unix_users import UnixUser
from tests.support.workspace import until

pytestmark = pytest.mark.full


@pytest.fixture
def workspace(new_workspace, postgres, monkeypatch):
    monkeypatch.setenv("CALIBAN_DB_URL", postgres)
    monkeypatch.setenv("LOGNAME", "first")
    return new_workspace


@pytest.mark.parametrize("host", ["the same", "another"])
def test_people_see_and_change_their_own_jobs_unless_they_say_whose(workspace, host):
    other = {"LOGNAME": "second", "CALIBAN_HOME": str(workspace.root / "second")}
    if host == "another":
        other["CALIBAN_HOST"] = host
    workspace.hold("-g", "mine")
    workspace.run("-g", "mine", "job.py", env=other)
    assert [job["id"] for job in workspace.json("status", "-g", "mine", env=other)] == [2]
    until(lambda: workspace.states() == ["RUNNING"])
    (theirs,) = workspace.json("status", "--user", "first", env=other)
    assert (theirs["status"], theirs["stale"]) == ("RUNNING", True)
    assert str(workspace.home) in workspace.call("logs", 1, env=other, code=1).stderr
    assert workspace.call("stop", "--yes", env=other).stdout == "Nothing to stop.\n"
    for command in ("stop", "delete", "resubmit"):
        assert "job of first's" in workspace.call(command, "--yes", 1, env=other, code=2).stderr
    # It exits with 0 only if the supervisor has carried the stop out by then.
    stop = workspace.start("stop", "--yes", "--user", "first", 1, env=other)
    assert stop.wait() == 1 or workspace.stored_states()[0] == "STOPPED"
    until(lambda: workspace.stored_states()[0] == "STOPPED")


def test_an_outage_mid_sweep_loses_nothing_and_shows_no_password(workspace, postgres):
    parts = urlsplit(postgres)
    proxy = Proxy((parts.hostname, parts.port))
    workspace.env["CALIBAN_DB_URL"] = (
        f"postgresql://postgres:hunter2@127.0.0.1:{proxy.port}{parts.path}"
    )
    run = workspace.start("run", "--sweep", "n=1,2,3", "job.py", "--", "--hold")
    until(workspace.runs)
    until(lambda: workspace.stored_states() == ["RUNNING", "QUEUED", "QUEUED"])
    notices = (line for line in run.stderr if not line.startswith("Still "))
    assert next(notices).startswith("Running 3 jobs")
    proxy.disconnect()
    workspace.release()
    refused = workspace.caliban("status", code=1).stderr
    assert "Cannot use the history" in next(notices)
    proxy.reconnect()
    ended = workspace.finish(run)
    assert [job["id"] for job in workspace.runs()] == [1, 2, 3]
    assert workspace.states() == ["SUCCEEDED"] * 3
    reports = workspace.call("doctor").stdout + workspace.call("show", 1).stdout
    assert "hunter2" not in refused + ended.stderr + reports
    proxy.close()


def test_first_ever_launches_at_once(workspace):
    for run in [workspace.start("run", "-g", "same", "job.py") for _ in range(4)]:
        workspace.finish(run)
    assert workspace.sql("SELECT count(DISTINCT experiment_id), count(*) FROM jobs") == [(1, 4)]


def test_a_name_that_many_share_is_pointed_out(workspace):
    assert "Set CALIBAN_USER" in workspace.call("status", env={"LOGNAME": "ubuntu"}).stderr
    own_name = {"LOGNAME": "ubuntu", "CALIBAN_USER": "own"}
    assert workspace.call("status", env=own_name).stderr == ""
    assert workspace.run("job.py", env=own_name)[0]["user"] == "own"


@pytest.fixture
def lab_folder():
    """A folder that the members of one Unix group share."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        shutil.chown(name, group=unix_users.GROUP)
        os.chmod(name, 0o2775)
        yield Path(name)


def test_two_unix_users_share_a_store_and_a_work_dir_and_nothing_else(workspace, lab_folder):
    one, two = (UnixUser(name, lab_folder, workspace.environ()) for name in ("games", "man"))
    for user in (one, two):
        script = f"print('by {user.name}'); open('{user.name}.txt', 'w').write('made')"
        (user.project / "train.py").write_text(script)
    one.caliban("run", "train.py")
    two.caliban("run", "train.py")
    for words in (("logs", 1), ("diff", 1, 2), ("fetch", 1), ("checkout", 1)):
        said = two.caliban(*words, code=1).stderr
        assert f"{one.home}/.caliban on" in said and "--artifact_store" in said

    two.caliban("delete", "--user=games", "--yes", 1)
    assert len(list(one.home.glob(".caliban/jobs/*/1"))) == 1
    assert "the files of 1 deleted job" in one.caliban("gc").stdout
    assert not list(one.home.glob(".caliban/jobs/*"))

    work_dir = lab_folder / "work"
    for user in (one, two):
        user.caliban("run", "--work_dir", work_dir, "train.py")
    assert two.caliban("logs", 3).stdout == "by games\n"
    assert "+print('by man')" in one.caliban("diff", 3, 4).stdout
    assert (work_dir / "caliban").stat().st_mode & 0o7777 == 0o2775
    assert {path.group() for path in work_dir.rglob("*")} == {unix_users.GROUP}
    assert (one.home / ".caliban").stat().st_mode & 0o777 == 0o700

    store = lab_folder / "store"
    store.mkdir()
    store.chmod(0o2775)
    one.caliban("run", "--artifact_store", store, "train.py")
    two.caliban("run", "--from", 5, "--yes")
    assert "games.txt" in one.caliban("fetch", 6, "--json").stdout
    two.caliban("delete", "--user=games", "--yes", 5)
    assert not list(store.glob("jobs/*/5"))


def test_a_stop_that_only_a_colleague_can_deliver_says_so(workspace, lab_folder):
    testbed.need("SLURM_CONF")
    workspace.hold("--platform=slurm")
    until(lambda: not workspace.supervisors())
    colleague = UnixUser("games", lab_folder, workspace.environ())
    assert "Slurm jobs from" in colleague.caliban("status", "--user=first").stderr
    said = colleague.caliban("stop", "--user=first", "--yes", code=1).stderr
    assert "Requested, but not stopped: job 1" in said
    until(lambda: workspace.states() == ["STOPPED"])
