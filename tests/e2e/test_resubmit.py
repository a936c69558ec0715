"""Resubmitting with other flags, other settings, or on another platform."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import testbed

pytestmark = pytest.mark.slow

SAVES = "open('final.pt', 'w').write('new'); exit(1)"


@pytest.mark.parametrize("source", ["a flag", "the settings"])
def test_a_path_can_be_made_an_output_after_the_first_run(workspace, source):
    workspace.write("job.py", SAVES)
    workspace.write(".gitignore", "final.pt")
    workspace.run("job.py", code=1)
    mine = workspace.write("final.pt", "mine")
    flags = []
    if source == "a flag":
        flags.append("--output=final.pt")
    else:
        workspace.write(
            ".calibanconfig.json", json.dumps({"output": ["final.pt"], "timeout": "1h"})
        )
    workspace.caliban("resubmit", "-y", *flags, 1, code=1)
    job = workspace.json("show", 2)
    assert (mine.read_text(), Path(job["output_dir"], "final.pt").read_text()) == ("mine", "new")
    assert job["spec"]["timeout"] is None


def test_flags_that_cannot_hold_are_refused(workspace):
    workspace.run("job.py")
    for flags, complaint in (
        ("--same_code --link=job.py", "--same_code keeps what --link would change"),
        ("--same_code --base_image=x", "--same_code keeps what --base_image would change"),
        ("--partition=gpu", "--partition is for --platform slurm, and this run is on local"),
        (
            "--platform=slurm --in_place",
            "--in_place is for --platform local, and this run is on slurm",
        ),
        ("--trials=2", "has no flag --trials"),
        ("-- --epochs", "arguments are fixed"),
    ):
        assert complaint in workspace.call("resubmit", "-y", 1, *flags.split(), code=2).stderr


def test_moving_keeps_what_both_platforms_know_and_takes_the_rest_from_the_settings(workspace):
    workspace.run("--timeout=1h", "--grace=10", "--env=A=1", "--sweep=lr=1e-3", "job.py")
    workspace.write(
        ".calibanconfig.json", json.dumps({"partition": "gpu", "timeout": "5h", "grace": 99})
    )
    (job,) = workspace.json("resubmit", "--dry_run", "--platform=slurm", "--account=lab", 1)
    assert (job["args"], job["spec"]["env"]) == (["--lr", "1e-3"], {"A": "1"})
    assert job["spec"]["grace"] == 10
    assert (
        job["spec"]["sbatch"]
        == "--partition=gpu --account=lab --ntasks=1 --time=0-01:00:00".split()
    )


@pytest.mark.parametrize(
    "platform",
    ["test", *(pytest.param(name, marks=pytest.mark.full) for name in ("slurm", "kubernetes"))],
)
def test_a_job_moves_with_the_code_that_it_had(workspace, request, platform):
    workspace.write("job.py", "import sys; print('old', *sys.argv[1:])")
    workspace.run("--sweep=lr=1e-3", "job.py")
    workspace.write("job.py", "print('new')")
    if platform == "slurm":
        testbed.need("SLURM_CONF")
    if platform == "kubernetes":
        request.getfixturevalue("cluster").write_settings(workspace)
    where = (f"--platform={platform}", f"--work_dir={workspace.root / 'scratch'}")
    workspace.caliban("resubmit", "-y", "--same_code", *where, 1)
    (job,) = json.loads(workspace.caliban("wait", "--json", 2).stdout)
    assert (job["platform"], job["retry_of"]) == (platform.upper(), 1)
    assert job["code"] == workspace.json("show", 1)["code"]
    assert workspace.caliban("logs", 2).stdout == "old --lr 1e-3\n"


def test_the_latest_word_on_a_path_counts_and_a_link_that_has_gone_is_dropped(workspace):
    for name in ("gone", "kept", "changed"):
        workspace.write(f"{name}/rows")
    workspace.run("--link=gone", "--link=kept", "--link=changed", "job.py")
    shutil.rmtree(workspace.project / "gone")
    stderr = workspace.call("resubmit", "--dry_run", "--output=changed/", 1).stderr
    assert stderr == "Linked from the project: kept. Empty for each job: changed.\n"


def test_another_launchs_work_dir_is_not_code(workspace):
    workspace.run("--work_dir=scratch", "job.py")
    workspace.run("job.py")
    assert workspace.json("diff", 1, 2)["code"] == {}
