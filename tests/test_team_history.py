"""A history that several people share, on the test bed's PostgreSQL."""

from urllib.parse import urlsplit

import pytest

from storm.wire import Wire
from tests.lab import until

pytestmark = pytest.mark.full


@pytest.fixture
def lab(new_lab, postgres, monkeypatch):
    monkeypatch.setenv("CALIBAN_DB_URL", postgres)
    monkeypatch.setenv("LOGNAME", "first")
    return new_lab


@pytest.mark.parametrize("host", ["the same", "another"])
def test_people_see_and_change_their_own_jobs_unless_they_say_whose(lab, host):
    other = {"LOGNAME": "second", "CALIBAN_HOME": str(lab.root / "second")}
    other |= {"CALIBAN_HOST": host} if host == "another" else {}
    lab.hold("-g", "mine")
    lab.run("-g", "mine", "job.py", env=other)
    assert [job["id"] for job in lab.json("status", "-g", "mine", env=other)] == [2]
    until(lambda: lab.states() == ["RUNNING"])
    (theirs,) = lab.json("status", "--user", "first", env=other)
    assert (theirs["status"], theirs["stale"]) == ("RUNNING", True)
    assert str(lab.home) in lab.call("logs", 1, env=other, code=1).stderr
    assert lab.call("stop", "--yes", env=other).stdout == "Nothing to stop.\n"
    for command in ("stop", "delete", "resubmit"):
        assert "job of first's" in lab.call(command, "--yes", 1, env=other, code=2).stderr
    lab.call("stop", "--yes", "--user", "first", 1, env=other)
    until(lambda: lab.stored_states()[0] == "STOPPED")


def test_an_outage_mid_sweep_loses_nothing_and_shows_no_password(lab, postgres):
    parts = urlsplit(postgres)
    wire = Wire((parts.hostname, parts.port))
    lab.env["CALIBAN_DB_URL"] = (
        f"postgresql://postgres:hunter2@127.0.0.1:{wire.address[1]}{parts.path}"
    )
    run = lab.start("run", "--sweep", "n=1,2,3", "job.py", "--", "--hold")
    until(lambda: lab.stored_states() == ["RUNNING", "QUEUED", "QUEUED"] if lab.runs() else None)
    run.stderr.readline()
    wire.cut()
    lab.release()
    refused = lab.caliban("status", code=1).stderr
    assert "Cannot use the history" in run.stderr.readline()
    wire.mend()
    ended = lab.finish(run)
    assert ([each["id"] for each in lab.runs()], lab.states()) == ([1, 2, 3], ["SUCCEEDED"] * 3)
    assert (
        "hunter2"
        not in refused + ended.stderr + lab.call("doctor").stdout + lab.call("show", 1).stdout
    )
    wire.close()


def test_first_ever_launches_at_once(lab):
    for run in [lab.start("run", "-g", "same", "job.py") for _ in range(4)]:
        lab.finish(run)
    assert lab.sql("SELECT count(DISTINCT experiment_id), count(*) FROM jobs") == [(1, 4)]
