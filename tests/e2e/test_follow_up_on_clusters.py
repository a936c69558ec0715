"""`--from`, `--keep_outputs` and `prune` on real Slurm and Kubernetes, and on the fake Google."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.google_cloud.services import PROJECT, Refusal
from tests.support.workspace import ROOT, tree

pytestmark = pytest.mark.full

# Each run takes one more step from its checkpoint. It fails at the step that its config names.
TRAIN = """
    import glob, json, os, sys
    config = json.load(open("config.json"))
    step = len(glob.glob("out/step=*.ckpt")) + 1
    os.makedirs("out", exist_ok=True)
    with open(f"out/step={step}.ckpt", "w") as file:
        file.write(f"{config['lr']} VERSION")
    with open("out/metrics.csv", "a") as file:
        file.write(("step,val_acc\\n" if step == 1 else "") + f"{step},{step / 10}\\n")
    sys.exit(step == config["fails_at"])
"""
EVALUATE = """
    import json, os, sys
    print(open(sys.argv[2]).read(), json.load(open("config.json"))["lr"], sorted(os.listdir("out")))
"""


def on_slurm(request):
    testbed.need("SLURM_CONF")
    return {"platform": "slurm"}


def on_kubernetes(request):
    cluster = request.getfixturevalue("cluster")
    image = testbed.need("TESTBED_BASE_IMAGE")
    return {**cluster.options, "output_volume": "outputs", "container_image": image}


def on_vertex(request):
    request.getfixturevalue("google").runs_containers = True
    image = testbed.need("TESTBED_BASE_IMAGE")
    options = {"project_id": PROJECT, "output_uri": "gs://bucket/runs", "nogpu": True}
    return {"platform": "vertex", "container_image": image, **options}


def steps(workspace, job):
    return [point["step"] for point in workspace.json("metrics", job)["val_acc"]]


@pytest.mark.parametrize("settings_for", [on_slurm, on_kubernetes, on_vertex])
def test_jobs_go_on_from_each_other_there_and_between_platforms(workspace, request, settings_for):
    settings = settings_for(request)
    workspace.write(".calibanconfig.json", json.dumps(settings))
    workspace.write("config.json", '{"lr": 1, "fails_at": 2}')
    workspace.write("train.py", TRAIN.replace("VERSION", "old"))
    workspace.write("eval.py", EVALUATE)
    workspace.run("--detach", "--params_file=config.json", "--sweep=lr=5", "train.py")
    (child,) = workspace.run("--from", 1, code=1)  # It waits for its parent, and fails at step 2.
    assert (child["parent"], child["exit_code"], steps(workspace, 2)) == (1, 1, [2])

    workspace.write("train.py", TRAIN.replace("VERSION", "new"))
    workspace.caliban("resubmit", "--keep_outputs", "--yes", 2)
    workspace.caliban("wait", 3)
    assert (steps(workspace, 1), steps(workspace, 3)) == ([1], [2, 3])

    # The next two jobs carry the files to this machine and back, with the parent's own config.
    here = ["--platform=local", "--runtime=host"]
    workspace.run("--from", 3, *here, "--pick=ckpt=*.ckpt", "--files=*.json", "eval.py")
    assert workspace.call("logs", 4).stdout == "5 new 5 ['step=3.ckpt']\n"
    workspace.run("--from", 4, "--platform", settings["platform"])
    assert workspace.call("logs", 5).stdout == "5 new 5 ['step=3.ckpt']\n"

    unmatched = workspace.caliban("run", "--from", 1, "--pick=ckpt=*.pt", "eval.py", code=2)
    assert "It has: config.json, out/metrics.csv, out/step=1.ckpt." in unmatched.stderr
    pruned = workspace.json("prune", "2-3", "--files", "step=[12].ckpt", "--yes")
    assert [each["files"] for each in pruned] == [["out/step=1.ckpt", "out/step=2.ckpt"]]
    assert steps(workspace, 3) == [2, 3]
    workspace.call("fetch", "1-3", "got", "--files", "*.ckpt")
    assert tree(workspace.project / "got") == {
        "job-1/out/step=1.ckpt": b"5 old",
        "job-2/out/step=3.ckpt": b"5 new",
        "job-3/out/step=3.ckpt": b"5 new",
    }


def test_a_child_fails_if_it_may_not_be_given_its_files(workspace, request, google):
    workspace.write("train.sh", "touch model.pt")
    workspace.run("train.sh")
    workspace.write(".calibanconfig.json", json.dumps(on_vertex(request)))
    google.fault = lambda method: Refusal(403, "Denied") if method.startswith("storage") else None
    (child,) = workspace.run("--from=1", "--platform=vertex", code=1)
    assert child["reason"] == "could_not_start" and "Google said: Denied" in child["message"]


def test_a_lightning_checkpoint_is_continued_on_slurm(workspace, request):
    import torch

    shutil.copytree(ROOT / "tests/projects/lightning_app", workspace.project, dirs_exist_ok=True)
    workspace.write(".calibanconfig.json", json.dumps(on_slurm(request)))
    (workspace.project / "data").mkdir()
    torch.save(torch.randn(64, 4), workspace.project / "data/inputs.pt")
    workspace.run("--sweep=lr=0.1", "train.py")
    (child,) = workspace.run("--from", 1, "--pick=resume=last.ckpt", "--", "--epochs", 2)
    assert "Restored all states" in workspace.call("logs", 2).stdout
    assert torch.load(Path(child["output_dir"], "checkpoints/last.ckpt"))["global_step"] == 8
    assert [point["step"] for point in workspace.json("metrics", 2)["loss"]] == [4, 5, 6, 7]
    assert child["peak_memory"] > 100 * 2**20 and child["cpu_time"] > 1
