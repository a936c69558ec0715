"""Filling a job's working folder, and clearing it afterwards."""

import os
import shutil

import pytest

from caliban.snapshot import scan
from caliban.snapshot.store import Snapshot, SnapshotStore
from caliban.snapshot.workdir import Workdir
from tests.support.workspace import tree


def workdir(workspace, *args):
    store = SnapshotStore(workspace.root / "store")
    with store.lock():
        manifest = store.freeze(scan.scan_project(workspace.project))
    snapshot = Snapshot(store.root, manifest.digest(), workspace.project)
    return workspace.root / "work", Workdir(workspace.root / "work", snapshot, manifest, args)


def test_a_working_folder_is_a_real_copy_and_only_what_was_written_remains(workspace):
    workspace.write(".gitignore", "data")
    for name in ("data/x", "pkg/a.py", "pkg/same.txt", "checkpoints/in.pt", "checkpoints/other.pt"):
        workspace.write(name, "old")
    workspace.write("go.sh", mode=0o755)
    folder, work = workdir(workspace, "--resume=checkpoints/in.pt", "--out", "checkpoints")
    work.fill()
    assert os.listdir(folder / "checkpoints") == ["in.pt"]
    for name in ("pkg/a.py", "checkpoints/in.pt"):
        assert ((folder / name).lstat().st_nlink, (folder / name).is_symlink()) == (1, False)
    assert os.access(folder / "go.sh", os.X_OK)
    (folder / "pkg/same.txt").write_text("old")
    (folder / "new.txt").write_text("new")
    work.clear()
    assert tree(folder) == {"pkg/same.txt": b"old", "new.txt": b"new"}
    assert sorted(os.listdir(folder)) == ["new.txt", "pkg"]
    assert (workspace.project / "data/x").exists()


def test_clearing_never_follows_a_link_that_the_job_made(workspace):
    workspace.write("pkg/a.py")
    folder, work = workdir(workspace)
    work.fill()
    (folder / "pkg").rename(workspace.root / "moved")
    (folder / "pkg").symlink_to(workspace.root / "moved")
    work.clear()
    assert (workspace.root / "moved/a.py").exists()


@pytest.mark.parametrize(
    ("args", "is_copied"),
    [
        ("--resume out/step-48", True),
        ("--ckpt=out/step-48/", True),
        ("model.path=out/step-48", True),
        ("out/step-48", True),
        ("--resume_dir out", True),
        ("--output_dir out --resume_from_checkpoint out/step-48", True),
        ("--checkpoint_dir out/step-48", True),
        ("--output_dir out/step-48", False),
        ("trainer.default_root_dir=out/step-48", False),
        ("--save_weights out/step-48", False),
        ("--ckpt out", False),
    ],
)
def test_a_folder_is_copied_in_unless_the_job_is_to_write_there(workspace, args, is_copied):
    workspace.write("out/step-48/model.bin", "old")
    workspace.write("out/step-48/state/optimizer.bin", "old")
    folder, work = workdir(workspace, *args.split())
    work.fill()
    assert tree(folder / "out") == (tree(workspace.project / "out") if is_copied else {})
    shutil.rmtree(workspace.project / "out")
    (folder / "out/new").write_text("new")
    work.clear()
    assert tree(folder) == {"out/new": b"new"}
    assert os.listdir(folder / "out") == ["new"]
