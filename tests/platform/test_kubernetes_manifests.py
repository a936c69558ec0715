"""What would be sent to a cluster. No cluster is needed."""

import json
import logging
import re
import ssl
import textwrap
from unittest import mock

import pytest
import yaml
from kubernetes.client import Configuration

from caliban.platform.api import Unreachable
from caliban.platform.kubernetes import helper_pods, names
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.transport import PackageTransport, with_credentials
from tests.support.workspace import tree

ON_KUBERNETES = ("--platform", "kubernetes")


def manifest(workspace, *flags):
    return workspace.plan(*ON_KUBERNETES, *flags, "job.py")[0]["spec"]


def pod(workspace, *flags):
    return manifest(workspace, *flags)["spec"]["template"]["spec"]


def test_a_dry_run_needs_no_cluster_and_asks_for_little(new_workspace):
    before = tree(new_workspace.root)
    job = manifest(new_workspace, "--queue", "research", "-l", "team=a b", "--timeout", "1h")
    template = job["spec"]["template"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    assert template["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    assert template["metadata"]["labels"]["team"] == job["metadata"]["labels"]["team"]
    assert template["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "500m", "memory": "512Mi"}
    }
    annotations = template["metadata"]["annotations"]
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert "(sleep 3600; kill" in template["spec"]["containers"][0]["command"][2]
    assert job["spec"]["podFailurePolicy"]["rules"][-1]["action"] == "FailJob"
    assert tree(new_workspace.root) == before


@pytest.mark.parametrize(
    ("flags", "limits", "selector"),
    [
        ("--gpus 2", {"nvidia.com/gpu": "2"}, {}),
        ("--gpu_spec 8xh100", {"nvidia.com/gpu": "8"}, {"gke-accelerator": "nvidia-h100-80gb"}),
        ("--spot --memory 8G", {"memory": "8192Mi"}, {"gke-spot": "true"}),
        ("--disk 50G", {"ephemeral-storage": "51200Mi"}, {}),
        ("--tpu_spec 8xV3", {"cloud-tpus.google.com/v3": "8"}, {}),
        (
            "--tpu_spec 4xv5e",
            {"google.com/tpu": "4"},
            {"gke-tpu-accelerator": "tpu-v5-lite-podslice", "gke-tpu-topology": "2x2"},
        ),
    ],
)
def test_hardware(workspace, flags, limits, selector):
    spec = pod(workspace, *flags.split())
    assert spec["containers"][0]["resources"]["limits"] == limits
    assert spec.get("nodeSelector", {}) == {f"cloud.google.com/{k}": v for k, v in selector.items()}


def test_cluster_job_submit_keeps_the_defaults_of_googles_caliban(workspace):
    def selector(*flags):
        output = workspace.call(
            "cluster", "job", "submit", "--dry_run", "--json", *flags, "job.py"
        ).stdout
        (job,) = json.loads(output)
        assert job["platform"] == "GKE"
        return set(job["spec"]["spec"]["template"]["spec"].get("nodeSelector", {}).values())

    assert selector() == {"nvidia-tesla-t4", "true"}
    assert selector("--nogpu", "--nonpreemptible") == set()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpus 2 --gpu_spec 4xT4", "disagree"),
        ("--cpus 2 --min_cpu 1000", "disagree"),
        ("--gpus 0.5", "whole number"),
        ("--in_place", "--in_place is for --platform local, and this run"),
        ("--runtime host", "need an image"),
        ("--volume data", "NAME:PATH"),
        ("--image_tag x --extras y", "disagree"),
        ("--export a.yaml --env HOME", "Use a --secret"),
        ("--container_image x --base_image y", "disagree"),
        ("--container_image x --image_tag y", "disagree"),
        ("--container_image x --export a.yaml", "Add a --registry"),
        ("--setup true", "goes with --container_image"),
    ],
)
def test_options_that_cannot_work_are_refused(workspace, flags, message):
    result = workspace.call("run", "--dry_run", *ON_KUBERNETES, *flags.split(), "job.py", code=2)
    assert message in result.stderr


def test_settings_that_are_meant_for_slurm_are_passed_over(workspace):
    settings = {"runtime": "apptainer", "container_image": "lab.sif", "setup": ["module load x"]}
    workspace.write(".calibanconfig.json", json.dumps(settings))
    spec = json.dumps(pod(workspace))
    assert "module load" not in spec
    assert 'caliban-code"' not in spec


def test_a_spot_job_may_be_evicted_and_a_helper_pod_tolerates_no_gpu(workspace):
    template = manifest(workspace, "--spot", "--gpus", 1)["spec"]["template"]
    assert "karpenter.sh/do-not-disrupt" not in template["metadata"]["annotations"]
    helper = helper_pods.template(template, "helper", {"name": "helper"})
    assert [item["key"] for item in helper["spec"]["tolerations"]] == ["cloud.google.com/gke-spot"]


def test_what_kubeflows_kinds_need_of_their_operators(workspace):
    def spec(kind, *flags):
        return manifest(workspace, "--distributed", "torch", "--kind", kind, *flags)["spec"]

    assert spec("pytorchjob", "--queue", "q")["runPolicy"]["suspend"] is True
    assert "terminationGracePeriodSeconds" not in json.dumps(spec("trainjob"))
    assert "terminationGracePeriodSeconds" in json.dumps(spec("trainjob", "--grace", "1m"))


def test_a_clusters_own_authority_is_verified_without_the_strict_checks():
    configuration = Configuration()
    configuration.ssl_ca_cert = "authority.crt"
    context = PackageTransport(configuration).pool.connection_pool_kw["ssl_context"]
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT


def test_a_pod_template_is_merged_under_the_flags(workspace):
    template = """
        metadata: {labels: {sidecar.istio.io/inject: "true"}}
        spec:
          priorityClassName: low
          securityContext: {runAsUser: 1000}
          containers:
          - {name: proxy, image: proxy}
          - name: main
            env: [{name: A, value: theirs}, {name: B, value: "2"}]
            resources: {limits: {memory: 256Mi}}
    """
    workspace.write("pod.yaml", textwrap.dedent(template).replace("\n", "\r\n").encode("utf-16"))
    merged = manifest(workspace, "--pod_template", "pod.yaml", "--env", "A=ours")["spec"][
        "template"
    ]
    container, proxy = merged["spec"]["containers"]
    assert merged["metadata"]["labels"]["sidecar.istio.io/inject"] == "true"
    assert (merged["spec"]["securityContext"], proxy["image"]) == ({"runAsUser": 1000}, "proxy")
    assert container["env"][:2] == [{"name": "A", "value": "ours"}, {"name": "B", "value": "2"}]
    assert container["resources"] == {"requests": {"cpu": "500m"}, "limits": {"memory": "256Mi"}}


def test_export_writes_a_manifest_for_each_job_and_records_none(workspace):
    flags = ("--image_tag", "lab/image:1", "--export", "job.yaml", "--name", "My Run")
    workspace.caliban("run", *ON_KUBERNETES, *flags, "--sweep", "lr=1e-3,y", "job.py")
    texts = [(workspace.project / f"job_{number}.yaml").read_text() for number in (0, 1)]
    assert '"1e-3"' in texts[0]
    assert '"y"' in texts[1]
    assert "unbound" not in texts[0]
    assert yaml.safe_load(texts[0])["metadata"]["name"].startswith("my-run-")
    assert workspace.states() == []


def test_long_group_names_give_valid_and_distinct_labels():
    values = {names.label_value("\u00e9_Group" * 14 + ending) for ending in ("A_", "B_")}
    assert len(values) == 2
    assert all(re.fullmatch(r"[A-Za-z0-9][\w.-]{0,61}[A-Za-z0-9]", v, re.ASCII) for v in values)


def test_a_list_whose_token_expires_starts_again():
    first = {"items": [1], "metadata": {"continue": "next"}}
    answers = [first, ApiError(410, b"{}"), first, {"items": [2], "metadata": {}}]
    with mock.patch.object(Client, "_call", side_effect=answers):
        assert Client(None, "default").find("v1/pods") == [1, 2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-plug-in", "no-such-plug-in, which is not installed, or not on the PATH. Get it."),
        ("false", "credential plug-in, false, failed (exec: process returned 1). Log in again"),
    ],
)
def test_a_credential_plug_in_that_is_missing_or_fails_is_named(workspace, command, message):
    version = "client.authentication.k8s.io/v1beta1"
    plug_in = {"apiVersion": version, "command": command, "installHint": "Get it."}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9"}}],
        "users": [{"name": "u", "user": {"exec": plug_in}}],
    }
    path = workspace.write(workspace.root / "kubeconfig", json.dumps(config))
    result = workspace.call("cluster", "pod", "ls", env={"KUBECONFIG": str(path)}, code=1)
    assert message in result.stderr


def test_the_packages_own_error_over_a_plug_in_on_a_terminal_is_not_shown():
    def load():
        logging.error("'NoneType' object has no attribute 'strip'")

    with pytest.raises(Unreachable, match=r"plug-in, aws, failed\. Log in again"):
        with_credentials(load, "aws")


def test_a_dry_run_uses_the_namespace_of_the_current_context(workspace):
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "research"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9"}}],
    }
    path = workspace.write(workspace.root / "kubeconfig", json.dumps(kubeconfig))
    words = ("run", "--dry_run", "--json", *ON_KUBERNETES, "job.py")
    (job,) = json.loads(workspace.call(*words, env={"KUBECONFIG": str(path)}).stdout)
    assert job["spec"]["metadata"]["namespace"] == "research"
