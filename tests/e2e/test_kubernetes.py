"""Sweeps on the test bed's cluster, as real pods."""

import base64
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from caliban.platform.kubernetes.backend import KubernetesBackend
from caliban.testing.contract import BackendContract
from chaos_harness.proxy import Proxy
from tests.e2e.test_warn_signal import SAVES_WHEN_WARNED
from tests.support import testbed
from tests.support.workspace import tree, until

pytestmark = pytest.mark.full

# A job that runs until `workspace.release()` creates the file data/go.
WAITING_JOB = """
    import os, pathlib, sys, time
    checkpoint = pathlib.Path("checkpoint")
    print("resumed" if checkpoint.exists() else "started")
    checkpoint.touch()
    while not os.path.exists("data/go"):
        time.sleep(0.05)
    print("finished")
"""


@pytest.fixture
def workspace(workspace, cluster):
    cluster.write_settings(workspace, volume=["data:data"], output_volume="outputs")
    workspace.write("job.py", WAITING_JOB)
    workspace.release = (cluster.disks / "data/go").touch
    return workspace


def start(workspace, *flags, env=None):
    """Launch the waiting job, and return once it is running."""
    workspace.caliban("run", "--detach", *flags, "job.py", env=env)
    job = workspace.json("status")[-1]["id"]
    until(lambda: "started" in workspace.call("logs", job).stdout)


def reasons(workspace):
    return [(job["status"], job["reason"]) for job in workspace.json("status")]


def list_jobs(workspace):
    return json.loads(workspace.call("cluster", "job", "ls", "--json").stdout)


class TestContract(BackendContract):
    backend_class = KubernetesBackend

    @pytest.fixture
    def options(self, cluster):
        return {**cluster.options, "output_volume": "outputs"}


def test_a_sweep_from_source_to_fetched_outputs_and_then_resubmitted(workspace, cluster):
    (cluster.disks / "data/rows.txt").write_text("rows")
    cluster.create({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"KEY": "k"}})
    script = """
        import os, shutil, sys, time
        for line in range(20000):
            os.write(1 if line % 7 else 2, b"%d\\n" % line)
            time.sleep(0 if line % 1000 else 0.1)  # So that it is read in many pieces.
        rows, key = open("data/rows.txt").read(), open("/s/KEY").read()
        print(rows, os.environ["TOKEN"][::-1], os.environ["KEY"], key)
        assert shutil.disk_usage("/dev/shm").total > 2**30
        os.mkdir("checkpoints"); open("checkpoints/last", "wb").write(bytes(range(256)))
        while not os.path.exists("data/go"):  # containerd can drop a flood that ends in an exit.
            time.sleep(0.05)
        sys.exit(FAILS and int(sys.argv[-1]))
    """
    workspace.write("job.py", script.replace("FAILS", "True"))
    group, secret = "\u00c9_Group " * 12, {"TOKEN": "TOKEN-MARK"}
    flags = ("-g", group, "--env", "TOKEN", "--secret", "s", "--secret", "s:/s", "--gpus", 1)
    link = ("--dashboard_url", "https://dash/{namespace}/{pod}")
    workspace.run(*flags, *link, "--detach", "--sweep", "exit=0,3", "job.py", env=secret)
    until(lambda: workspace.call("logs", 1).stdout.count("\n") > 20000)
    workspace.release()
    jobs = json.loads(workspace.caliban("wait", "--json", code=1).stdout)
    assert [(job["status"], job["exit_code"]) for job in jobs] == [("SUCCEEDED", 0), ("FAILED", 3)]
    assert jobs[0]["xgroup"] == group
    assert "@sha256:" in jobs[0]["container"]
    assert jobs[0]["url"].startswith(f"https://dash/{cluster.namespace}/caliban-")
    assert cluster.names("secrets") == ["s"]
    assert "TOKEN-MARK" not in json.dumps(cluster.get("jobs,pods"))
    assert not any(b"TOKEN-MARK" in data for data in tree(workspace.home).values())
    assert {row["made_by"] for row in list_jobs(workspace)} == {"caliban"}

    assert workspace.json("gc")["cleared"] == 2
    until(lambda: not cluster.names("jobs,pods"))
    lines = workspace.call("logs", 1).stdout.splitlines()
    assert sorted(lines) == sorted([*map(str, range(20000)), "rows KRAM-NEKOT k k"])
    fetched = workspace.root / "fetched"
    workspace.call("fetch", 1, fetched)
    assert tree(fetched) == {"checkpoints/last": bytes(range(256))}

    workspace.write("job.py", script.replace("FAILS", "0"))
    workspace.caliban("resubmit", "--yes", "-g", group, env=secret)
    workspace.caliban("wait", "-g", group)
    workspace.call("delete", "--yes", "-g", group)
    until(lambda: not cluster.names("jobs,pods"))


def test_an_evicted_job_resumes_from_its_checkpoint_without_using_a_retry(workspace, cluster):
    start(workspace)
    cluster.evict(*cluster.names("pods"))
    until(lambda: "resumed" in workspace.call("logs", 1).stdout)
    workspace.release()
    (job,) = json.loads(workspace.caliban("wait", "--json").stdout)
    assert (job["attempt"], job["restarts"]) == (1, 1)
    first, *notice, resumed, finished = workspace.call("logs", 1).stdout.splitlines()
    assert (first, resumed, finished) == ("started", "resumed", "finished")
    assert "restarted" in notice[-1]


def test_a_job_that_cannot_be_restarted_fails_though_it_exits_with_0(workspace, cluster):
    script = "import os, signal, time; signal.signal(15, lambda *_: os._exit(0)); print('started')"
    script += "; time.sleep(600)"
    workspace.write("job.py", script)
    start(workspace, "--max_restarts", 0)
    image = ("--image_tag", cluster.options["base_image"])
    workspace.caliban("run", "--detach", *image, "job.py", "--", "python", "-c", script)
    until(lambda: workspace.call("logs", 2).stdout)
    cluster.kubectl("delete", "pods", "--all")
    until(lambda: reasons(workspace) == [("FAILED", "evicted")] * 2)
    assert "past --max_restarts" in workspace.json("show", 1)["message"]


def test_a_job_is_stopped_though_its_log_cannot_be_saved(workspace, cluster):
    start(workspace)
    log = Path(workspace.json("show", 1)["log"])
    log.unlink()
    log.symlink_to("/dev/full")
    workspace.caliban("stop", "--yes")
    assert (workspace.stored_states(), cluster.names("jobs")) == (["STOPPED"], [])


def test_parallel_caps_the_jobs_and_stop_leaves_no_pod(workspace, cluster):
    start(workspace, "--parallel", 1, "--sweep", "n=1", "--env", "HOME")
    second = workspace.caliban("run", "--detach", "--parallel", 1, "--sweep", "n=1,2", "job.py")
    assert "connected for the queue of --parallel. With --host" in second.stdout + second.stderr
    until(lambda: workspace.states() == ["RUNNING", "RUNNING", "QUEUED"])
    until(lambda: len(list(cluster.disks.rglob("checkpoint"))) == 2)  # Both have printed.
    workspace.call("fetch", 1, workspace.root / "so-far")
    assert list(tree(workspace.root / "so-far")) == ["checkpoint"]
    workspace.caliban("stop", "--yes")
    assert workspace.states() == ["STOPPED"] * 3
    assert cluster.names("jobs,pods,secrets") == []
    assert workspace.call("logs", 2).stdout == "started\n"


def test_a_job_that_is_deleted_by_hand(workspace, cluster):
    start(workspace)
    cluster.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    workspace.release()
    workspace.run("job.py")
    cluster.kubectl("delete", "jobs", "--all")
    assert workspace.states() == ["LOST", "SUCCEEDED"]
    assert workspace.call("stop").stdout == "Nothing to stop.\n"


def test_status_names_each_cause(workspace, cluster):
    workspace.write("hungry.py", "x = b'x' * 2**30")
    workspace.write(
        "hoarder.py", "import os; open('/tmp/x', 'w').write('x' * 2**24); os.system('sleep 600')"
    )
    workspace.write("warned.py", SAVES_WHEN_WARNED)
    for flags in (
        f"--image_tag {cluster.options['registry']}/missing:1 job.py",
        "--volume missing:/x job.py",
        "--gpus 9 job.py",
        "--memory 64M hungry.py",
        "--timeout 3s job.py",
        "--disk 10M hoarder.py",
        "--timeout 1h --warn_signal USR1@3585s warned.py",
    ):
        workspace.caliban("run", "--detach", *flags.split())
    expected = [
        ("FAILED", "image_pull"),
        ("SUBMITTED", "volume"),
        ("SUBMITTED", "unschedulable"),
        ("FAILED", "out_of_memory"),
        ("FAILED", "timeout"),
        ("FAILED", "evicted"),
        ("FAILED", "timeout"),
    ]
    until(lambda: reasons(workspace) == expected, 240)  # The node measures its disks seldom.
    # The one that could never start is gone, and the one that filled its disk is not tried again.
    jobs = {job["metadata"]["name"].rpartition("-")[2]: job for job in cluster.get("jobs")}
    assert jobs.keys() - {"6"} == {"2", "3", "4", "5", "7"}
    assert "6" not in jobs or jobs["6"]["status"]["conditions"]
    assert "--disk" in workspace.json("show", 6)["message"]
    assert workspace.call("logs", 7).stdout == "started\nsaved\n"
    cluster.create(
        {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "0"}}}
    )
    until(lambda: cluster.get("quota")[0].get("status"))
    workspace.caliban("run", "--detach", "job.py")
    until(lambda: reasons(workspace)[-1] == ("SUBMITTED", "over_quota"))
    stderr = workspace.caliban("run", "--namespace", "missing", "job.py", code=2).stderr
    assert 'namespaces "missing" not found' in stderr


def test_a_supervisor_killed_while_submitting_makes_no_duplicate(workspace, cluster):
    die_after_two_jobs = """
        import threading
        from caliban.platform.kubernetes.client import Client
        create, made, one_at_a_time = Client.create, [], threading.Lock()
        def create_and_die(*arguments):
            with one_at_a_time:  # Or all four could be made, which would leave none to resume.
                made.append(create(*arguments))
                return made[-1] if len(made) < 2 else os.kill(os.getpid(), 9)
        Client.create = create_and_die
    """
    workspace.release()
    workspace.caliban(
        "run",
        "--detach",
        "--sweep",
        "n=1,2,3,4",
        "job.py",
        env=workspace.rig("supervisor", die_after_two_jobs),
    )
    until(lambda: cluster.names("jobs") and not workspace.supervisors())
    assert (set(workspace.stored_states()), len(cluster.names("jobs"))) == ({"SUBMITTING"}, 2)
    workspace.caliban("resume")
    assert workspace.states() == ["SUCCEEDED"] * 4
    assert (len(cluster.names("jobs")), len(cluster.names("pods"))) == (4, 4)


def test_an_outage_a_bad_token_or_another_context_changes_no_state(workspace, cluster):
    config = cluster.kubeconfig()
    real = config["clusters"][0]["cluster"]
    proxy = Proxy(("127.0.0.1", urlsplit(real["server"]).port))
    real["server"] = f"https://127.0.0.1:{proxy.port}"
    path = workspace.write(workspace.root / "kubeconfig", json.dumps(config))
    workspace.env["KUBECONFIG"] = str(path)
    workspace.caliban("run", "--detach", "--parallel", 1, "--sweep", "n=1,2", "job.py")
    until(lambda: workspace.states() == ["RUNNING", "QUEUED"])

    def states_and_staleness():
        return [(job["status"], job["stale"]) for job in workspace.json("status")]

    config["clusters"].append({"name": "other", "cluster": {"server": "https://127.0.0.1:9"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "admin"}})
    path.write_text(json.dumps(config | {"current-context": "other"}))
    assert states_and_staleness() == [("RUNNING", False), ("QUEUED", False)]
    path.write_text(json.dumps(config | {"users": [{"name": "admin", "user": {"token": "old"}}]}))
    assert "Log in again" in workspace.call("status").stderr
    path.write_text(json.dumps(config))
    proxy.disconnect()
    workspace.release()
    until(lambda: cluster.get("jobs")[0]["status"].get("succeeded"))
    assert states_and_staleness() == [("RUNNING", True), ("QUEUED", False)]
    proxy.reconnect()
    workspace.caliban("wait")
    assert len(cluster.names("jobs")) == 2
    proxy.close()


def test_job_ls_knows_arenas_jobs_and_the_dashboard(workspace, cluster):
    container = {
        "name": "job",
        "image": cluster.options["base_image"],
        "resources": {"limits": {"nvidia.com/gpu": 9}},
    }
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "mnist-training", "labels": {"app": "training", "release": "mnist"}},
        "spec": {"template": {"spec": {"containers": [container], "restartPolicy": "Never"}}},
    }
    workspace.write("job.json", json.dumps(job))
    workspace.call("cluster", "job", "submit_file", "job.json")
    service = {"ports": [{"port": 80}]}
    cluster.create(
        {"kind": "Service", "metadata": {"name": "kubernetes-dashboard"}, "spec": service}
    )
    (pod,) = until(lambda: cluster.names("pods"))
    (row,) = list_jobs(workspace)
    assert (row["name"], row["made_by"]) == ("mnist", "arena")
    assert (row["gpus"], row["status"]) == (9, "SUBMITTED")
    assert f"/#!/log/{cluster.namespace}/{pod}/job?" in row["logs"]
    assert pod in workspace.call("cluster", "pod", "ls").stdout
    assert workspace.states() == []


def test_gke_with_only_google_credentials(workspace, cluster, google):
    cluster.stand_in_for_gke(google)
    cluster.write_settings(workspace, registry=None, volume=["data:data"])
    workspace.env["KUBECONFIG"] = os.devnull
    workspace.call("cluster", "create", "--zone", "us-central1-a")
    stderr = workspace.caliban("run", "--platform=gke", "--gpus=1", "job.py", code=2).stderr
    assert "Autopilot must be told the type of GPU" in stderr
    submit = ("cluster", "job", "submit", "--nogpu", "--nonpreemptible", "job.py")
    assert "memory 4Gi, ephemeral-storage 10Gi" in workspace.caliban(*submit).stderr
    workspace.release()
    workspace.caliban("wait")
    job = workspace.json("show", 1)
    assert (job["platform"], job["details"]["cluster_name"]) == ("GKE", "blueshift")
    assert job["url"].startswith(
        "https://console.cloud.google.com/kubernetes/job/us-central1/blueshift/"
    )
    assert job["log_tail"] == ["started", "finished"]

    authentication = google.clusters["blueshift"]["masterAuth"]
    authentication["clusterCaCertificate"] = unrelated_certificate(workspace)
    result = workspace.call("cluster", "pod", "ls", "--zone", "us-central1", code=1)
    assert "certificate verify failed" in result.stderr


def unrelated_certificate(workspace):
    flags = ("-keyout", workspace.root / "key", "-subj", "/CN=other")
    text = testbed.output("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *flags)
    return base64.b64encode(text.encode()).decode()


def test_the_oldest_client_that_we_declare(workspace, cluster):
    testbed.output(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        workspace.root / "old",
        *Path(testbed.need("TESTBED_WHEELS")).glob("kubernetes-35.*"),
    )
    workspace.env["PYTHONPATH"] = str(workspace.root / "old")
    workspace.release()
    assert workspace.caliban("run", "job.py").stdout.startswith("started\nfinished\n")
    assert "1 file" in workspace.caliban("fetch", 1).stdout


def test_a_folder_that_a_volume_supplies_is_not_said_to_be_missing(workspace):
    workspace.write(".gitignore", "data\ncache")
    for name in ("data/rows", "cache/rows"):
        workspace.write(name)
    stderr = workspace.caliban("run", "--export", workspace.root / "job.yaml", "job.py").stderr
    assert "Not in the image: cache." in stderr
