"""Kubeflow's kinds. No operator runs here, so the tests replay what real operators did."""

import gzip
import json
import os
from pathlib import Path

import pytest
import yaml

from caliban.platform.kubernetes.kinds import KINDS
from caliban.platform.kubernetes.status import Assessment
from caliban.platform.replicas import ReplicaGroup
from tests.support.workspace import DATA, until

OBSERVED = {
    case["job"]["metadata"]["name"]: case
    for case in json.loads((DATA / "kubeflow-observed.json").read_bytes())
}
FRAMEWORKS = {"pytorchjob": "torch", "tfjob": "tensorflow", "trainjob": "torch"}
# Kubeflow's real definitions are not in this repository. Without them, permissive ones are used.
CRDS = os.environ.get("KUBEFLOW_CRDS")


def observe(name, restart_policy="Never", details=None, **changes):
    """What Caliban makes of a recorded object with two workers, after these changes to it."""
    job = OBSERVED[name]["job"] | changes
    kind = KINDS[job["kind"].lower()]
    group = ReplicaGroup(
        framework=kind.framework,
        workers=2,
        procs_per_worker=None,
        parameter_servers=0,
        evaluators=0,
        success_policy="lead",
        restart_policy=restart_policy,
        max_restarts=2,
        has_chief="Chief" in job["spec"].get("tfReplicaSpecs", ()),
    )
    pods = OBSERVED[name]["pods"]
    return Assessment(kind, group, job, pods, events={}, details=details or {}).observation()


@pytest.mark.parametrize("name", OBSERVED)
def test_every_observed_object_is_read_correctly(name):
    assert observe(name).status == OBSERVED[name]["expected"]


def test_a_failure_names_the_replica_in_the_message_and_in_the_details():
    worker_fails = observe("tf-worker-fails")
    assert worker_fails.message == "worker-0 (tf-worker-fails-worker-0): Exited with code 1."
    assert worker_fails.details["failed_replica"] == "worker-0"

    master_fails = observe("pt-master-fails")
    assert master_fails.exit_code == 2
    assert master_fails.message.startswith("worker-0")
    assert master_fails.details["failed_replica"] == "worker-0"


def test_a_failure_with_no_replica_to_blame_gives_the_operators_message():
    invalid = observe("tf-wrong-container")
    assert "the spec is invalid" in invalid.message
    assert "failed_replica" not in invalid.details


def test_a_job_that_kueue_may_never_admit_says_what_kueue_needs():
    spec = OBSERVED["tf-running"]["job"]["spec"] | {"runPolicy": {"suspend": True}}
    assert "lists kubeflow.org/tfjob" in observe("tf-running", spec=spec).message


def test_crash_loops_are_shown_and_bounded():
    assert observe("pt-crashloop").restarts == 3
    crash_loop = observe("pt-crashloop", "OnFailure")
    assert (crash_loop.status, crash_loop.reason) == ("FAILED", "crash_loop")
    assert f"{crash_loop.details['failed_replica']} (" in crash_loop.message

    one_earlier_pod = {"pods": {"worker-0": ["a"]}}
    assert observe("tf-exitcode-137", "ExitCode", one_earlier_pod).status == "RUNNING"
    three_earlier_pods = {"pods": {"worker-0": ["a", "b", "c"]}}
    assert observe("tf-exitcode-137", "ExitCode", three_earlier_pods).lingers


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (None, "RUNNING"),
        ({"conditions": None}, "RUNNING"),
        ({"conditions": [{"type": "Failed", "status": "False"}]}, "RUNNING"),
        (
            {"conditions": [{"type": t, "status": "True"} for t in ("Failed", "Succeeded")]},
            "FAILED",
        ),
    ],
)
def test_only_a_conditions_type_and_status_count(status, expected):
    assert observe("tf-running", status=status).status == expected


def definition(kind):
    group, version, plural = kind.resource.split("/")
    if CRDS:
        real = Path(CRDS, f"{group}_{plural}.yaml.gz")
        return yaml.load(gzip.decompress(real.read_bytes()), yaml.CSafeLoader)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": plural},
            "versions": [served | {"schema": schema}],
        },
    }


@pytest.fixture
def kubeflow(workspace, cluster):
    definitions = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [definition(KINDS[k]) for k in FRAMEWORKS],
    }
    cluster.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(definitions))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cluster.write_settings(workspace, grace=1)
    return cluster


def set_status(cluster, kind, name, status):
    patch = json.dumps({"status": status})
    cluster.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)


def replay_status(cluster, kind, name, observed):
    """Give an object the status that a real operator gave the recorded one."""
    set_status(cluster, kind, name, {"replicaStatuses": {}} | OBSERVED[observed]["job"]["status"])


@pytest.mark.full
def test_every_manifest_passes_strict_validation(workspace, kubeflow):
    common = (
        "--workers 3 --gpu_spec 1xT4 --spot --timeout 1h --env A=b --env HOME --volume data:data"
    )
    mounts_and_accounts = (
        "--secret s:/s --service_account a --image_pull_secret p --output_volume outputs"
    )
    restarts = [
        f"--restart_policy {policy}" for policy in ("Always", "OnFailure", "Never", "ExitCode")
    ]
    cleaning = [f"--clean_pod_policy {policy}" for policy in ("All", "Running", "None")]
    choices = {
        "pytorchjob": [*restarts, *cleaning, "--procs_per_worker 2"],
        "tfjob": [
            *restarts,
            *cleaning,
            "--success_policy all --parameter_servers 1 --evaluators 1",
        ],
        "trainjob": [restarts[1], *cleaning[:2], "--procs_per_worker 2"],
    }
    manifests = []
    for kind, variations in choices.items():
        for variation in variations:
            flags = f"--kind {kind} --distributed {FRAMEWORKS[kind]} {common} {mounts_and_accounts}"
            (job,) = workspace.plan(*flags.split(), *variation.split(), "job.py")
            manifests.append(job["spec"])
    kubeflow.create(*manifests, flags=["--dry-run=server", "--validate=strict"])
    for manifest in manifests[: -len(choices["trainjob"])]:  # What the operator's webhook checks.
        (roles,) = (roles for key, roles in manifest["spec"].items() if key.endswith("Specs"))
        names = {role["template"]["spec"]["containers"][0]["name"] for role in roles.values()}
        assert names == {"pytorch" if "Master" in roles else "tensorflow"}


def start_master(kubeflow):
    """Do as the operator would for the only PyTorchJob, and return the name of that."""
    (job,) = until(lambda: kubeflow.get("pytorchjobs"))
    name = job["metadata"]["name"]
    pod = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]
    owner = {
        "apiVersion": job["apiVersion"],
        "kind": job["kind"],
        "name": name,
        "uid": job["metadata"]["uid"],
    }
    pod["metadata"] |= {
        "name": f"{name}-master-0",
        "ownerReferences": [owner | {"blockOwnerDeletion": True}],
    }
    pod["metadata"]["labels"] |= {
        "training.kubeflow.org/replica-type": "master",
        "training.kubeflow.org/replica-index": "0",
    }
    pod["spec"]["containers"][0]["env"].append({"name": "RANK", "value": "0"})
    kubeflow.create({"kind": "Pod", **pod})
    return name


@pytest.mark.full
def test_the_whole_life_of_a_pytorchjob(workspace, kubeflow):
    workspace.write("job.py", "import os, time; print('rank', os.environ['RANK']); time.sleep(600)")
    flags = ("--distributed=torch", "--workers=2", "--kind=pytorchjob", "--clean_pod_policy=All")
    workspace.caliban("run", "--detach", *flags, "job.py")
    until(lambda: "use --kind job" in (workspace.json("status")[0]["message"] or ""))

    name = start_master(kubeflow)
    replay_status(kubeflow, "pytorchjob", name, "pt-crashloop")
    until(lambda: workspace.call("logs", 1).stdout == "rank 0\n")
    assert "only 1 of 2 pods and 0 of 2 services" in workspace.call("show", 1).stdout
    (row,) = json.loads(workspace.call("cluster", "job", "ls", "--json").stdout)
    assert (row["kind"], row["status"]) == ("PyTorchJob", "RUNNING")

    replay_status(kubeflow, "pytorchjob", name, "pt-succeeds")
    workspace.caliban("wait")
    assert kubeflow.names("pytorchjobs,pods") == []
    assert workspace.call("logs", 1).stdout == "rank 0\n"


@pytest.mark.full
def test_pods_that_an_old_operator_leaves_running_are_removed(workspace, kubeflow):
    workspace.write("job.py", "import time; print('started'); time.sleep(600)")
    workspace.caliban("run", "--detach", "--distributed=torch", "--kind=pytorchjob", "job.py")
    name = start_master(kubeflow)
    until(lambda: workspace.call("logs", 1).stdout)
    replay_status(kubeflow, "pytorchjob", name, "pt-master-fails")
    workspace.caliban("wait", code=1)
    assert (workspace.states(), kubeflow.names("pytorchjobs,pods")) == (["FAILED"], [name])


@pytest.mark.full
def test_an_invalid_tfjob_fails_and_a_trainjob_completes(workspace, kubeflow):
    for kind in ("tfjob", "trainjob"):
        workspace.caliban(
            "run", "--detach", "--kind", kind, "--distributed", FRAMEWORKS[kind], "job.py"
        )
    replay_status(kubeflow, "tfjob", *until(lambda: kubeflow.names("tfjobs")), "tf-wrong-container")
    (name,) = until(lambda: kubeflow.names("trainjobs"))
    done = {
        "type": "Complete",
        "status": "True",
        "reason": "AllJobsCompleted",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    set_status(kubeflow, "trainjob", name, {"conditions": [done]})
    until(lambda: workspace.states() == ["FAILED", "SUCCEEDED"])
    assert "the spec is invalid" in workspace.json("show", 1)["message"]


@pytest.mark.full
def test_a_missing_crd_suggests_the_plain_job(workspace, cluster):
    cluster.write_settings(workspace)
    # Other tests install Kubeflow's, so this asks for a group that nobody has.
    env = workspace.rig(
        "caliban",
        "from caliban.platform.kubernetes.kinds import TFJob\nTFJob.api_version = 'none.org/v9'",
    )
    stderr = workspace.caliban(
        "run", "--distributed=tensorflow", "--kind=tfjob", "job.py", env=env, code=2
    ).stderr
    assert "has no TFJob. Install Kubeflow's, or use --kind job" in stderr
