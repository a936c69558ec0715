"""`--root`: a subproject of a monorepo, on each kind of platform."""

import json
import shutil
import venv

import pytest

from tests.support import testbed
from tests.support.frozen import sweep_with_an_edit, write_package, write_script
from tests.support.workspace import tree

TRAIN = """
    import sys
    sys.path.append("../../common")
    import words
    open("result", "w").write(words.TEXT + open("data/x").read())
    open("metrics.csv", "w").write("step,loss\\n1,0.5\\n")
"""


@pytest.fixture
def monorepo(workspace, monkeypatch):
    workspace.write(".gitignore", "data")
    workspace.write("common/words.py", "TEXT = 'common '")
    workspace.write("projects/app/train.py", TRAIN)
    workspace.write("projects/app/data/x", "rows")
    workspace.commit()
    monkeypatch.chdir("projects/app")
    return workspace


def check_outputs(workspace):
    workspace.call("fetch", 1, workspace.root / "fetched")
    outputs = tree(workspace.root / "fetched")
    assert sorted(outputs) == ["projects/app/metrics.csv", "projects/app/result"]
    assert outputs["projects/app/result"] == b"common rows"
    assert workspace.json("metrics", 1) == {"loss": [{"step": 1, "value": 0.5}]}


@pytest.mark.full
def test_a_subproject_runs_the_code_of_its_launch(workspace, monkeypatch):
    write_package(workspace, "none", [], folder="common")
    write_script(workspace, "app/train.py")
    monkeypatch.chdir("app")
    env = {"PYTHONPATH": str(workspace.project / "common/src")}
    flags = ["-g", "g", "--root=.."]
    notices, _ = sweep_with_an_edit(workspace, *flags, "train.py", "--", env=env)
    assert "Not frozen" not in notices
    said = workspace.call("run", "--dry_run", "--skip_done", *flags, "train.py").stderr
    assert "code has changed: ../common/src/mylib/__init__.py" in said

    workspace.caliban("resubmit", "--yes", "--same_code", 1, env=env)
    assert "code: launch launch" in workspace.call("logs", 3).stdout
    checkout = workspace.json("checkout", 1, workspace.root / "code")
    assert checkout["cwd"] == str(workspace.root / "code/app")
    assert tree(workspace.root / "code")["common/src/mylib/model.py"] == b"TEXT = 'launch'"
    refusal = workspace.call("run", "--root=../common", "train.py", code=2)
    assert "Name a folder above it" in refusal.stderr


@pytest.mark.full
def test_on_slurm_with_another_python(monorepo):
    testbed.need("SLURM_CONF")
    environment = monorepo.root / "venv"
    venv.create(environment)
    monorepo.write("projects/app/train.py", TRAIN + "    print(sys.prefix)")
    monorepo.run("--platform=slurm", "--root=../..", "--python", environment, "train.py")
    check_outputs(monorepo)
    job = monorepo.json("show", 1)
    assert job["log_tail"] == [str(environment)]
    assert job["environment"]["executable"] == str(environment / "bin/python")


@pytest.mark.full
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_in_a_container_with_a_mount_and_a_package_from_beside_the_project(monorepo, engine):
    shutil.move("data", monorepo.root / "disk")
    testbed.wheel(monorepo.project / "wheels", "extra")
    monorepo.write("requirements.txt", "--no-index")
    requirements = "-r ../../requirements.txt\n../../wheels/extra-1.0-py3-none-any.whl"
    monorepo.write("projects/app/requirements.txt", requirements)
    image = ["--runtime", engine, "--base_image", testbed.need("TESTBED_BASE_IMAGE")]
    monorepo.run(*image, f"--mount={monorepo.root}/disk:data", "--root=../..", "train.py")
    check_outputs(monorepo)
    assert monorepo.json("show", 1)["environment"]["packages"]["extra"] == "1.0"


@pytest.mark.full
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_what_a_container_writes_above_its_folder(monorepo, engine):
    monorepo.write("projects/app/up.sh", "set -e; echo 1 >../a; mkdir ../../b; echo 2 >../../b/c")
    image = ["--runtime", engine, "--image_id", testbed.need("TESTBED_BASE_IMAGE")]
    (job,) = monorepo.run(*image, f"--mount={monorepo.evidence}:/mounted", "up.sh")
    assert tree(job["output_dir"]) == {"_parent/a": b"1\n", "_parent/_parent/b/c": b"2\n"}
    assert "../../b, which is kept" in monorepo.call("show", 1).stdout

    (denied,) = monorepo.run(*image, "--docker_run_args=--user=4321", "up.sh", code=1)
    assert "use --root .. to" in denied["message"]
    (job,) = monorepo.run(*image, "--root=../..", "up.sh")
    assert tree(job["output_dir"]) == {"projects/a": b"1\n", "b/c": b"2\n"}


@pytest.mark.full
def test_on_kubernetes(monorepo, cluster):
    cluster.write_settings(monorepo, volume=["data:data"], output_volume="outputs", root="../..")
    shutil.move(monorepo.project / ".calibanconfig.json", ".")
    monorepo.write("projects/app/out/last.pt")
    said = monorepo.call("run", "--dry_run", "train.py", "--", "--resume=out/last.pt").stderr
    assert "To send that with the code, add --freeze out/last.pt." in said
    (cluster.disks / "data/x").write_text("rows")
    monorepo.run("train.py")
    check_outputs(monorepo)


@pytest.mark.full
def test_on_vertex_ai(monorepo, google):
    google.runs_containers = True
    image = ["--base_image", testbed.need("TESTBED_BASE_IMAGE"), "--dir=data"]
    flags = ["--platform=vertex", "--output_uri=gs://bucket/runs", "--root=../.."]
    monorepo.run(*image, *flags, "train.py")
    check_outputs(monorepo)


def test_an_image_of_a_workspace_member_is_installed_from_the_workspaces_lock(monorepo):
    lock = '[manifest]\nmembers = ["app"]\n[[package]]\nsource = { editable = "common" }\n'
    monorepo.write("uv.lock", lock)
    write_package(monorepo, "uv_build", ["uv_build"], folder="projects/app", name="app")
    monorepo.write("projects/app/.calibanconfig.json", json.dumps({"root": "../.."}))
    dockerfile = monorepo.json("build", "--dry_run", "train.py")["dockerfile"]
    (step,) = (line for line in dockerfile.splitlines() if "uv sync" in line)
    assert step.startswith("RUN (cd projects/app && ")
    assert "; cd ./projects/app; " in dockerfile.partition("ENTRYPOINT")[2]
