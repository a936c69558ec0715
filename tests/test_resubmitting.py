"""Resubmitting with other flags, other settings, or on another platform."""

import json
import shutil
from pathlib import Path

import pytest

from tests import bed

SAVES = "open('final.pt', 'w').write('new'); exit(1)"


@pytest.mark.parametrize("said_in", ["a flag", "the settings"])
def test_a_path_can_be_made_an_output_after_the_first_run(lab, said_in):
    lab.write("job.py", SAVES)
    lab.write(".gitignore", "final.pt")
    lab.run("job.py", code=1)
    mine = lab.write("final.pt", "mine")
    if said_in == "the settings":
        lab.write(".calibanconfig.json", json.dumps({"output": ["final.pt"], "timeout": "1h"}))
    lab.caliban("resubmit", "-y", *["--output=final.pt"] * (said_in == "a flag"), 1, code=1)
    job = lab.json("show", 2)
    assert (mine.read_text(), Path(job["output_dir"], "final.pt").read_text()) == ("mine", "new")
    assert job["spec"]["timeout"] is None


def test_flags_that_cannot_hold_are_refused(lab):
    lab.run("job.py")
    for flags, complaint in (
        ("--same_code --link=job.py", "--same_code keeps what --link would change"),
        ("--same_code --base_image=x", "--same_code keeps what --base_image would change"),
        ("--partition=gpu", "local cannot honour --partition"),
        ("--platform=slurm --in_place", "slurm cannot honour --in_place"),
        ("--trials=2", "has no flag --trials"),
        ("-- --epochs", "arguments are fixed"),
    ):
        assert complaint in lab.call("resubmit", "-y", 1, *flags.split(), code=2).stderr


def test_moving_keeps_what_both_platforms_know_and_takes_the_rest_from_the_settings(lab):
    lab.run("--timeout=1h", "--grace=10", "--env=A=1", "--sweep=lr=1e-3", "job.py")
    lab.write(".calibanconfig.json", json.dumps({"partition": "gpu", "timeout": "5h", "grace": 99}))
    (job,) = lab.json("resubmit", "--dry_run", "--platform=slurm", "--account=lab", 1)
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
def test_a_job_moves_with_the_code_that_it_had(lab, request, platform):
    lab.write("job.py", "import sys; print('old', *sys.argv[1:])")
    lab.run("--sweep=lr=1e-3", "job.py")
    lab.write("job.py", "print('new')")
    if platform == "slurm":
        bed.need("SLURM_CONF")
    if platform == "kubernetes":
        request.getfixturevalue("cluster").settle(lab)
    where = (f"--platform={platform}", f"--work_dir={lab.root / 'scratch'}")
    lab.caliban("resubmit", "-y", "--same_code", *where, 1)
    (job,) = json.loads(lab.caliban("wait", "--json", 2).stdout)
    assert (job["platform"], job["retry_of"]) == (platform.upper(), 1)
    assert job["code"] == lab.json("show", 1)["code"]
    assert lab.caliban("logs", 2).stdout == "old --lr 1e-3\n"


def test_the_latest_word_on_a_path_counts_and_a_link_that_has_gone_is_dropped(lab):
    for name in ("gone", "kept", "changed"):
        lab.write(f"{name}/rows")
    lab.run("--link=gone", "--link=kept", "--link=changed", "job.py")
    shutil.rmtree(lab.project / "gone")
    said = lab.call("resubmit", "--dry_run", "--output=changed/", 1).stderr
    assert said == "Linked from the project: kept. Empty for each job: changed.\n"


def test_another_launchs_work_dir_is_not_code(lab):
    lab.run("--work_dir=scratch", "job.py")
    lab.run("job.py")
    assert lab.json("diff", 1, 2)["code"] == {}
