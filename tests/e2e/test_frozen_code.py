"""Real jobs run frozen code, each in its own working folder."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.workspace import JOB, tree, until

pytestmark = pytest.mark.slow


def test_our_own_folders_are_never_frozen(workspace):
    workspace.run("--work_dir", "big", "job.py")
    (job,) = workspace.run("--work_dir", "big", "job.py")
    assert job["output_dir"].startswith(str(workspace.project / "big"))
    assert len({job["code"] for job in workspace.json("status")}) == 1
    workspace.call("delete", "--yes", 1, 2)
    workspace.call("gc")
    assert [name for name, data in tree(workspace.project / "big").items() if data] == []


def test_queued_jobs_run_what_was_there_at_the_start(workspace):
    workspace.write("config.txt", "before")
    workspace.write("job.py", "print(open('config.txt').read())" + JOB)
    commit = workspace.commit()
    workspace.write("config.txt", "uncommitted")
    workspace.hold("--sweep", "a=1,2")
    workspace.write("config.txt", "after")
    workspace.write("job.py", "raise SystemExit(1)")
    workspace.release()
    workspace.call("wait")
    shown = workspace.json("show", 2)
    assert shown["log_tail"][0] == "uncommitted"
    assert (shown["git"]["commit"], shown["git"]["dirty"]) == (commit, True)
    assert shown["environment"]["packages"]["pytest"] == pytest.__version__


def test_parallel_jobs_reach_neither_each_other_nor_the_users_files(workspace):
    workspace.write(".gitignore", "checkpoints/\ndata/")
    workspace.write("checkpoints/last.ckpt", "by hand")
    workspace.write("data/x", "the data")
    workspace.write("helper.py", "original")
    script = """
import pathlib, sys
here = pathlib.Path(__file__).resolve().parent
assert (here / "data/x").read_text() == "the data"
assert (here / "helper.py").read_text() == "original"
(here / "helper.py").write_text("rewritten")
with open("checkpoints/last.ckpt", "x") as file:
    file.write(sys.argv[-1])
"""
    workspace.write("job.py", script + JOB)
    workspace.commit()
    before = tree(workspace.project)
    process = workspace.start("run", "--parallel=2", "--sweep=a=1,2,3", "job.py", "--", "--hold")
    until(lambda: len(workspace.runs()) == 2)
    workspace.release()
    notice = workspace.finish(process).stderr
    assert "Linked from the project: data. Empty for each job: checkpoints." in notice
    assert tree(workspace.project) == before
    for job in workspace.json("status"):
        expected = {"checkpoints/last.ckpt": job["args"][-1].encode(), "helper.py": b"rewritten"}
        assert tree(job["output_dir"]) == expected


def test_in_place_runs_in_the_project(workspace):
    workspace.write("job.py", "open('made-here', 'w').write(open('../evidence/x').read())")
    (workspace.evidence / "x").write_text("found")
    (job,) = workspace.run("--in_place", "job.py")
    assert (workspace.project / "made-here").read_text() == "found"
    assert job["code"]


def test_scripts_modules_executables_and_programs_all_run(workspace):
    workspace.write("pkg/main.py", "print(__package__)")
    workspace.write("tool", "#!/bin/cat\n", mode=0o755)
    assert workspace.caliban("run", "pkg.main").stdout.startswith("pkg\n")
    assert workspace.caliban("run", "tool").stdout.startswith("#!/bin/cat\n")
    assert workspace.caliban("run", "head", "--", "-1", "tool").stdout.startswith("#!/bin/cat\n")


@pytest.mark.parametrize("package", ["mylib", "src/mylib"])
def test_jobs_import_the_frozen_code_of_an_editable_install(workspace, package):
    workspace.write("pyproject.toml", '[project]\nname = "my-project"\nversion = "1"\n')
    workspace.write(f"{package}/__init__.py", "VERSION = 'frozen'")
    workspace.write("scripts/train.py", "import mylib; print(mylib.VERSION)" + JOB)
    (workspace.project / "job.py").unlink()
    users_venv = workspace.root / "venv"
    venv.create(users_venv)
    install = ["install", "-q", "--no-index", "--no-build-isolation", "-e", "."]
    install += ["--prefix", users_venv]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    path = {"PATH": f"{users_venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    workspace.caliban(
        "run", "--detach", "--sweep=a=1,2", "scripts/train.py", "--", "--hold", env=path
    )
    workspace.write(f"{package}/__init__.py", "VERSION = 'edited later'")
    workspace.release()
    workspace.call("wait")
    shown = workspace.json("show", 2)
    assert shown["log_tail"][0] == "frozen"
    assert Path(shown["command"][0]).parent == users_venv / "bin"


def test_a_home_that_allows_no_links_to_data_is_refused_with_advice(workspace, monkeypatch):
    def as_sshfs_does(path):
        raise PermissionError

    workspace.write(".env", "TOKEN=1")
    monkeypatch.setattr(Path, "readlink", as_sshfs_does)
    assert "no_contain_symlinks" in workspace.call("run", "job.py", code=2).stderr
    assert workspace.states() == []
