"""Jobs on Kubernetes from a machine that has no container engine."""

import base64
import json
import os
import random
import sys
from pathlib import Path

import pytest

from caliban.image.references import Reference
from caliban.image.registry import Registries
from tests.support import testbed
from tests.support.workspace import tree, until

pytestmark = pytest.mark.full

# Halts at step 20 until data/go exists. On SIGTERM it saves its step, and exits with 0.
TRAINS_AND_SAVES = """
    import os, pathlib, signal, sys, time
    rate, checkpoint = float(sys.argv[-1]), pathlib.Path("checkpoint")
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    def save(*_):
        checkpoint.write_text(str(step))
        print("saved")
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    while step < 300:
        step += 1
        print(f"step={step} loss={rate / step}")
        if step == 20:
            pathlib.Path("halted").touch()
            while not os.path.exists("data/go"):
                time.sleep(0.05)
"""
RESTRICTED_TEMPLATE_START = "--pod_template:\n"


@pytest.fixture
def workspace(workspace, cluster):
    """Its PATH has Caliban, and neither an engine nor kubectl."""
    image = cluster.options["base_image"]
    cluster.write_settings(workspace, base_image=None, registry=None, container_image=image)
    workspace.env["PATH"] = str(Path(sys.executable).parent)
    workspace.write("job.py", "print('first')")
    return workspace


def config_maps(cluster):
    """A row for each of ours. Unlike JSON, a table comes without their contents."""
    return cluster.kubectl("get", "configmaps", "--no-headers", "-l", "caliban/launch").splitlines()


def test_a_sweep_loses_its_pods_half_way_and_has_whole_curves_and_true_results(workspace, cluster):
    workspace.write("job.py", TRAINS_AND_SAVES)
    workspace.write("data/placeholder")  # This must not be unpacked into the volume.
    flags = ("--volume", "data:data", "--output_volume", "outputs", "--sweep", "rate=1,2,3")
    workspace.caliban("run", "--detach", *flags, "job.py")
    until(lambda: len(list(cluster.disks.rglob("halted"))) == 3)
    until(lambda: "step=20" in workspace.call("logs", 2).stdout)  # Nobody looks at the others.
    evicted, deleted, _ = sorted(cluster.names("pods"))
    cluster.evict(evicted)
    cluster.kubectl("delete", "pod", deleted)
    until(lambda: evicted not in cluster.names("pods"))
    (cluster.disks / "data/go").touch()
    until(lambda: all(job["status"].get("succeeded") for job in cluster.get("jobs")))
    cluster.kubectl("delete", "events", "--all")  # As Kubernetes does after an hour.

    jobs = workspace.json("status")
    assert [(job["status"], job["restarts"]) for job in jobs] == [
        ("SUCCEEDED", 1),
        ("SUCCEEDED", 1),
        ("SUCCEEDED", 0),
    ]
    for job in (1, 2):
        lines = workspace.call("logs", job).stdout.splitlines()
        curve = [f"step={step} loss={job / step}" for step in range(1, 301)]
        assert lines == [*curve[:20], "saved", "", lines[22], *curve[20:]]
        assert lines[22].startswith("[caliban: restarted")
        points = workspace.json("metrics", job)["loss"]
        assert [point["step"] for point in points] == list(range(1, 301))
    assert sorted(workspace.json("fetch", 1)["files"]) == ["checkpoint", "halted"]
    assert list(tree(cluster.disks / "data")) == ["go"]

    assert len(config_maps(cluster)) == 1
    workspace.call("gc")
    until(lambda: not config_maps(cluster))


def test_twenty_megabytes_of_code_and_the_same_code_after_the_tag_has_moved(workspace, cluster):
    base = Reference.parse(cluster.options["base_image"])
    moving_tag = base.at(cluster.namespace)
    registries = Registries(os.environ)
    manifest = registries.manifest(base, "linux/amd64")
    pinned = registries.push_manifest(moving_tag, manifest)
    for number in range(24):
        workspace.write(f"part_{number}.py", random.Random(number).randbytes(900_000))
    workspace.write(
        "job.py",
        "import glob, os; print(os.environ['A'], sum(map(os.path.getsize, glob.glob('part*'))))",
    )
    flags = ("--container_image", moving_tag, "--setup", "export A=$((20 + 1))")
    assert workspace.caliban("run", *flags, "job.py").stdout.startswith("21 21600000\n")
    assert len(config_maps(cluster)) == 23
    cluster.kubectl("delete", "jobs", "--all")  # The code goes with its jobs, whoever deletes them.
    until(lambda: not config_maps(cluster))

    registries.push_manifest(moving_tag, {**manifest, "annotations": {"moved": "yes"}})
    for number in range(24, 30):
        workspace.write(f"part_{number}.py", random.Random(number).randbytes(900_000))
    stderr = workspace.caliban("run", "job.py", code=2).stderr
    assert "more than 25 MB" in stderr
    assert "--registry" in stderr
    workspace.caliban("resubmit", "--yes", "--same_code", 1)
    workspace.caliban("wait", 2)
    assert workspace.call("logs", 2).stdout == "21 21600000\n"
    assert [job["container"] for job in workspace.json("status")] == [str(pinned)] * 2


def test_what_is_missing_is_named_before_any_job_is_recorded(workspace, cluster):
    def refusal(*flags, code=2, env=None):
        return workspace.caliban("run", *flags, "job.py", code=code, env=env).stderr

    registry = cluster.options["registry"]
    assert "Cannot pull the image" in refusal("--container_image", f"{registry}/missing:1")
    assert "lacks /bin/sh" in refusal("--container_image", f"{registry}/pause")
    workspace.write("arm.yaml", "nodeSelector: {kubernetes.io/arch: arm64}")
    assert "machines are linux/arm64" in refusal("--pod_template=arm.yaml", "--registry", registry)
    assert "not the name of an image" in refusal("--container_image", "Lab Image")

    cluster.kubectl("create", "serviceaccount", "viewer")
    cluster.kubectl("create", "role", "jobs", "--verb=create,list,delete", "--resource=jobs")
    account = f"--serviceaccount={cluster.namespace}:viewer"
    cluster.kubectl("create", "rolebinding", "jobs", "--role=jobs", account)
    config = cluster.kubeconfig()
    config["users"][0]["user"]["token"] = cluster.kubectl("create", "token", "viewer")
    kubeconfig = workspace.write(workspace.root / "kubeconfig", json.dumps(config))
    stderr = refusal(code=1, env={"KUBECONFIG": str(kubeconfig)})
    assert "list pods" in stderr
    assert "create, get, patch, delete configmaps (to send the code" in stderr

    label = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", cluster.namespace, label)
    stderr = refusal()
    assert "allowPrivilegeEscalation" in stderr
    assert (workspace.states(), cluster.names("jobs"), config_maps(cluster)) == ([], [], [])

    # The template that the message gives is accepted, and jobs and their readers work under it.
    workspace.write("pod.yaml", stderr.partition(RESTRICTED_TEMPLATE_START)[2])
    workspace.write("job.py", "import os; open('made', 'w'); print(os.getuid())")
    (cluster.disks / "outputs").chmod(0o777)
    flags = ("--pod_template", "pod.yaml", "--output_volume", "outputs")
    assert workspace.caliban("run", *flags, "job.py").stdout.startswith("1000\n")
    assert workspace.json("fetch", 1)["files"] == ["made"]
    assert "pip" in workspace.json("show", 1)["environment"]["packages"]

    # A cluster with no room to check an image says so, and the launch goes on.
    cluster.kubectl("create", "quota", "full", "--hard=pods=0")
    until(lambda: cluster.get("quota")[0].get("status"))
    flags = ("--pod_template", "pod.yaml", "--image_pull_secret", "unchecked")
    stderr = workspace.caliban("run", "--detach", *flags, "job.py").stderr
    assert "exceeded quota: full" in stderr
    assert "the image is not checked" in stderr


def test_a_registry_that_needs_a_login(workspace, cluster):
    host = testbed.need("TESTBED_PRIVATE_REGISTRY")
    login = testbed.need("TESTBED_PRIVATE_REGISTRY_LOGIN")
    username, password = login.split(":")
    docker = workspace.root / "docker"
    workspace.env |= {"DOCKER_CONFIG": str(docker), "PATH": f"{docker}:{workspace.env['PATH']}"}
    push = ("run", "--registry", f"{host}/{cluster.namespace}")
    assert f"docker login {host}" in workspace.caliban(*push, "job.py", code=1).stderr

    workspace.write(docker / "config.json", json.dumps({"credHelpers": {host: "lab"}}))
    assert "docker-credential-lab" in workspace.caliban(*push, "job.py", code=1).stderr
    answer = json.dumps({"Username": username, "Secret": password})
    workspace.write(docker / "docker-credential-lab", f"#!/bin/sh\necho '{answer}'", mode=0o755)
    assert "--image_pull_secret" in workspace.caliban(*push, "job.py", code=2).stderr
    assert workspace.states() == []

    auths = {"auths": {host: {"auth": base64.b64encode(login.encode()).decode()}}}
    workspace.write(docker / "config.json", json.dumps(auths))
    secret = {
        "kind": "Secret",
        "metadata": {"name": "pull"},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": json.dumps(auths)},
    }
    cluster.create(secret)
    assert workspace.caliban(*push, "--image_pull_secret=pull", "job.py").stdout.startswith("first")
    image = workspace.json("show", 1)["container"]
    assert image.startswith(f"{host}/{cluster.namespace}/project@sha256:")
    assert config_maps(cluster) == []

    # With no login here, the cluster tells us the digest of an image that only it can pull.
    registries = Registries(workspace.environ())
    tagged = Reference.parse(image).at("stock")
    registries.push_manifest(tagged, registries.manifest(Reference.parse(image), "linux/amd64"))
    (docker / "config.json").unlink()
    (job,) = workspace.run("--container_image", tagged, "--image_pull_secret=pull", "job.py")
    assert job["container"] == image
    assert not any(password.encode() in data for data in tree(workspace.home).values())


def test_after_a_build_only_a_change_of_dependencies_needs_an_engine(workspace, cluster):
    cluster.write_settings(workspace)
    workspace.run("job.py", env={"PATH": os.environ["PATH"]})
    workspace.write("job.py", "print('second')")
    assert workspace.caliban("run", "job.py").stdout.startswith("second\n")
    first, second = (workspace.json("show", job) for job in (1, 2))
    assert first["container"] != second["container"]
    assert first["environment"]["packages"] == second["environment"]["packages"]

    workspace.write("requirements.txt", "wheel")
    stderr = workspace.caliban("run", "job.py", code=1).stderr
    assert "docker is not installed" in stderr
    assert "--container_image" in stderr
