"""Nothing is live, or overwritten, without a word."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.workspace import tree

pytestmark = pytest.mark.slow

GIT = "git -c user.name=test -c user.email=test@example.com"


def notices(workspace, *words, env=None):
    return workspace.call("run", "--dry_run", *words, env=env).stderr


def test_a_clean_project_is_quiet(workspace):
    workspace.write(".gitignore", "data\n_version.py\n")
    for name in ("data/a.csv", "data/data.yaml", "pkg/_version.py", "net.yaml", "bin/tool"):
        workspace.write(name)
    args = ["--config=net.yaml", f"--data={workspace.project}/data", f"--out={workspace.root}"]
    env = {"PYTHONPATH": f"{workspace.project}:pkg", "PATH": f"bin:{os.environ['PATH']}"}
    said = notices(workspace, "job.py", "--", *args, env=env)
    assert said == "Linked from the project: data, pkg/_version.py.\n"


def test_nested_packages_and_configs_elsewhere_are_named(workspace):
    workspace.write(".gitignore", "third_party\nbuild\n")
    workspace.write("third_party/lib/lib/__init__.py")
    workspace.write("build/lib/mine/__init__.py")
    workspace.commit()
    said = notices(workspace, "job.py", "--", "--config-dir", workspace.evidence)
    assert "ignored or linked: third_party." in said
    assert f"as absolute paths: {workspace.evidence}." in said


def test_an_ignored_config_and_what_may_be_data_are_named(workspace):
    workspace.write(".gitignore", "local.json\nrows.json\n")
    for name in ("local.json", "rows.json", "server/logs/a.txt", "logs/a.txt", "exp/out/last.pt"):
        workspace.write(name)
    args = ["job.py", "--", "--config", "local.json", "--train", "rows.json"]
    said = notices(workspace, *args)
    assert "ignored or linked: local.json." in said
    assert "by name alone, and so empty for each job: server/logs." in said
    said = notices(workspace, "--freeze=local.json", "--freeze=server/logs", *args)
    assert said == "Linked from the project: rows.json. Empty for each job: exp/out, logs.\n"


def test_a_checkpoint_that_an_argument_names_is_mentioned_and_recorded(workspace):
    workspace.write("out/checkpoint-48/model.bin", "1")
    workspace.write("out/run/model.bin")
    run = ["-g", "g", "job.py", "--", "--model_dir", "out/checkpoint-48"]
    assert "copied as each job starts: out/checkpoint-48." in workspace.caliban("run", *run).stderr
    assert workspace.plan("--skip_done", *run) == []
    newly_given = notices(workspace, "--skip_done", f"--data={workspace.evidence}", *run)
    assert f"earlier jobs had no --data {workspace.evidence}" in newly_given
    workspace.write("out/checkpoint-48/model.bin", "22")
    assert "data has changed: out/checkpoint-48." in notices(workspace, "--skip_done", *run)
    said = workspace.caliban("resubmit", "--yes", "--same_code", 1).stderr
    assert "The data in out/checkpoint-48 has changed" in said

    unclear = ["job.py", "--", "--checkpoint_dir=out/run"]
    assert "If they read it, add --freeze out/run." in notices(workspace, *unclear)
    for flag in ("--freeze=out/run", "--output=out/run"):
        assert "will not find" not in notices(workspace, flag, *unclear)
    assert "will not find" not in notices(workspace, "job.py", "--", "--output_dir=out/run")


def test_git_status_is_right_below_the_top_of_a_repository(workspace, monkeypatch):
    workspace.write(".gitignore", "data/")
    workspace.write("app/job.sh", "git rev-parse HEAD; git status --short")
    workspace.write("app/edited.txt")
    workspace.write("app/data/rows")
    commit = workspace.commit()
    workspace.write("app/edited.txt", "edited")
    monkeypatch.chdir("app")
    workspace.run("job.sh")
    assert workspace.json("show", 1)["log_tail"] == [commit, " M edited.txt"]


def test_live_code_is_named_and_the_advice_ends_that(workspace, monkeypatch):
    workspace.write(".gitignore", "local.yaml\nvendor\n")
    for name in ("app/net.yaml", "app/local.yaml", "app/vendor/a.py", "common/a.py", "bin/tool"):
        workspace.write(name)
    workspace.write("app/train.py")
    workspace.commit()
    monkeypatch.chdir("app")
    top = workspace.project
    env = {"PYTHONPATH": "../common", "PATH": f"{top}/bin:{os.environ['PATH']}"}
    said = notices(
        workspace, f"--sweep=net={top}/app/net.yaml", "train.py", "--", top / "job.py", env=env
    )
    assert f"as absolute paths: {top}/job.py, {top}/app/net.yaml." in said
    assert "ignored or linked: local.yaml, vendor." in said and "--freeze local.yaml" in said
    assert f"on PYTHONPATH: {top}/common. To freeze that too, add --root ..." in said
    assert f"on PATH: {top}/bin." in said

    flags = ["--root=..", "--freeze=local.yaml", "--freeze=vendor", "--sweep=net=net.yaml"]
    assert notices(workspace, *flags, "train.py", "--", "../job.py", env=env) == ""


@pytest.mark.full
def test_the_projects_folders_on_search_paths_lead_to_the_copy(workspace):
    workspace.write("lib/helper.py", "print('frozen')")
    workspace.write("bin/show", "#!/bin/sh\necho frozen", mode=0o755)
    script = '#!/bin/sh\necho frozen; show; python -c "import helper"; python job.py "$@"'
    workspace.write("bin/tool", script, mode=0o755)
    top = workspace.project
    env = {"PYTHONPATH": f"{top}/lib", "PATH": f"{top}/bin:{os.environ['PATH']}"}
    workspace.caliban("run", "--detach", "--sweep=a=1,2", "tool", "--", "--hold", env=env)
    workspace.await_runs(1)
    for name in ("lib/helper.py", "bin/show", "bin/tool"):
        workspace.write(name, (top / name).read_text().replace("frozen", "edited"))
    workspace.release()
    workspace.call("wait")
    assert workspace.json("show", 2)["log_tail"][:3] == ["frozen"] * 3


@pytest.mark.full
def test_git_in_a_job_is_at_the_launchs_commit_and_cannot_change_the_users(workspace):
    workspace.write("vendor/a.txt")
    subprocess.run(f"git init -q; git add .; {GIT} commit -qm one", shell=True, cwd="vendor")
    script = f"""
        set -e
        python job.py "$@" >/dev/null
        git rev-parse HEAD --abbrev-ref HEAD
        git describe --tags --dirty
        git -C vendor rev-parse HEAD
        git tag mine; git config core.editor none; git -C vendor tag mine
        {GIT} commit -q --allow-empty -m mine; git checkout -qb mine
        """
    workspace.write("job.sh", script)
    commit = workspace.commit()
    testbed.output("git", "tag", "v1")
    branch = testbed.output("git", "branch", "--show-current")
    expected = [commit, branch, "v1", testbed.output("git", "-C", "vendor", "rev-parse", "HEAD")]
    workspace.caliban("run", "--detach", "--sweep=a=1,2", "job.sh", "--", "--hold")
    workspace.write("later.txt")
    workspace.commit()
    before = tree(workspace.project)
    workspace.release()
    workspace.call("wait")
    workspace.caliban("resubmit", "--yes", "--same_code", 1)
    for job in (1, 2, 3):
        shown = workspace.json("show", job)
        assert (shown["log_tail"], shown["outputs"]) == (expected, [])
    assert tree(workspace.project) == before
    workspace.call("delete", "--yes", 1, 2, 3)
    assert os.listdir(workspace.home / "jobs") == []


@pytest.mark.full
def test_writes_through_links_are_reported_and_the_advice_ends_them(workspace):
    workspace.write(".gitignore", "cache\ndata\n")
    workspace.write("cache/model.bin", "mine")
    workspace.write("data/rows")
    workspace.write("job.sh", "cat data/rows; echo $2 >cache/model.bin")
    said = workspace.caliban("run", "--sweep=a=1,2", "job.sh").stderr
    assert "Jobs may have overwritten each other's cache/model.bin in the project" in said
    assert "use --output cache/model.bin" in said
    assert workspace.json("show", 1)["details"]["changed_links"] == ["cache/model.bin"]
    assert "Through links" in workspace.call("show", 1).stdout

    workspace.write("cache/model.bin", "mine")
    said = workspace.caliban("run", "--output=cache/model.bin", "--sweep=a=1,2", "job.sh").stderr
    assert "overwritten" not in said
    assert tree(workspace.json("show", 4)["output_dir"]) == {"cache/model.bin": b"2\n"}
    assert tree(workspace.project / "cache") == {"model.bin": b"mine"}


def test_what_is_written_to_the_parent_is_an_output(workspace):
    script = """
        mkdir -p ../weights; echo $CALIBAN_ATTEMPT >>../weights/final.pt
        printf 'step,loss\\n1,0.5\\n' >../metrics.csv
        mkdir -p ../log ../outputs
        for path in ../log/a ../outputs/b ../../c ../../../d; do echo $CALIBAN_ATTEMPT >>$path; done
        echo $PWD/c >recorded; echo here >c
        [ $CALIBAN_ATTEMPT = 2 ]
        """
    workspace.write("job.sh", script)
    assert "../../c, ../log" in workspace.caliban("run", "--retries=1", "job.sh").stderr
    assert "_parent/weights/final.pt" in workspace.call("show", 2).stdout
    workspace.call("fetch", 2, workspace.root / "fetched")
    assert (workspace.root / "fetched/_parent/weights/final.pt").read_text() == "1\n2\n"
    assert workspace.json("metrics", 2) == {"loss": [{"step": 1, "value": 0.5}]}
    assert "../../c, which is kept as _parent/_parent/c" in workspace.call("show", 2).stdout
    fetched = tree(workspace.root / "fetched")
    for path in ("log/a", "outputs/b", "_parent/c", "_parent/_parent/d"):
        assert fetched[f"_parent/{path}"] == b"1\n2\n"
    assert Path(fetched["recorded"].decode().strip()).read_text() == "here\n"
    workspace.call("delete", "--yes", 1, 2)
    assert os.listdir(workspace.home / "jobs") == []


@pytest.mark.full
def test_skip_done_counts_code_and_data_but_not_pictures_or_notebooks(workspace):
    workspace.write("data/rows", "1")
    workspace.write("input.png", "1")
    run = ["-g", "g", "--data=data", "job.py", "--", "--image=input.png"]
    workspace.run(*run)
    for name in ("fig.png", "report.html", "notes/look.ipynb", "paper.PDF"):
        workspace.write(name)
    assert workspace.plan("--skip_done", *run) == []

    workspace.write("data/rows", "1 2")
    assert "the data has changed: data." in notices(workspace, "--skip_done", *run)
    said = workspace.caliban("resubmit", "--yes", "--same_code", 1).stderr
    assert "The data in data has changed" in said
    before, after = workspace.json("diff", 1, 2)["setup"]["data data"]
    assert before.startswith("1 file, 1 bytes") and after.startswith("1 file, 3 bytes")

    workspace.write("input.png", "2")
    assert "code has changed: input.png." in notices(workspace, "--skip_done", *run)
    assert workspace.plan("--skip_done", "--ignore_changes", *run) == []


@pytest.mark.full
def test_a_project_that_has_moved_is_resubmitted_from_its_new_folder(workspace, monkeypatch):
    workspace.write(".gitignore", "data")
    workspace.write("data/x", "rows")
    workspace.write("job.sh", "cat data/x")
    workspace.write(".venv/pyvenv.cfg", f"home = {os.path.dirname(sys.executable)}")
    (workspace.project / ".venv/bin").mkdir()
    (workspace.project / ".venv/bin/python").symlink_to(sys.executable)
    workspace.run("--work_dir=big", "--python=.venv", "job.sh")
    monkeypatch.chdir(workspace.project.rename(workspace.root / "renamed"))
    assert "moved here" in workspace.caliban("resubmit", "--yes", "--same_code", 1).stderr
    assert workspace.call("logs", 2).stdout == "rows\n"
    assert len(workspace.json("resubmit", "--dry_run", 1)) == 1
    checkout = workspace.json("checkout", 1, workspace.root / "code")
    assert (workspace.root / "code/data/x").read_text() == "rows"
    assert checkout["env"]["PATH"].startswith(f"{workspace.root}/renamed/.venv/bin:")

    monkeypatch.chdir(workspace.evidence)
    assert "from its new folder" in workspace.call("resubmit", "--dry_run", 1, code=2).stderr


@pytest.mark.full
def test_links_into_a_project_that_is_gone_are_named(workspace, monkeypatch):
    workspace.write("data/x")
    workspace.run("--link=data", "job.py")
    monkeypatch.chdir(workspace.evidence)
    shutil.rmtree(workspace.project)
    said = workspace.call("resubmit", "--dry_run", "--same_code", 1).stderr
    assert "links lead nowhere: data." in said


def test_the_homes_path_may_look_like_a_url(workspace):
    home = workspace.home.rename(workspace.home.with_name("my%20disk %41?#"))
    workspace.run("job.py", env={"CALIBAN_HOME": str(home)})
    assert list(home.parent.rglob("history.db")) == [home / "history.db"]
