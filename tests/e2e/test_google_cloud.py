"""Vertex AI, CAIP and GKE's management, through Google's real client against a fake."""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from caliban.platform.api import Context
from caliban.platform.google.caip import CaipBackend
from caliban.platform.google.vertex import VertexBackend
from caliban.runtime import times
from caliban.testing.contract import BackendContract
from tests.support import testbed
from tests.support.google_cloud import discovery
from tests.support.google_cloud.runner import now
from tests.support.google_cloud.services import PROJECT, Refusal
from tests.support.workspace import tree, until

pytestmark = pytest.mark.slow

PUSHED = ("--image_tag", "lab/image:1")
# For each platform, its API and the name of a job's schema there.
JOB_SCHEMAS = {
    "vertex": ("aiplatform", "GoogleCloudAiplatformV1CustomJob"),
    "caip": ("ml", "GoogleCloudMlV1__Job"),
}
both_services = pytest.mark.parametrize("platform", ["vertex", "caip"])


def request_body(workspace, *flags):
    """The request that a dry run prints, once it has been checked against Google's schema."""
    (job,) = workspace.json("cloud", "--dry_run", "--project_id", PROJECT, *flags, "job.py")
    api, schema = JOB_SCHEMAS[job["platform"].lower()]
    discovery.check(api, {"$ref": schema}, job["spec"])
    return job["spec"]


def submit(workspace, count, *flags, code=0):
    points = "n=" + ",".join(map(str, range(count)))
    return workspace.caliban(
        "cloud", *PUSHED, "--submit_rate", 10**4, *flags, "--sweep", points, "job.py", code=code
    )


def call_times(google, verb):
    return [at for method, at in google.calls if method.endswith(verb)]


@pytest.mark.full
class TestVertexContract(BackendContract):
    backend_class = VertexBackend

    @pytest.fixture
    def options(self, google):
        google.runs_containers = True
        google.expands_args = self.backend_class is VertexBackend
        return {
            "project_id": PROJECT,
            "base_image": testbed.need("TESTBED_BASE_IMAGE"),
            "output_uri": "gs://bucket",
        }


class TestCaipContract(TestVertexContract):
    backend_class = CaipBackend


@pytest.mark.full
@both_services
def test_a_sweep_from_source_to_fetched_outputs(workspace, google, platform):
    google.runs_containers = True
    google.expands_args = platform == "caip"
    workspace.write(
        "job.py",
        "import os, sys; open('model', 'w')\n"
        "print(sys.argv[1:], os.environ['A'], repr(os.environ['B']))",
    )
    flags = (
        "--platform",
        platform,
        "--base_image",
        testbed.need("TESTBED_BASE_IMAGE"),
        "--output_uri",
        "gs://bucket/runs",
    )
    stderr = workspace.caliban(
        "cloud", *flags, "--env", "A=$$ $(HOME)", "--env", "B=", "--sweep", "x=1,$$", "job.py"
    ).stderr
    assert "Creating the image repository" in stderr
    assert stderr.count("2025-01-31") == (1 if platform == "caip" else 0)
    workspace.caliban("wait")
    assert workspace.call("logs", 2).stdout == "['--x', '$$'] $$ $(HOME) ''\n"
    assert workspace.json("show", 1)["url"].startswith("https://console.cloud.google.com/")
    assert workspace.json("fetch", 1)["files"] == ["model"]
    assert not any(
        b"PRIVATE KEY" in data or b"token-0." in data for data in tree(workspace.home).values()
    )


@pytest.mark.full
def test_a_stock_image_with_no_engine_finds_the_gpu_and_is_preempted(workspace, google):
    google.runs_containers = True
    script = """
        #!/bin/sh
        trap 'exit 0' TERM
        nvidia-smi
        echo '{"message": "epoch done", "step": 1, "loss": 0.5}'
        while true; do sleep 0.1; done
    """
    workspace.write("run.sh", script, mode=0o755)
    image = ("--container_image", testbed.need("TESTBED_BASE_IMAGE"))
    # This line stands in for the mount of a bucket, which shows every file as 0644.
    flags = ("--spot", "--output_uri", "gs://bucket", "--setup", "chmod 644 $(echo run.sh)")
    no_engine = {"PATH": str(Path(sys.executable).parent)}
    refused = workspace.call("cloud", *image, "--gpu_spec=4xGB200", "run.sh", code=2)
    assert "machines are linux/arm64" in refused.stderr
    workspace.caliban("cloud", *image, *flags, "run.sh", env=no_engine)
    until(lambda: "loss" in workspace.call("logs", 1).stdout)
    google.runs[0].preempt()
    (job,) = json.loads(workspace.caliban("wait", "--json", code=1).stdout)
    assert (job["status"], job["reason"]) == ("FAILED", "evicted")
    assert "@sha256:" in job["container"]
    library_path, line = workspace.call("logs", 1).stdout.splitlines()
    assert library_path == "/usr/local/nvidia/lib64"
    assert json.loads(line) == {"message": "epoch done", "step": 1, "loss": 0.5}


@pytest.mark.full
def test_the_engine_logs_in_after_its_build_and_not_where_a_helper_serves(workspace, google):
    docker = workspace.root / "docker"
    script = f'#!/bin/sh\necho "$1" >>"$EVIDENCE/docker"\nexec {shutil.which("docker")} "$@"'
    workspace.write(docker / "docker", script, mode=0o755)
    workspace.write(
        docker / "docker-credential-gcr",
        "#!/bin/sh\necho credentials not found in native keychain; exit 1",
        mode=0o755,
    )
    workspace.env |= {"DOCKER_CONFIG": str(docker), "PATH": f"{docker}:{os.environ['PATH']}"}

    def engine_commands():
        base = ("--base_image", testbed.need("TESTBED_BASE_IMAGE"))
        workspace.caliban("cloud", *base, "--no_cache", "job.py")
        words = (workspace.evidence / "docker").read_text().split()
        (workspace.evidence / "docker").unlink()
        return [word for word in words if word in ("build", "login", "push")]

    assert engine_commands() == ["build", "login", "push"]
    helpers = {"credHelpers": {testbed.need("TESTBED_REGISTRY"): "gcr"}}
    workspace.write(docker / "config.json", json.dumps(helpers))
    assert engine_commands() == ["build", "push"]


@pytest.mark.parametrize(
    ("flags", "machine", "accelerator"),
    [
        ("", "n1-standard-8", "NVIDIA_TESLA_T4"),
        ("--nogpu", "n1-standard-4", None),
        ("--nogpu --cpus 6 --memory 40G", "n1-highmem-8", None),
        ("--gpu_spec 1xA100", "a2-highgpu-1g", "NVIDIA_TESLA_A100"),
        ("--gpu_spec 4xl4 --spot", "g2-standard-48", "NVIDIA_L4"),
        ("--gpu_spec 8xB200 --timeout 1h", "a4-highgpu-8g", "NVIDIA_B200"),
        ("--tpu_spec 4xV5E", "ct5lp-hightpu-4t", None),
        ("--tpu_spec 8xV6E --disk 1T", "ct6e-standard-8t", None),
        ("--tpu_spec 8xV3", "cloud-tpu", "TPU_V3"),
    ],
)
def test_the_machine_fits_the_accelerators(workspace, flags, machine, accelerator):
    spec = request_body(workspace, *flags.split())["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]
    assert (spec["machineType"], spec.get("acceleratorType")) == (machine, accelerator)


def test_an_unknown_combination_is_warned_of_and_not_refused(workspace):
    words = ("cloud", "--dry_run", "--project", PROJECT, "--gpu_spec", "3xV100")
    assert "may not take 3xV100" in workspace.call(*words, "job.py").stderr
    assert "may not take" not in workspace.call(*words, "--force", "job.py").stderr
    words = ("cloud", "--dry_run", "--project", PROJECT)
    assert "may not take" in workspace.call(*words, "--machine_type=n1-standard-2", "job.py").stderr
    assert "Add --spot" in workspace.call(*words, "--gpu_spec=1xH100", "job.py").stderr


def test_the_boot_disk_is_never_smaller_than_google_allows(workspace):
    for disk, gigabytes in (("50G", 100), ("1T", 1024)):
        (pool,) = request_body(workspace, "--disk", disk)["jobSpec"]["workerPoolSpecs"]
        assert pool["diskSpec"]["bootDiskSizeGb"] == gigabytes
    request = request_body(workspace, "--platform=caip", "--nogpu", "--disk=1T")["trainingInput"]
    assert request["masterConfig"]["diskConfig"] == {"bootDiskSizeGb": 1024}
    assert request["masterType"] == "n1-highcpu-32"


def test_the_project_of_gclouds_login_is_the_default(workspace):
    login = {
        "type": "authorized_user",
        "client_id": "a",
        "client_secret": "b",
        "refresh_token": "c",
    }
    workspace.write(
        workspace.root / "gcloud/application_default_credentials.json", json.dumps(login)
    )
    workspace.write(workspace.root / "bin/gcloud", "#!/bin/sh\necho from-gcloud", mode=0o755)
    path = {"PATH": f"{workspace.root}/bin:{os.environ['PATH']}"}
    with mock.patch.dict(os.environ, path):
        assert VertexBackend(Context({}, os.environ)).settle()["project_id"] == "from-gcloud"


def test_caip_asks_for_a_tpu_as_googles_caliban_did(workspace):
    request = request_body(
        workspace, "--platform", "caip", "--tpu_spec", "8xV2", "--service_account", "a@b"
    )["trainingInput"]
    assert request["workerType"] == "cloud_tpu"
    assert request["workerConfig"]["acceleratorConfig"]["type"] == "TPU_V2"


def test_labels_are_valid_and_never_crowd_ours_out(workspace, google):
    workspace.write(
        "sweep.json",
        json.dumps({"caliban_job": "x", **{f"P.{n}\u00e9": "V/" * 99 for n in range(80)}}),
    )
    workspace.caliban(
        "cloud", *PUSHED, "-l", "9 Lives=A.b/C", "--experiment_config", "sweep.json", "job.py"
    )
    labels = google.runs[0].body["labels"]  # The fake has checked their form.
    assert (len(labels), labels["k9lives"], labels["p_0"]) == (64, "a_bc", "v" * 63)
    assert labels["caliban_job"].startswith("caliban-")


def test_what_is_missing_is_named(workspace):
    stderr = workspace.call("cloud", "job.py", "--", "--project_id", "mine", code=2).stderr
    assert "Your --project_id is after --" in stderr
    stderr = workspace.call("cloud", "--project_id=p", "--env=HOME", "job.py", code=2).stderr
    assert "cannot carry --env HOME" in stderr
    stderr = workspace.caliban("cloud", "--project_id", "p", "job.py", code=1).stderr
    assert "gcloud auth application-default login" in stderr
    assert workspace.states() == []


@pytest.mark.full
@both_services
def test_200_jobs_with_one_call_in_five_failing_make_200_remote_jobs(workspace, google, platform):
    google.fail_one_in_five()
    google.list_lag = 0.4
    submit(workspace, 200, "--platform", platform)
    assert len(call_times(google, "create")) > 200
    assert (
        len({run.body["labels"]["caliban_job"] for run in google.runs}) == len(google.runs) == 200
    )

    google.fault = lambda method: None
    until(lambda: not workspace.supervisors() and google.runs[-1].age > google.list_lag)
    google.calls.clear()
    assert workspace.states() == ["SUBMITTED"] * 200
    assert len(google.calls) == 2


def test_a_duplicate_that_appears_late_is_cancelled(workspace, google):
    google.list_lag = 10**6
    google.fault = lambda method: "drop" if method.endswith("create") and not google.runs else None
    submit(workspace, 1)
    google.list_lag = 0
    assert workspace.states() == ["SUBMITTED"]
    assert [run.state for run in google.runs] == ["CANCELLED", "QUEUED"]


def test_submission_waits_as_long_as_it_is_told_and_says_why(workspace, google):
    busy = Refusal(429, "Quota exceeded for create requests.", retry_after=2)
    google.fault = lambda method: (
        busy if method.endswith("create") and len(call_times(google, "create")) == 1 else None
    )
    assert "Waiting for Google's quota" in submit(workspace, 2).stderr
    first, second, _ = call_times(google, "create")
    assert second - first >= 2


def test_a_hardware_quota_is_waited_for_only_while_our_own_jobs_hold_it(workspace, google):
    google.has_quota = True
    stderr = submit(workspace, 2, "--nogpu", "--cpus", 32, code=1).stderr
    assert "custom_model_training_cpus" in stderr
    assert "waiting would not help" in stderr
    submit(workspace, 2, "--nogpu", "--cpus", 16, "--detach")
    until(lambda: workspace.json("status")[3]["reason"] == "over_quota")
    google.runs[0].finish("SUCCEEDED")
    until(lambda: workspace.states() == ["FAILED", "STOPPED", "SUCCEEDED", "SUBMITTED"])


def test_googles_own_time_limit_is_named(workspace, google):
    submit(workspace, 1)
    google.runs[0].started = times.stamp(time.time() - 7 * 86400 - 1)
    google.runs[0].finish("CANCELLED")
    (job,) = workspace.json("status")
    assert (job["status"], job["reason"]) == ("FAILED", "timeout")
    assert "seven days" in job["message"]


def test_submissions_keep_to_the_quota(workspace, google):
    submit(workspace, 3, "--submit_rate", 2, "--detach")
    until(lambda: workspace.json("status")[2]["reason"] == "over_quota")
    assert len(google.runs) == 2


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("Permission 'aiplatform.customJobs.create' denied.", "ask its owner"),
        ("This API method requires billing to be enabled.", "billing account"),
        (
            "aiplatform.googleapis.com has not been used in project 1.",
            "gcloud services enable aiplatform",
        ),
    ],
)
def test_a_refusal_stops_the_launch_at_once_with_the_fix(workspace, google, message, fix):
    google.fault = lambda method: Refusal(403, message) if method.endswith("create") else None
    assert fix in submit(workspace, 50, code=1).stderr
    assert (workspace.states(), len(call_times(google, "create"))) == (
        ["FAILED", *["STOPPED"] * 49],
        1,
    )


@both_services
def test_every_state_and_a_job_that_finishes_before_its_cancel(workspace, google, platform):
    api, schema = JOB_SCHEMAS[platform]
    states = discovery.document(api)["schemas"][schema]["properties"]["state"]["enum"]
    states = [state.removeprefix("JOB_STATE_") for state in states]
    submit(workspace, len(states), "--platform", platform)
    until(lambda: not workspace.supervisors())
    for run, state in zip(google.runs, states, strict=True):
        run.state = state
    final = {
        state: found
        for state, found in zip(states, workspace.states(), strict=True)
        if found not in ("SUBMITTED", "RUNNING")
    }
    only_on_vertex = (
        {"EXPIRED": "FAILED", "PARTIALLY_SUCCEEDED": "FAILED"} if platform == "vertex" else {}
    )
    assert final == {
        "SUCCEEDED": "SUCCEEDED",
        "FAILED": "FAILED",
        "CANCELLED": "STOPPED",
        **only_on_vertex,
    }

    finishing = states.index("RUNNING")
    google.fault = lambda method: (
        google.runs[finishing].finish("SUCCEEDED") if method.endswith("cancel") else None
    )
    workspace.call("stop", "--yes")
    assert workspace.states()[finishing] == "SUCCEEDED"
    assert workspace.states()[states.index("QUEUED")] == "STOPPED"


def test_an_expired_token_is_renewed_and_a_revoked_login_changes_nothing(workspace, google):
    google.fault = lambda method: google.tokens.clear() if method.endswith("create") else None
    submit(workspace, 3)
    google.tokens.clear()
    google.is_revoked = True
    assert "gcloud auth application-default login" in workspace.call("status").stderr
    jobs = workspace.json("status")
    assert [(job["status"], job["stale"]) for job in jobs] == [("SUBMITTED", True)] * 3


def test_logs_come_in_order_and_a_late_entry_is_not_missed(workspace, google):
    submit(workspace, 1)
    (run,) = google.runs
    early = now()
    google.page_size = 2
    for text in ("two", "three", "four"):
        google.log(run, "workerpool0-0", text)
    google.log(run, "workerpool0-0", "one", written=early)
    run.finish("SUCCEEDED")
    assert workspace.call("logs", 1).stdout.split() == ["one", "two", "three", "four"]
    google.log(run, "workerpool0-0", "late", written=early)
    until(
        lambda: workspace.call("logs", 1).stdout.split() == ["one", "two", "three", "four", "late"]
    )


def test_gke_clusters_are_created_listed_and_deleted(workspace, google):
    def cluster(*words, **options):
        return workspace.call("cluster", *words, **options).stdout

    create = ("create", "--zone", "us-west1-b")
    assert json.loads(cluster(*create, "--dry_run"))["cluster"]["autopilot"]
    cluster(*create)
    cluster(*create, "--cluster_name", "b", "--single_zone", input=b"n\n", code=1)
    cluster(*create, "--cluster_name", "b", "--single_zone", input=b"y\n")
    found = [(row["name"], row["location"]) for row in json.loads(cluster("ls", "--json"))]
    assert found == [("blueshift", "us-west1"), ("b", "us-west1-b")]
    assert "default-pool" in cluster("node_pool", "ls", "--cluster_name", "b")
    cluster("delete", "--yes", code=2)
    cluster("delete", "--yes", "--cluster_name", "b")
    assert list(google.clusters) == ["blueshift"]


def test_a_private_cluster_is_reached_by_its_dns_name_and_its_missing_gpu_is_named(
    workspace, google
):
    endpoints = {
        "ipEndpointsConfig": {"enabled": True, "enablePublicEndpoint": False},
        "dnsEndpointConfig": {"endpoint": "127.0.0.1:9", "allowExternalTraffic": True},
    }
    google.cluster_access = {"controlPlaneEndpointsConfig": endpoints}
    workspace.call("cluster", "create", "--zone", "us-west1-b", "--standard")
    run = ("run", "--platform=gke", "--gpu_spec=1xA100", *PUSHED, "job.py")
    stderr = workspace.call(*run, code=1).stderr
    assert "no node pool with nvidia-tesla-a100" in stderr
    assert "Cannot reach https://127.0.0.1:9" in stderr
