"""Metrics of real jobs, from their logs and files into the history."""

import shutil
from pathlib import Path

import pytest

from caliban.metrics.notices import NoticeKind
from caliban.metrics.settings import ReadingSettings
from caliban.store import metrics
from caliban.store.history import History
from caliban.store.metrics import XAxis
from caliban.store.records import Selection
from caliban.sync import ingestion
from caliban.sync.launches import Launches
from tests.support.workspace import DATA, restore_home

ALL = Selection()


@pytest.fixture
def launches(workspace):
    return Launches(History.open())


def values(workspace, job):
    found = workspace.json("metrics", job)
    return {name: [point["value"] for point in points] for name, points in found.items()}


def forget_metrics(workspace):
    """Leaves the history as if nobody had looked at the jobs."""
    workspace.sql("DELETE FROM metric_points")
    workspace.sql("DELETE FROM metric_readings")


def kinds_of_notices(launches):
    found = ingestion.notices(launches, ALL)
    return {job: [notice.kind for notice in notices] for job, notices in found.items()}


@pytest.mark.parametrize("platform", ["local", "test"])
def test_attempts_that_share_their_outputs_have_one_curve(workspace, platform):
    script = """
        if [ -e saved ]; then echo "epoch 3 val_loss=0.6"; echo 3,7 >> metrics.csv; exit; fi
        printf 'epoch %s val_loss=%s\\n' 1 0.9 2 0.2 3 0.1
        printf 'epoch,acc\\n1,5\\n2,6\\n3,99\\n4,99\\n' > metrics.csv; touch saved; exit 1
    """
    workspace.write("job.sh", script)
    workspace.run("--platform", platform, "--retries=1", "job.sh")
    assert values(workspace, 2) == {"val_loss": [0.9, 0.2, 0.6], "acc": [5, 6, 7]}
    assert values(workspace, 1) == {"val_loss": [0.9, 0.2, 0.1]}


@pytest.mark.parametrize("platform", ["local", "test"])
def test_a_jobs_files_are_told_from_the_projects_without_clocks(workspace, platform):
    workspace.write("metrics.csv", "step,acc\n1,0.99\n")
    workspace.write("old/results.csv", "step,f1\n1,0.99\n")
    script = """
        echo 1,0.5 >> metrics.csv
        printf 'step,loss\\n1,2\\n' > history.csv; touch -t 200001010000 history.csv
    """
    workspace.write("job.sh", script)
    workspace.commit()
    workspace.run("--platform", platform, "job.sh")
    assert values(workspace, 1) == {"acc": [0.5], "loss": [2]}


@pytest.mark.usefixtures("either_database")
def test_means_cuts_and_notices_are_stored_in_either_database(workspace):
    script = """
        mkdir f0 f1; printf 'step,acc\\n1,1\\n2,9\\n3,9\\n2,2\\n' > f0/metrics.csv
        printf 'step,acc\\n1,3\\n2,4\\n3,4,4\\n' > f1/metrics.csv; echo loss=nan
    """
    workspace.write("job.sh", script)
    workspace.run("job.sh")
    expected = {"acc": [2, 3], "f0/acc": [1, 2], "f1/acc": [3, 4], "loss": ["NaN"]}
    assert values(workspace, 1) == expected
    assert kinds_of_notices(Launches(History.open())) == {1: [NoticeKind.DAMAGED]}


def test_readers_that_race_over_remote_files_lose_nothing(workspace):
    script = 'for n in 0 1 2; do mkdir f$n; printf "step,acc\\n1,$n\\n" > f$n/metrics.csv; done'
    workspace.write("job.sh", script)
    workspace.run("--platform=test", "--parallel=2", "--sweep=n=1,2,3,4,5,6", "job.sh")
    forget_metrics(workspace)
    for copies in workspace.home.glob("jobs/*/*/metric-copies"):
        shutil.rmtree(copies)
    for reader in [workspace.start("results") for _ in range(3)]:
        workspace.finish(reader)
    expected = {"acc": 1, "f0/acc": 0, "f1/acc": 1, "f2/acc": 2}
    assert [job["metrics"] for job in workspace.json("results")] == [expected] * 6


@pytest.mark.parametrize("platform", ["local", "test"])
def test_settings_are_remembered_part_by_part(workspace, launches, platform):
    workspace.write("job.sh", "echo loss=1 acc=2; echo 'gap: 3'; printf 'w\\n4\\n' > a.dat")
    workspace.run("--platform", platform, "job.sh")
    ingestion.refresh(launches, ALL, ReadingSettings(files=["*.dat"]))
    ingestion.refresh(launches, ALL, ReadingSettings(ignored=["lo*"], wanted=["gap"]))
    assert values(workspace, 1) == {"acc": [2], "gap": [3], "w": [4]}
    ingestion.refresh(launches, ALL, ReadingSettings(files=[], ignored=[]))
    assert values(workspace, 1) == {"acc": [2], "gap": [3], "loss": [1]}


def test_the_objective_is_never_chatter_and_arguments_are_never_metrics(workspace, launches):
    workspace.write("job.sh", "echo gap: 3; echo epoch 1 tau=5 beam=4 loss=1")
    workspace.run("--minimize=gap", "--sweep=tau=5", "job.sh", "--", "--beam=4")
    assert values(workspace, 1) == {"gap": [3], "loss": [1]}
    explanation = ingestion.explain(launches, 1)
    assert [(each.name, each.step) for each in explanation.metrics] == [
        ("loss", "the epoch"),
        ("gap", "its position, from 0"),
    ]
    assert ["own arguments" in each.reason for each in explanation.passed_over] == [True, True]


def test_printed_points_have_the_time_at_which_they_were_printed(workspace, launches):
    script = """
        import glob, os, time
        times = os.path.join(os.environ["CALIBAN_HOME"], "jobs/*/1/log.times")
        print(f"loss={time.time()}")
        while not glob.glob(times):
            time.sleep(0.05)
        print(f"loss={time.time()}")
    """
    workspace.write("train.py", script)
    workspace.run("train.py")
    ingestion.refresh(launches, ALL)
    with launches.history.read() as connection:
        (job,) = metrics.results(connection, ALL)
        moments, printed = metrics.curve(connection, job, "loss", XAxis.TIME)
    assert printed[0] <= moments[0] + 0.01 <= printed[1] + 0.02
    assert len(moments) == 2
    assert moments[1] >= printed[1] - 0.02


def test_files_that_are_out_of_reach_are_named(workspace, launches):
    workspace.write("job.sh", "echo loss=1")
    jobs = workspace.run("--sweep=n=1,2,3", "job.sh")
    forget_metrics(workspace)
    shutil.rmtree(jobs[0]["output_dir"])
    shutil.rmtree(Path(jobs[1]["output_dir"]).parent)
    assert ingestion.refresh(launches, ALL) == ingestion.Shortfall()
    assert kinds_of_notices(launches) == {1: [NoticeKind.GONE], 2: [NoticeKind.GONE]}
    assert values(workspace, 1) == {"loss": [1]}


def test_a_colleagues_unread_job_is_named(workspace, monkeypatch, tmp_path):
    workspace.write("job.sh", "echo loss=1")
    workspace.run("job.sh")
    forget_metrics(workspace)
    monkeypatch.setenv("CALIBAN_DB_URL", f"sqlite:///{workspace.home}/history.db")
    monkeypatch.setenv("CALIBAN_HOME", str(tmp_path / "colleague"))
    launches = Launches(History.open())
    ingestion.refresh(launches, ALL)
    assert kinds_of_notices(launches) == {1: [NoticeKind.ELSEWHERE]}


def test_old_readings_are_read_again_where_they_can_be_and_kept_where_not(new_workspace):
    workspace = new_workspace
    restore_home(workspace, DATA / "home-0001")
    folder = workspace.home / "jobs/20261225-22ee71ad"
    (folder / "1/log").write_text("[val] step=1 loss=0.25\n")
    (folder / "2/log").unlink()
    shutil.move(folder / "3", workspace.root / "unmounted")
    assert values(workspace, 1) == {"val/loss": [0.25]}
    for job in (2, 3):
        point = {"step": 1, "value": 0.5, "source": "output", "restart": 0}
        assert workspace.json("metrics", job, "--sources") == {"loss": [point]}
    assert workspace.sql("SELECT count(*) FROM metric_chunks") == [(0,)]

    shutil.move(workspace.root / "unmounted", folder / "3")
    (folder / "3/log").write_text("step=1 acc=0.75\n")
    assert values(workspace, 3) == {"acc": [0.75]}


def test_a_newer_reader_reads_again_what_remains(workspace, monkeypatch):
    workspace.write("job.sh", "echo loss=1; printf 'step,acc\\n1,2\\n' > metrics.csv")
    (job,) = workspace.run("job.sh")
    assert values(workspace, 1) == {"loss": [1], "acc": [2]}
    outputs = Path(job["output_dir"])
    (outputs / "metrics.csv").unlink()
    (outputs.parent / "log").write_text("loss=3\n")
    assert values(workspace, 1) == {"loss": [1], "acc": [2]}
    for module in ("metrics.reading", "store.metrics", "sync.ingestion"):
        monkeypatch.setattr(f"caliban.{module}.VERSION", 1000)
    assert values(workspace, 1) == {"loss": [3], "acc": [2]}


def test_a_job_that_reports_nothing_loads_no_reader(workspace):
    workspace.write("job.sh", "true")
    workspace.run("job.sh")
    forget_metrics(workspace)
    code = """
import sys
from caliban.store.history import History
from caliban.store.records import Selection
from caliban.sync import ingestion
from caliban.sync.launches import Launches
before = [name for name in sys.modules if "metrics.read" in name]
ingestion.refresh(Launches(History.open()), Selection())
print(before, [name for name in sys.modules if name.startswith("caliban.metrics.readers.")])
"""
    assert workspace.python(code) == "[] ['caliban.metrics.readers.protocol']\n"
    assert workspace.sql("SELECT is_complete FROM metric_readings") == [(1,)]
