"""Finding what changed behind a job's links, without walking a data set."""

import os

from caliban.snapshot import linked_writes
from tests.support.workspace import until


def a_later_time(workspace):
    """A time of the filesystem's clock that is after all that has been written so far."""
    clock = workspace.evidence / "clock"

    def now():
        clock.touch()
        return clock.stat().st_ctime_ns

    before = now()
    until(lambda: now() > before)
    return now()


def test_files_that_were_written_and_folders_that_lost_one_are_found(workspace):
    for name in ("cache/a/old", "cache/b/gone", "cache/same", "model.pt", "env/pyvenv.cfg"):
        workspace.write(name)
    since = a_later_time(workspace)
    for name in ("cache/a/new", "model.pt", "env/x", "cache/__pycache__/a.pyc"):
        workspace.write(name, "new")
    (workspace.project / "cache/b/gone").unlink()
    changed = linked_writes.changed_since(workspace.project, ["cache", "model.pt", "env"], since)
    assert changed == (["cache/a/new", "cache/b", "model.pt"], [])


def test_a_large_data_set_is_not_walked(workspace, monkeypatch):
    monkeypatch.setattr(linked_writes, "MIN_ENTRIES", 50)
    monkeypatch.setattr(linked_writes, "LARGE_FOLDER_ENTRIES", 20)
    for number in range(200):
        workspace.write(f"flat/{number}")
        workspace.write(f"nested/{number % 20}/{number}")
    since = a_later_time(workspace)
    workspace.write("flat/new")
    looked_at = []
    real_stat = os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: looked_at.append(path) or real_stat(path))
        changed = linked_writes.changed_since(workspace.project, ["flat", "nested"], since)
    assert changed == (["flat"], ["flat", "nested"])
    assert len(looked_at) <= 50

    workspace.write("nested/19/199", "overwritten")
    workspace.write("flat/7", "overwritten")
    after_a_longer_job = linked_writes.changed_since(
        workspace.project, ["flat", "nested"], since, 2
    )
    assert after_a_longer_job == (["flat/7", "flat/new", "nested/19/199"], [])
