"""Which paths of a project are frozen, linked or emptied."""

import os
from pathlib import Path

import pytest

from caliban.errors import UsageError
from caliban.snapshot import scan
from caliban.snapshot.scan import PathAction


def actions(workspace, **options):
    found = scan.scan_project(workspace.project, **options).paths
    return {
        path: action.name
        for action in PathAction
        if action is not PathAction.ENTER
        for path in found[action]
    }


@pytest.mark.parametrize("with_git", [True, False])
def test_what_is_frozen_linked_and_emptied(workspace, with_git):
    workspace.write(".gitignore", "data/\n*.ckpt\n*.so\nlocal.yaml\n")
    workspace.write(".calibanignore", "notes\n!local.yaml\n")
    for name in [
        "data/x",
        "notes/a",
        "local.yaml",
        "pkg/fast.so",
        "pkg/logs/__init__.py",
        "pkg/__pycache__/a.pyc",
        "checkpoints/.gitkeep",
        "checkpoints/last.ckpt",
        "out-char/a",
        "exp/runs/a",
        "env/pyvenv.cfg",
        ".env",
        ".env.example",
        "certs/site.pem",
    ]:
        workspace.write(name)
    (workspace.project / "scratch").symlink_to(workspace.evidence)
    (workspace.project / "train.py").symlink_to(workspace.project / "job.py")
    os.mkfifo(workspace.project / "pipe")
    if with_git:
        workspace.commit()
    workspace.write("uncommitted.py")
    frozen = ".gitignore .calibanignore job.py local.yaml pkg/logs/__init__.py uncommitted.py"
    expected = {
        **dict.fromkeys([*frozen.split(), ".env.example"], "FREEZE"),
        **dict.fromkeys(["data", "notes", "pkg/fast.so", "env", "scratch", "pipe"], "LINK"),
        **dict.fromkeys([".env", "certs/site.pem"], "SECRET"),
        "train.py": "ALIAS",
        "checkpoints": "EMPTY",
    }
    if with_git:
        # These output folders now hold tracked files, which are frozen.
        expected |= {".git": "LINK", "out-char/a": "FREEZE", "exp/runs/a": "FREEZE"}
    else:
        expected |= {"out-char": "EMPTY", "exp/runs": "EMPTY"}
    assert actions(workspace) == expected


def test_nothing_is_linked_inside_an_output_folder_with_tracked_files(workspace):
    workspace.write(".gitignore", "*.ckpt")
    workspace.write("checkpoints/README.md")
    workspace.write("checkpoints/last.ckpt")
    workspace.commit()
    found = actions(workspace)
    assert (found["checkpoints/README.md"], found["checkpoints/last.ckpt"]) == ("FREEZE", "ABSENT")


def test_a_project_in_an_ignored_folder_of_a_repository_is_still_frozen(workspace):
    workspace.write(".gitignore", "ignored/")
    workspace.commit()
    workspace.write("ignored/a/train.py")
    paths = scan.scan_project(workspace.project / "ignored/a").paths
    assert paths[PathAction.FREEZE] == ["train.py"]


def test_large_files_and_folders_are_linked_but_code_beside_them_is_not(workspace, monkeypatch):
    monkeypatch.setattr(scan, "LARGE_FOLDER_FILES", 5)
    for number in range(6):
        workspace.write(f"src/pkg/images/{number}/a.png")
    workspace.write("src/pkg/model.py")
    os.truncate(workspace.write("weights.bin"), scan.LARGE_FILE + 1)
    assert actions(workspace) == {
        "job.py": "FREEZE",
        "src/pkg/model.py": "FREEZE",
        "src/pkg/images": "LINK",
        "weights.bin": "LINK",
    }
    monkeypatch.setattr(scan, "MAX_FILES", 1)
    with pytest.raises(UsageError, match="over the limit"):
        actions(workspace)


def test_link_and_output_override_the_rules_and_the_script_is_always_frozen(workspace):
    workspace.write(".gitignore", "data/\nscratch/\nmodel.pt")
    for name in ("data/raw/a", "data/cache/a", "logs/a", "runs/base/a", "runs/b", "model.pt"):
        workspace.write(name)
    workspace.write("scratch/try.py")
    named = {"link": ["logs/", "./runs/base"], "output": ["data/cache", "model.pt"]}
    assert actions(workspace, keep=["scratch/try.py"], **named) == {
        **dict.fromkeys([".gitignore", "job.py", "scratch/try.py"], "FREEZE"),
        **dict.fromkeys(["data/raw", "logs", "runs/base"], "LINK"),
        **dict.fromkeys(["model.pt", "runs/b"], "ABSENT"),
        "data/cache": "EMPTY",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_key_is_recognised_by_its_content_in_any_encoding(workspace, encoding):
    workspace.write("a.json", '{"type": "service_account"}'.encode(encoding))
    workspace.write("b.txt", "-----BEGIN RSA PRIVATE KEY-----\n".encode(encoding))
    workspace.write("c.json", '{"type": "model"}'.encode(encoding))
    workspace.write("d.bin", bytes(range(256)))
    assert actions(workspace) == {
        **dict.fromkeys(["a.json", "b.txt"], "SECRET"),
        **dict.fromkeys(["c.json", "d.bin", "job.py"], "FREEZE"),
    }


def test_relative_paths_start_from_the_project_and_not_the_working_folder(workspace, monkeypatch):
    for name in ("data/a", "key.txt", "ours/a"):
        workspace.write(name)
    monkeypatch.chdir(workspace.evidence)
    found = actions(workspace, link=["data"], secrets=[Path("key.txt")], leave_out=[Path("ours")])
    assert found == {"data": "LINK", "key.txt": "SECRET", "job.py": "FREEZE"}


def test_data_is_never_emptied(workspace):
    data = ["data/sr/input/a.png", "data/sr/output/b.png", "data/metrics.csv", "my_data/logs/a"]
    pairs = ["pairs/input/1.png", "pairs/output/1.npy"]
    data += ["sr/input/low.png", "sr/output/high.png", "raw/logs/monday.log"]
    for name in (*data, *pairs, "data/wandb/a", "exp/input/a", "exp/output/model.pt"):
        workspace.write(name)
    assert actions(workspace) == {
        **dict.fromkeys([*data, *pairs, "exp/input/a", "job.py"], "FREEZE"),
        **dict.fromkeys(["data/wandb", "exp/output"], "EMPTY"),
    }
    workspace.write(".gitignore", "data")
    assert actions(workspace, output=["data/sr/cache", "data/sr/input"])["data/sr/output"] == "LINK"


def test_freeze_overrules_every_rule_but_the_one_for_credentials(workspace, monkeypatch):
    monkeypatch.setattr(scan, "LARGE_FOLDER_FILES", 1)
    monkeypatch.setattr(scan, "LARGE_FILE", 1)
    workspace.write(".gitignore", "*.pt")
    for name in ("out/a/model.pt", "out/a/logs/x", "out/a/.env", "out/b/model.pt", "id_rsa"):
        workspace.write(name, "large")
    found = actions(workspace, freeze=["out/a", "id_rsa"])
    assert {path: action for path, action in found.items() if action != "LINK"} == {
        **dict.fromkeys(["out/a/model.pt", "out/a/logs/x"], "FREEZE"),
        **dict.fromkeys(["out/a/.env", "id_rsa"], "SECRET"),
        "out/b": "EMPTY",
    }


def test_a_root_is_scanned_by_the_same_rules_and_limits(workspace, monkeypatch):
    workspace.write(".gitignore", "data")
    for name in ("runs/app/train.py", "runs/app/logs/a", "runs/app/cache/a", "data/a", "lib/a.py"):
        workspace.write(name)
    project = workspace.project / "runs/app"
    paths = scan.scan_project(project, subfolder="runs/app", link=["cache"]).paths
    assert paths[PathAction.FREEZE] == [".gitignore", "job.py", "lib/a.py", "runs/app/train.py"]
    assert paths[PathAction.LINK] == ["data", "runs/app/cache"]
    assert paths[PathAction.EMPTY] == ["runs/app/logs"]
    monkeypatch.setattr(scan, "MAX_FILES", 3)
    with pytest.raises(UsageError, match="nearer --root"):
        scan.scan_project(project, subfolder="runs/app")
