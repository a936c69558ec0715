"""Frozen code, and each job's own working folder."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from caliban.errors import UsageError
from caliban.snapshot import survey
from caliban.snapshot.survey import Fate
from caliban.snapshot.vault import Snapshot, Vault
from caliban.snapshot.workdir import Workdir
from tests.lab import JOB, tree, until


def fates(lab, **how):
    found = survey.survey(lab.project, **how).paths
    return {path: fate.name for fate in Fate if fate is not Fate.ENTER for path in found[fate]}


def workdir(lab, *args):
    vault = Vault(lab.root / "vault")
    with vault.open():
        manifest = vault.freeze(survey.survey(lab.project))
    snapshot = Snapshot(vault.root, manifest.digest(), lab.project)
    return lab.root / "work", Workdir(lab.root / "work", snapshot, manifest, args)


@pytest.mark.parametrize("with_git", [True, False])
def test_what_is_frozen_linked_and_emptied(lab, with_git):
    lab.write(".gitignore", "data/\n*.ckpt\n*.so\nlocal.yaml\n")
    lab.write(".calibanignore", "notes\n!local.yaml\n")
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
        lab.write(name)
    (lab.project / "scratch").symlink_to(lab.evidence)
    (lab.project / "train.py").symlink_to(lab.project / "job.py")
    os.mkfifo(lab.project / "pipe")
    if with_git:
        lab.commit()
    lab.write("uncommitted.py")
    frozen = ".gitignore .calibanignore job.py local.yaml pkg/logs/__init__.py uncommitted.py"
    assert fates(lab) == {
        **dict.fromkeys([*frozen.split(), ".env.example"], "FREEZE"),
        **dict.fromkeys(["data", "notes", "pkg/fast.so", "env", "scratch", "pipe"], "LINK"),
        **dict.fromkeys([".git"] * with_git, "LINK"),
        **dict.fromkeys([".env", "certs/site.pem"], "SECRET"),
        "train.py": "ALIAS",
        "checkpoints": "EMPTY",
        # Once committed, these hold tracked files.
        **dict.fromkeys(["out-char/a", "exp/runs/a"] if with_git else [], "FREEZE"),
        **dict.fromkeys([] if with_git else ["out-char", "exp/runs"], "EMPTY"),
    }


def test_nothing_is_linked_inside_an_output_folder_with_tracked_files(lab):
    lab.write(".gitignore", "*.ckpt")
    lab.write("checkpoints/README.md")
    lab.write("checkpoints/last.ckpt")
    lab.commit()
    found = fates(lab)
    assert (found["checkpoints/README.md"], found["checkpoints/last.ckpt"]) == ("FREEZE", "ABSENT")


def test_a_project_in_an_ignored_corner_of_a_repository_is_still_frozen(lab):
    lab.write(".gitignore", "corner/")
    lab.commit()
    lab.write("corner/a/train.py")
    assert survey.survey(lab.project / "corner/a").paths[Fate.FREEZE] == ["train.py"]


def test_large_files_and_folders_are_linked_but_code_beside_them_is_not(lab, monkeypatch):
    monkeypatch.setattr(survey, "LARGE_FOLDER_FILES", 5)
    for number in range(6):
        lab.write(f"src/pkg/images/{number}/a.png")
    lab.write("src/pkg/model.py")
    os.truncate(lab.write("weights.bin"), survey.LARGE_FILE + 1)
    assert fates(lab) == {
        "job.py": "FREEZE",
        "src/pkg/model.py": "FREEZE",
        "src/pkg/images": "LINK",
        "weights.bin": "LINK",
    }
    monkeypatch.setattr(survey, "MAX_FILES", 1)
    with pytest.raises(UsageError, match="over the limit"):
        fates(lab)


def test_link_and_output_overrule_per_path_and_the_script_is_always_frozen(lab):
    lab.write(".gitignore", "data/\nscratch/\nmodel.pt")
    for name in ("data/raw/a", "data/cache/a", "logs/a", "runs/base/a", "runs/b", "model.pt"):
        lab.write(name)
    lab.write("scratch/try.py")
    named = {"link": ["logs/", "./runs/base"], "output": ["data/cache", "model.pt"]}
    assert fates(lab, keep=["scratch/try.py"], **named) == {
        **dict.fromkeys([".gitignore", "job.py", "scratch/try.py"], "FREEZE"),
        **dict.fromkeys(["data/raw", "logs", "runs/base"], "LINK"),
        **dict.fromkeys(["model.pt", "runs/b"], "ABSENT"),
        "data/cache": "EMPTY",
    }


def test_our_own_folders_are_never_frozen(lab):
    lab.run("--work_dir", "big", "job.py")
    (job,) = lab.run("--work_dir", "big", "job.py")
    assert job["output_dir"].startswith(str(lab.project / "big"))
    assert len({job["code"] for job in lab.json("status")}) == 1
    lab.call("delete", "--yes", 1, 2)
    lab.call("gc")
    assert [name for name, data in tree(lab.project / "big").items() if data] == []


def test_a_working_folder_is_a_real_copy_and_only_what_was_written_remains(lab):
    lab.write(".gitignore", "data")
    for name in ("data/x", "pkg/a.py", "pkg/same.txt", "checkpoints/in.pt", "checkpoints/other.pt"):
        lab.write(name, "old")
    lab.write("go.sh", mode=0o755)
    folder, work = workdir(lab, "--resume=checkpoints/in.pt", "--out", "checkpoints")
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
    assert (lab.project / "data/x").exists()


def test_clearing_never_follows_a_link_that_the_job_made(lab):
    lab.write("pkg/a.py")
    folder, work = workdir(lab)
    work.fill()
    (folder / "pkg").rename(lab.root / "moved")
    (folder / "pkg").symlink_to(lab.root / "moved")
    work.clear()
    assert (lab.root / "moved/a.py").exists()


def test_queued_jobs_run_what_was_there_at_the_start(lab):
    lab.write("config.txt", "before")
    lab.write("job.py", "print(open('config.txt').read())" + JOB)
    commit = lab.commit()
    lab.write("config.txt", "uncommitted")
    lab.hold("--sweep", "a=1,2")
    lab.write("config.txt", "after")
    lab.write("job.py", "raise SystemExit(1)")
    lab.release()
    lab.call("wait")
    shown = lab.json("show", 2)
    assert shown["log_tail"][0] == "uncommitted"
    assert (shown["git"]["commit"], shown["git"]["dirty"]) == (commit, True)
    assert shown["environment"]["packages"]["pytest"] == pytest.__version__


def test_parallel_jobs_reach_neither_each_other_nor_the_users_files(lab):
    lab.write(".gitignore", "checkpoints/\ndata/")
    lab.write("checkpoints/last.ckpt", "by hand")
    lab.write("data/x", "the data")
    lab.write("helper.py", "original")
    script = """
import pathlib, sys
here = pathlib.Path(__file__).resolve().parent
assert (here / "data/x").read_text() == "the data"
assert (here / "helper.py").read_text() == "original"
(here / "helper.py").write_text("rewritten")
with open("checkpoints/last.ckpt", "x") as file:
    file.write(sys.argv[-1])
"""
    lab.write("job.py", script + JOB)
    lab.commit()
    before = tree(lab.project)
    process = lab.start("run", "--parallel=2", "--sweep=a=1,2,3", "job.py", "--", "--hold")
    until(lambda: len(lab.runs()) == 2)
    lab.release()
    said = lab.finish(process).stderr
    assert "Linked from the project: data. Empty for each job: checkpoints." in said
    assert tree(lab.project) == before
    for job in lab.json("status"):
        expected = {"checkpoints/last.ckpt": job["args"][-1].encode(), "helper.py": b"rewritten"}
        assert tree(job["output_dir"]) == expected


def test_in_place_runs_in_the_project(lab):
    lab.write("job.py", "open('made-here', 'w').write(open('../evidence/x').read())")
    (lab.evidence / "x").write_text("found")
    (job,) = lab.run("--in_place", "job.py")
    assert (lab.project / "made-here").read_text() == "found"
    assert job["code"]


def test_scripts_modules_executables_and_programs_all_run(lab):
    lab.write("pkg/main.py", "print(__package__)")
    lab.write("tool", "#!/bin/cat\n", mode=0o755)
    assert lab.caliban("run", "pkg.main").stdout.startswith("pkg\n")
    assert lab.caliban("run", "tool").stdout.startswith("#!/bin/cat\n")
    assert lab.caliban("run", "head", "--", "-1", "tool").stdout.startswith("#!/bin/cat\n")


@pytest.mark.parametrize("package", ["mylib", "src/mylib"])
def test_jobs_import_the_frozen_code_of_an_editable_install(lab, package):
    lab.write("pyproject.toml", '[project]\nname = "my-project"\nversion = "1"\n')
    lab.write(f"{package}/__init__.py", "VERSION = 'frozen'")
    lab.write("scripts/train.py", "import mylib; print(mylib.VERSION)" + JOB)
    (lab.project / "job.py").unlink()
    venv.create(theirs := lab.root / "venv")
    install = ["install", "-q", "--no-index", "--no-build-isolation", "--prefix", theirs, "-e", "."]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    path = {"PATH": f"{theirs / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    lab.caliban("run", "--detach", "--sweep=a=1,2", "scripts/train.py", "--", "--hold", env=path)
    lab.write(f"{package}/__init__.py", "VERSION = 'edited later'")
    lab.release()
    lab.call("wait")
    shown = lab.json("show", 2)
    assert shown["log_tail"][0] == "frozen"
    assert Path(shown["command"][0]).parent == theirs / "bin"
