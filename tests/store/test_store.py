"""The database: its versions, its use by many processes, and its failures."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from caliban._os import waiting
from caliban.history.types import Base, JobStatus
from caliban.states import FINAL, may_become
from caliban.store import queries, schema, sqlite, transitions
from caliban.store.history import History
from caliban.store.records import Selection
from tests.support.workspace import kill, until


def test_the_migrations_build_the_tables_at_the_stated_version(either_database):
    with History.open().read() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, Base.metadata) == []
        assert context.get_current_revision() == schema.VERSION


def test_a_final_state_never_changes_and_a_late_observation_never_moves_a_job_back():
    assert not any(may_become(old, new) for old in FINAL for new in JobStatus)
    assert not may_become(JobStatus.RUNNING, JobStatus.SUBMITTED)
    assert [old for old in JobStatus if may_become(old, JobStatus.QUEUED)] == ["SUBMITTING"]


def test_the_loser_of_a_race_changes_nothing(workspace, either_database):
    workspace.hold("--retries", "1")
    kill(*workspace.supervisors())
    history = History.open()
    with history.write() as connection:
        (job,) = queries.in_flight(connection, Selection())
        for status in (JobStatus.FAILED, JobStatus.FAILED, JobStatus.SUCCEEDED):
            transitions.apply(connection, [transitions.Change(job, status, {})])
    assert workspace.stored_states() == ["FAILED", "QUEUED"]


def test_a_refusal_stops_and_marks_only_the_queued_jobs(workspace, either_database):
    workspace.hold("--sweep=a=1,2")
    kill(*workspace.supervisors())
    with History.open().write() as connection:
        transitions.stop_refused(connection, launch_id=1, refusal="No quota.")
        running, refused = queries.job_records(connection, Selection())
    assert not running.status.is_terminal()
    assert "refused" not in running.details
    assert (refused.status, refused.reason) == ("STOPPED", "stopped")
    assert (refused.message, refused.details) == ("Never submitted. No quota.", {"refused": True})


def test_a_long_report_never_shows_a_failure_without_its_retry(
    workspace, either_database, monkeypatch
):
    workspace.hold("--retries=1", "--parallel=2", "--sweep=a=1,2", running=2)
    kill(*workspace.supervisors())
    monkeypatch.setattr(queries, "_PAGE", 1)
    history = History.open()
    with history.read() as reader:
        report = queries.job_records(reader, Selection())
        next(report)
        with history.write() as writer:
            (job,) = queries.in_flight(writer, Selection(ids=[2]))
            transitions.apply(writer, [transitions.Change(job, JobStatus.FAILED, {})])
        assert [job.status for job in report] == ["FAILED", "QUEUED"]


@pytest.mark.parametrize("count", [6, pytest.param(32, marks=pytest.mark.full)])
def test_first_ever_launches_at_once_while_status_loops(new_workspace, count):
    launches = [new_workspace.start("run", "-g", "g", "--detach", "job.py") for _ in range(count)]
    while any(launch.poll() is None for launch in launches):
        assert "locked" not in new_workspace.caliban("status").stderr
    for launch in launches:
        new_workspace.finish(launch)
    new_workspace.call("wait", "-g", "g")
    assert new_workspace.states() == ["SUCCEEDED"] * count
    for table in ("experiment_groups", "container_specs", "experiments", "job_specs"):
        assert new_workspace.sql(f"SELECT count(*) FROM {table}") == [(1,)]


@pytest.mark.parametrize("size", [0, 50, 8192])
def test_a_truncated_history_is_reported_and_logs_stay_readable(new_workspace, size):
    new_workspace.run("job.py")
    database = new_workspace.home / "history.db"
    os.truncate(database, size)
    for words in (["status"], ["run", "job.py"]):
        assert "is damaged" in new_workspace.caliban(*words, code=1).stderr
    assert new_workspace.caliban("logs", 1).stdout == "hello from job 1\n"
    assert (database.stat().st_size, len(new_workspace.runs())) == (size, 1)
    database.rename(new_workspace.home / "aside")
    assert new_workspace.states() == []


def test_a_network_filesystem_gets_the_rollback_journal(workspace, monkeypatch):
    workspace.home = workspace.root / "on-a-local-disk"
    workspace.env["CALIBAN_HOME"] = str(workspace.home)
    assert "journal mode wal" in workspace.caliban("doctor").stdout
    mounts = workspace.root / "mounts"
    mounts.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/homes {workspace.home} nfs4 rw 0 0\n")
    on_nfs = f"""
        import pathlib, caliban.store.sqlite
        caliban.store.sqlite._MOUNTS = pathlib.Path({str(mounts)!r})
    """
    workspace.env |= workspace.rig("caliban", on_nfs)
    assert len(workspace.run("--parallel", "2", "--sweep", "a=1,2,3", "job.py")) == 3
    assert workspace.sql("PRAGMA journal_mode") == [("delete",)]
    monkeypatch.setattr(sqlite, "_MOUNTS", workspace.root / "no /proc")
    assert sqlite.journal_mode(workspace.home / "history.db") == "wal"


@pytest.mark.full
def test_a_full_disk_is_reported_and_loses_nothing(new_workspace):
    workspace = new_workspace
    workspace.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", workspace.home], check=True)
    try:
        workspace.hold("--sweep", "a=1,2,3")
        with pytest.raises(OSError), open(workspace.home / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        workspace.release()
        until(lambda: not workspace.processes("job.py"))
        assert "Free some space" in workspace.caliban("run", "job.py", code=1).stderr
        assert workspace.caliban("logs", 1).stdout == "hello from job 1\n"
        (workspace.home / "filler").unlink()
        workspace.caliban("wait")
        assert [run["id"] for run in workspace.runs()] == [1, 2, 3]
    finally:
        workspace.close()
        subprocess.run(["umount", "--lazy", workspace.home], check=True)


@pytest.mark.full
def test_jobs_wait_for_space_in_their_work_dir_rather_than_fail(workspace):
    disk = workspace.root / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    try:
        workspace.write("code.bin", os.urandom(2**20))
        (disk / "filler").write_bytes(bytes(5 * 2**19))
        workspace.caliban("run", "--detach", "--work_dir", disk, "--sweep", "a=1,2", "job.py")
        until(lambda: "Waiting for space" in (workspace.json("show", 1)["message"] or ""))
        (disk / "filler").unlink()
        workspace.caliban("wait")
    finally:
        workspace.close()
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_reports_do_not_wait_for_a_long_write(workspace, either_database):
    workspace.hold()
    kill(*workspace.supervisors())
    workspace.release()
    until(lambda: not workspace.shims())
    with History.open().long_write():
        for command in (["show", 1], ["logs", 1], ["results"], ["status"]):
            notice = workspace.caliban(*command).stderr
        assert "as last seen" in notice
        assert workspace.json("status")[0]["stale"]
    assert workspace.states() == ["SUCCEEDED"]


def test_a_history_from_a_newer_release_is_refused(workspace, either_database):
    workspace.call("status")
    workspace.sql("UPDATE alembic_version SET version_num = '9999'")
    assert "Upgrade Caliban" in workspace.call("status", code=1).stderr


def test_a_history_of_googles_caliban_is_left_untouched(workspace):
    old = workspace.root / "caliban.db"
    with closing(sqlite3.connect(old)) as connection:
        connection.execute("CREATE TABLE container_specs (id INTEGER)")
    before = old.read_bytes()
    error = workspace.call("status", env={"CALIBAN_DB_URL": f"sqlite:///{old}"}, code=1).stderr
    assert "Google's Caliban" in error
    assert old.read_bytes() == before


@pytest.mark.parametrize("url", ["sqlite://", "mysql://me:s3cret@host/db", "s3cret"])
def test_an_unusable_url_is_refused_and_never_repeated(workspace, url):
    error = workspace.call("run", "job.py", env={"CALIBAN_DB_URL": url}, code=2).stderr
    assert "CALIBAN_DB_URL" in error
    assert "s3cret" not in error


def test_a_relative_url_names_one_file_for_every_process(workspace):
    workspace.env["CALIBAN_DB_URL"] = "sqlite:///../my history.db"
    workspace.run("job.py")
    assert workspace.states() == ["SUCCEEDED"]
    assert (workspace.root / "my history.db").exists()
    assert workspace.stored_states() == []


def test_a_backup_ends_and_is_of_one_moment_though_another_process_keeps_writing(
    tmp_path, empty_history, monkeypatch
):
    database, copy = shutil.copy(empty_history, tmp_path), tmp_path / "copy.db"
    steps = []

    class WritesAtEachStep(waiting.Progress):
        def __setattr__(self, name, value):
            if name == "done":
                assert value > max(steps, default=0), "the copy has started again"
                steps.append(value)
                with closing(sqlite3.connect(database, timeout=0)) as writer, writer:
                    writer.execute("INSERT INTO identity VALUES (?)", (value,))

    monkeypatch.setattr(sqlite, "_PAGES_AT_ONCE", 10)
    sqlite.back_up(Path(database), copy, WritesAtEachStep())
    assert len(steps) > 2
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("SELECT count(*) FROM identity").fetchall() == [(1,)]
