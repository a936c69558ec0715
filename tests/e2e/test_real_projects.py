"""Projects as researchers lay them out: run once by hand, then twice in parallel, unmodified."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from caliban import api
from tests.support.frozen import sweep_with_an_edit, write_package
from tests.support.workspace import JOB, ROOT, tree

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]


def after_a_run_by_hand(workspace, folder, *command, ignored=None):
    shutil.copytree(folder, workspace.project, dirs_exist_ok=True)
    if ignored:
        workspace.write(".gitignore", ignored)
        workspace.commit()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return tree(workspace.project)


def test_a_hydra_app(workspace):
    workspace.write("data/rows.txt", "a b c")
    before = after_a_run_by_hand(
        workspace, TESTS / "projects/hydra_app", "app.py", ignored="data\noutputs"
    )
    workspace.write(
        workspace.root / "sweep.yaml", "optimizer: [sgd, adam]\nlr: 1e-3\nnote: it's a, b\n"
    )
    words = ["--parallel=2", "--arg_style=hydra", "--experiment_config=../sweep.yaml", "app.py"]
    for job in workspace.run(*words):
        (result,) = Path(job["output_dir"]).glob("outputs/*/*/result.json")
        assert json.loads(result.read_text()) == {**job["params"], "rows": 3}
    assert tree(workspace.project) == before


def test_a_flat_script(workspace):
    before = after_a_run_by_hand(workspace, TESTS / "projects/flat_script", "train.py")
    jobs = workspace.run("--parallel=2", "--arg_style=equals", "--sweep=layers=1,4", "train.py")
    for job, layers in zip(jobs, (1, 4), strict=True):
        assert tree(job["output_dir"]) == {
            "out-tiny/ckpt.json": json.dumps({"layers": layers, "out_dir": "out-tiny"}).encode(),
            "summary.txt": f"{layers} layers".encode(),
        }
    assert tree(workspace.project) == before


@pytest.mark.full
def test_a_lightning_script(workspace):
    import torch

    folder, ignored = TESTS / "projects/lightning_app", "data\ncheckpoints\nlightning_logs"
    before = after_a_run_by_hand(workspace, folder, "train.py", "--prepare", ignored=ignored)
    resume = ["--", "--epochs", "2", "--resume", "checkpoints/last.ckpt"]
    jobs = workspace.run("--parallel=2", "--sweep=lr=0.1,0.01", "train.py", *resume)
    for job, lr in zip(jobs, (0.1, 0.01), strict=True):
        outputs = Path(job["output_dir"])
        assert sorted(path.name for path in outputs.iterdir()) == ["checkpoints", "lightning_logs"]
        checkpoint = torch.load(outputs / "checkpoints/last.ckpt")
        assert (checkpoint["hyper_parameters"]["lr"], checkpoint["global_step"]) == (lr, 8)
        assert "Restored all states" in workspace.call("logs", job["id"]).stdout
    assert tree(workspace.project) == before


@pytest.mark.full
def test_a_lightning_script_from_python(workspace, monkeypatch):
    import torch

    folder, ignored = TESTS / "projects/lightning_app", "data\ncheckpoints\nlightning_logs"
    before = after_a_run_by_hand(workspace, folder, "train.py", "--prepare", ignored=ignored)
    group = run_from_a_thread_elsewhere(workspace, monkeypatch, {"lr": [0.1, 0.001]})
    results = group.results(minimize="loss")
    assert list(results["lr"]) == [0.1, 0.001]
    for job_id, lr in results["lr"].items():
        outputs = Path(workspace.json("show", job_id)["output_dir"])
        assert torch.load(outputs / "checkpoints/last.ckpt")["hyper_parameters"]["lr"] == lr
    assert list(group.curves("loss")["step"]) == [0, 1, 2, 3] * 2
    assert tree(workspace.project) == before


@pytest.mark.full
def test_the_example_of_the_readme_from_python(workspace, monkeypatch):
    shutil.copytree(ROOT / "examples/digits", workspace.project, dirs_exist_ok=True)
    group = run_from_a_thread_elsewhere(workspace, monkeypatch, {"lr": [1e-3, 1e-2], "width": 64})
    results = group.results()
    assert list(results["lr"]) == [1e-2, 1e-3]
    assert results["val_acc"].iloc[0] > results["val_acc"].iloc[1] > 0.8


def run_from_a_thread_elsewhere(workspace, monkeypatch, sweep):
    """Run `train.py` to its end, from a working folder that is not the project."""
    monkeypatch.setenv("EVIDENCE", str(workspace.evidence))
    monkeypatch.chdir(workspace.evidence)
    with ThreadPoolExecutor(1) as pool:
        launch = pool.submit(api.run, "train.py", sweep, project=workspace.project, parallel=2)
        group = launch.result()
    assert group.wait()
    return group


@pytest.mark.full
def test_a_hydra_and_lightning_package_with_a_src_layout(workspace):
    write_package(workspace, "setuptools.build_meta", ["setuptools"])
    shutil.copytree(TESTS / "projects/hydra_lightning", workspace.project, dirs_exist_ok=True)
    workspace.write("src/mylib/evidence.py", JOB.replace("sys.exit(flags.exit)", ""))
    workspace.write(".gitignore", "logs\n*.egg-info\n")
    workspace.commit()
    # The install goes to a folder of its own, from which this Python is made to read .pth files.
    prefix = workspace.root / "installed"
    install = ["install", "--no-index", "--no-build-isolation", "--prefix", prefix, "-e", "."]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    (site_packages,) = prefix.glob("lib/*/site-packages")
    (site_packages / "sitecustomize.py").write_text(
        f"import site; site.addsitedir({str(site_packages)!r})"
    )

    words = ["--arg_style=hydra", "src/mylib/train.py", "--"]
    env = {"PYTHONPATH": str(site_packages)}
    notices, job = sweep_with_an_edit(workspace, *words, hold="hold=true", env=env)
    assert "Not frozen" not in notices
    assert "config: launch" in workspace.call("logs", 2).stdout
    assert len(list(Path(job["output_dir"]).glob("logs/**/*.ckpt"))) == 1
    assert not (workspace.project / "logs").exists()


@pytest.mark.full
def test_a_transformers_trainer_resumed_from_a_checkpoint_folder(workspace, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    workspace.write("evidence.py", JOB.replace("sys.exit(flags.exit)", ""))
    folder = TESTS / "projects/transformers_trainer"
    after_a_run_by_hand(workspace, folder, "train.py", "--max_steps=2", ignored="out\n__pycache__")
    before = tree(workspace.project / "out")
    resume = ["--output_dir", "out", "--resume", "out/checkpoint-2", "--max_steps=4"]
    sweep_with_an_edit(workspace, "train.py", "--", *resume)
    for job in workspace.json("status"):
        assert "steps: [3, 4]" in workspace.call("logs", job["id"]).stdout
        assert [path.name for path in Path(job["output_dir"], "out").iterdir()] == ["checkpoint-4"]
    assert tree(workspace.project / "out") == before
