"""The manual's commands run as they are written, its links lead somewhere, and its flags exist."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from caliban.cli.args.grammar import COMMANDS, EXPANSION
from tests.support import testbed
from tests.support.google_cloud.services import PROJECT
from tests.support.stores import new_s3_store

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TRAIN = """
    import argparse, os
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.01)
    lr = parser.parse_known_args()[0].lr
    for epoch in (1, 2, 3):
        print(f"epoch={epoch} val_loss={lr + 1 / epoch} val_acc={1 - lr - 0.1 / epoch}")
    os.makedirs("out", exist_ok=True)
    open("out/last.pt", "w").close()
"""
# .ci/run does the setting up. The harnesses, the notebook and the plug-in have tests of their own.
RUN_ELSEWHERE = re.compile(r"scripts/|pip install|pytest|caliban notebook|--platform tmux")
# What nobody is here to answer or to end, and hardware that the test bed lacks.
UNATTENDED = {
    "caliban resubmit": "caliban resubmit --yes",
    "caliban prune": "caliban prune --yes",
    "caliban dashboard": "caliban dashboard --export report.html",
    "--procs_per_worker 8": "--dry_run --procs_per_worker 8",
    "--platform gke": "--detach --platform gke",
    "--partition gpu --gpus 1": "--partition main",
}


def blocks(page, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", PAGES[page].read_text())


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if not RUN_ELSEWHERE.search(line)]


def with_a_past_sweep(workspace, request):
    workspace.run(
        "-g", "tuning", "--parallel=2", "--sweep=lr=1e-3,1e-2,0.1", "--sweep=seed=1,2,3", "train.py"
    )
    return {"--same_code 17": "--same_code 7"}


def in_the_example(workspace, request):
    shutil.copytree(ROOT / "examples/digits", workspace.project, dirs_exist_ok=True)
    return {"cd examples/digits": "cd ."}


def with_real_projects(workspace, request):
    projects = {
        "lightning-project": "lightning_app",
        "transformers-project": "transformers_trainer",
        "hydra-project": "hydra_app",
        "uv-project": "flat_script",
    }
    for name, source in projects.items():
        shutil.copytree(ROOT / "tests/projects" / source, workspace.root / name)
    prepare = [sys.executable, "train.py", "--prepare", "--epochs=0"]
    subprocess.run(prepare, cwd=workspace.root / "lightning-project", check=True)
    workspace.write("../hydra-project/data/rows.txt", "a b c")
    workspace.write("../uv-project/train.py", TRAIN)
    workspace.write("../uv-project/pyproject.toml", '[project]\nname = "app"\nversion = "1"')
    workspace.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "UV_OFFLINE": "1"}
    workspace.env |= {"UV_PYTHON": sys.executable, "UV_CACHE_DIR": str(workspace.root / "cache")}
    workspace.env["PATH"] = f"{os.environ['PATH']}:{testbed.need('TESTBED_MANAGERS')}/bin"
    return {f"cd {name}": f"cd ../{name}" for name in projects}


def with_an_engine(workspace, request):
    workspace.write(
        ".calibanconfig.json", json.dumps({"base_image": testbed.need("TESTBED_BASE_IMAGE")})
    )
    return {"ghcr.io/my-lab": testbed.need("TESTBED_REGISTRY")}


def with_a_cluster(workspace, request):
    cluster = request.getfixturevalue("cluster")
    cluster.stand_in_for_gke(request.getfixturevalue("google"))
    cluster.write_settings(workspace, platform="local", registry=None)
    workspace.write("requirements.txt", "wheel")
    claims = {"datasets:": "data:", "--output_volume results": "--output_volume outputs"}
    images = {
        "ghcr.io/my-lab": testbed.need("TESTBED_REGISTRY"),
        "python:3.12-slim": testbed.need("TESTBED_BASE_IMAGE"),
    }
    return images | claims


def with_google(workspace, request):
    request.getfixturevalue("google")
    return with_an_engine(workspace, request) | {
        "my-project": PROJECT,
        "python:3.12-slim": testbed.need("TESTBED_BASE_IMAGE"),
    }


def with_slurm(workspace, request):
    testbed.need("SLURM_CONF")
    activate = Path(sys.executable).with_name("activate")
    return {"/scratch/me": workspace.root, "module load": "echo", "~/env/bin/activate": activate}


def with_hosts(workspace, request):
    lab = request.getfixturevalue("lab")
    workspace.write("sweep.yaml", "lr: [0.1, 0.2]")
    return {
        "login.cluster": "login",
        "--partition gpu --trials 40": "--trials 2",
        "gpu1,gpu2,gpu3": "gpu1,login",
        "/datasets/mnist": lab.shared,
        "import --host": "import --dry_run --host",  # Other tests have launches there.
    }


def in_the_example_with_hosts(workspace, request):
    # The host has no scikit-learn, so that line runs this file's own script.
    workspace.write("plain.py", TRAIN)
    on_a_host = {"--parallel auto train.py": "--parallel auto plain.py"}
    return in_the_example(workspace, request) | with_hosts(workspace, request) | on_a_host


def with_a_team(workspace, request):
    workspace.run("train.py")
    database = request.getfixturevalue("postgres")
    store = new_s3_store(request.getfixturevalue("monkeypatch"))
    colleague = {
        "CALIBAN_USER": "colleague",
        "CALIBAN_HOME": str(workspace.root / "colleague"),
        "CALIBAN_DB_URL": database,
        "CALIBAN_ARTIFACT_STORE": store,
    }
    workspace.run("-g", "tuning", "--sweep=lr=0.1,0.2", "train.py", env=colleague)
    return {
        "postgresql://me:password@db.example.org/caliban": database,
        "s3://my-lab/caliban": store,
        "~/.caliban": workspace.home,
        "run --from": "run --yes --from",
    }


# Each prepares the workspace, and returns the real names to put in place of the page's examples.
SET_UPS = {
    "README": in_the_example_with_hosts,
    "hosts": with_hosts,
    "tutorial": in_the_example,
    "follow-up": with_a_past_sweep,
    "recipes": with_real_projects,
    "troubleshooting": with_a_past_sweep,
    "managing": with_a_past_sweep,
    "results": with_a_past_sweep,
    "metrics": with_a_past_sweep,
    "containers": with_an_engine,
    "kubernetes": with_a_cluster,
    "google-cloud": with_google,
    "slurm": with_slurm,
    "teams": with_a_team,
}


@pytest.fixture
def workspace(workspace):
    workspace.write("train.py", TRAIN)
    workspace.write("eval.py", "print('test_acc=0.5')")
    workspace.write("config.yaml", "optim: {lr: 0.1}")
    workspace.write("sweep.yaml", blocks("sweeps", "yaml")[0])
    return workspace


@pytest.mark.full
@pytest.mark.parametrize("page", list(filter(commands, PAGES)))
def test_the_commands_run(workspace, request, page):
    script = "\n".join(commands(page))
    names = SET_UPS[page](workspace, request) if page in SET_UPS else {}
    for example, real in (UNATTENDED | names).items():
        script = script.replace(example, str(real))
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        env=workspace.environ(SHELL="/bin/bash"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.full
def test_the_python_runs(workspace):
    testbed.output(sys.executable, "-c", "\n".join(blocks("python", "python")))
    assert workspace.states() == ["SUCCEEDED"] * 7


@pytest.mark.full
def test_the_benchmark_script_prints_ratios():
    printed = testbed.output(sys.executable, ROOT / "scripts/benchmark.py", "startup")
    assert re.search(r"python -c pass .* 1.00x\n +caliban --help .* [0-9.]+x", printed)


def test_the_configs_are_valid(workspace):
    workspace.write("search.json", blocks("search", "json")[0])
    assert len(workspace.plan("--experiment_config=search.json", "--trials=2", "train.py")) == 6
    workspace.write(".calibanconfig.json", blocks("settings", "json")[0])
    workspace.write("runs/baseline/last.ckpt")
    (job,) = workspace.plan("--profile=overnight", "--sweep=lr=1", "train.py")
    assert (job["args"], job["spec"]["timeout"]) == (["lr=1"], 8 * 3600)


@pytest.mark.parametrize("path", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_flag_with_an_underscore_is_one_of_ours():
    ours = {name for command in (*COMMANDS.values(), EXPANSION) for name in command.all_options()}
    others = {"no_", "max_steps", "model_dir", "small_disk", "tmux_socket"}
    for path in PAGES.values():
        named = set(re.findall(r"--([a-z]+_\w*)", path.read_text()))
        assert {name for name in named - others - ours if name[3:] not in ours} == set(), path


def test_the_command_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/write-reference.py"], text=True)
    assert PAGES["commands"].read_text() == made
