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
from storm.wire import Wire
from tests import bed
from tests.lab import tree, until

pytestmark = pytest.mark.full

# Holds until the file `data/go` appears.
HOLDS = """
    import os, pathlib, sys, time
    checkpoint = pathlib.Path("checkpoint")
    print("resumed" if checkpoint.exists() else "started")
    checkpoint.touch()
    while not os.path.exists("data/go"):
        time.sleep(0.05)
    print("finished")
"""


@pytest.fixture
def lab(lab, cluster):
    cluster.settle(lab, volume=["data:data"], output_volume="outputs")
    lab.write("job.py", HOLDS)
    lab.release = (cluster.disks / "data/go").touch
    return lab


def start(lab, *flags, env=None):
    lab.caliban("run", "--detach", *flags, "job.py", env=env)
    job = lab.json("status")[-1]["id"]
    until(lambda: "started" in lab.call("logs", job).stdout)


def reasons(lab):
    return [(job["status"], job["reason"]) for job in lab.json("status")]


class TestContract(BackendContract):
    backend_class = KubernetesBackend

    @pytest.fixture
    def options(self, cluster):
        return {**cluster.options, "output_volume": "outputs"}


def test_a_sweep_from_source_to_fetched_outputs_and_then_resubmitted(lab, cluster):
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
    lab.write("job.py", script.replace("FAILS", "True"))
    group, secret = "\u00c9_Group " * 12, {"TOKEN": "TOKEN-MARK"}
    flags = ("-g", group, "--env", "TOKEN", "--secret", "s", "--secret", "s:/s", "--gpus", 1)
    link = ("--dashboard_url", "https://dash/{namespace}/{pod}")
    lab.run(*flags, *link, "--detach", "--sweep", "exit=0,3", "job.py", env=secret)
    until(lambda: lab.call("logs", 1).stdout.count("\n") > 20000)
    lab.release()
    jobs = json.loads(lab.caliban("wait", "--json", code=1).stdout)
    assert [(job["status"], job["exit_code"]) for job in jobs] == [("SUCCEEDED", 0), ("FAILED", 3)]
    assert (jobs[0]["xgroup"], "@sha256:" in jobs[0]["container"]) == (group, True)
    assert jobs[0]["url"].startswith(f"https://dash/{cluster.namespace}/caliban-")
    assert cluster.names("secrets") == ["s"]
    assert "TOKEN-MARK" not in json.dumps(cluster.get("jobs,pods"))
    assert not any(b"TOKEN-MARK" in data for data in tree(lab.home).values())
    assert {
        job["made_by"] for job in json.loads(lab.call("cluster", "job", "ls", "--json").stdout)
    } == {"caliban"}

    assert lab.json("gc")["cleared"] == 2
    until(lambda: not cluster.names("jobs,pods"))
    lines = lab.call("logs", 1).stdout.splitlines()
    assert sorted(lines) == sorted([*map(str, range(20000)), "rows KRAM-NEKOT k k"])
    lab.call("fetch", 1, fetched := lab.root / "fetched")
    assert tree(fetched) == {"checkpoints/last": bytes(range(256))}

    lab.write("job.py", script.replace("FAILS", "0"))
    lab.caliban("resubmit", "--yes", "-g", group, env=secret)
    lab.caliban("wait", "-g", group)
    lab.call("delete", "--yes", "-g", group)
    until(lambda: not cluster.names("jobs,pods"))


def test_an_evicted_job_resumes_from_its_checkpoint_for_free(lab, cluster):
    start(lab)
    cluster.evict(*cluster.names("pods"))
    until(lambda: "resumed" in lab.call("logs", 1).stdout)
    lab.release()
    (job,) = json.loads(lab.caliban("wait", "--json").stdout)
    assert (job["attempt"], job["restarts"]) == (1, 1)
    first, *mark, resumed, finished = lab.call("logs", 1).stdout.splitlines()
    assert (first, "restarted" in mark[-1], resumed, finished) == (
        "started",
        True,
        "resumed",
        "finished",
    )


def test_an_eviction_that_nobody_saw_is_still_counted_and_marked(lab, cluster):
    lab.caliban("run", "--detach", "job.py")
    until(lambda: list(cluster.disks.rglob("checkpoint")))
    cluster.evict(*(first := cluster.names("pods")))
    until(lambda: first[0] not in cluster.names("pods"))
    lab.release()
    lab.caliban("wait")
    job = lab.json("show", 1)
    assert (job["restarts"], "restarted" in "".join(job["log_tail"])) == (1, True)


def test_parallel_caps_the_jobs_and_stop_leaves_no_pod(lab, cluster):
    start(lab, "--parallel", 1, "--sweep", "n=1", "--env", "HOME")
    lab.caliban("run", "--detach", "--parallel", 1, "--sweep", "n=1,2", "job.py")
    until(lambda: lab.states() == ["RUNNING", "RUNNING", "QUEUED"])
    until(lambda: len(list(cluster.disks.rglob("checkpoint"))) == 2)  # Both have printed.
    lab.call("fetch", 1, lab.root / "so-far")
    assert list(tree(lab.root / "so-far")) == ["checkpoint"]
    lab.caliban("stop", "--yes")
    assert lab.states() == ["STOPPED"] * 3
    assert cluster.names("jobs,pods,secrets") == []
    assert lab.call("logs", 2).stdout == "started\n"


def test_a_job_that_is_deleted_by_hand(lab, cluster):
    start(lab)
    cluster.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    lab.release()
    lab.run("job.py")
    cluster.kubectl("delete", "jobs", "--all")
    assert lab.states() == ["LOST", "SUCCEEDED"]
    assert lab.call("stop").stdout == "Nothing to stop.\n"


def test_status_names_each_cause(lab, cluster):
    lab.write("hungry.py", "x = b'x' * 2**30")
    for flags in (
        f"--image_tag {cluster.options['registry']}/missing:1 job.py",
        "--volume missing:/x job.py",
        "--gpus 9 job.py",
        "--memory 64M hungry.py",
        "--timeout 3s job.py",
    ):
        lab.caliban("run", "--detach", *flags.split())
    expected = [
        ("FAILED", "image_pull"),
        ("SUBMITTED", "volume"),
        ("SUBMITTED", "unschedulable"),
        ("FAILED", "out_of_memory"),
        ("FAILED", "timeout"),
    ]
    until(lambda: reasons(lab) == expected, 100)
    assert len(cluster.names("jobs")) == 4  # The one that could never start is gone.
    cluster.create(
        {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "0"}}}
    )
    until(lambda: cluster.get("quota")[0].get("status"))
    lab.caliban("run", "--detach", "job.py")
    until(lambda: reasons(lab)[-1] == ("SUBMITTED", "over_quota"))
    said = lab.caliban("run", "--namespace", "missing", "job.py", code=2).stderr
    assert 'namespaces "missing" not found' in said


def test_a_supervisor_killed_while_submitting_makes_no_twin(lab, cluster):
    dies = """
        import threading
        from caliban.platform.kubernetes.client import Client
        create, made, one_at_a_time = Client.create, [], threading.Lock()
        def create_and_die(*arguments):
            with one_at_a_time:  # Or all four could be made, which would leave none to resume.
                made.append(create(*arguments))
                return made[-1] if len(made) < 2 else os.kill(os.getpid(), 9)
        Client.create = create_and_die
    """
    lab.release()
    lab.caliban(
        "run", "--detach", "--sweep", "n=1,2,3,4", "job.py", env=lab.rig("supervisor", dies)
    )
    until(lambda: cluster.names("jobs") and not lab.supervisors())
    assert (set(lab.stored_states()), len(cluster.names("jobs"))) == ({"SUBMITTING"}, 2)
    lab.caliban("resume")
    assert lab.states() == ["SUCCEEDED"] * 4
    assert (len(cluster.names("jobs")), len(cluster.names("pods"))) == (4, 4)


def test_an_outage_a_bad_token_or_another_context_changes_no_state(lab, cluster):
    config = cluster.kubeconfig()
    real = config["clusters"][0]["cluster"]
    wire = Wire(("127.0.0.1", urlsplit(real["server"]).port))
    real["server"] = f"https://127.0.0.1:{wire.address[1]}"
    lab.env["KUBECONFIG"] = str(path := lab.write(lab.root / "kubeconfig", json.dumps(config)))
    lab.caliban("run", "--detach", "--parallel", 1, "--sweep", "n=1,2", "job.py")
    until(lambda: lab.states() == ["RUNNING", "QUEUED"])

    def looks():
        return [(job["status"], job["stale"]) for job in lab.json("status")]

    config["clusters"].append({"name": "other", "cluster": {"server": "https://127.0.0.1:9"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "admin"}})
    path.write_text(json.dumps(config | {"current-context": "other"}))
    assert looks() == [("RUNNING", False), ("QUEUED", False)]
    path.write_text(json.dumps(config | {"users": [{"name": "admin", "user": {"token": "old"}}]}))
    assert "Log in again" in lab.call("status").stderr
    path.write_text(json.dumps(config))
    wire.cut()
    lab.release()
    until(lambda: cluster.get("jobs")[0]["status"].get("succeeded"))
    assert looks() == [("RUNNING", True), ("QUEUED", False)]
    wire.mend()
    lab.caliban("wait")
    assert len(cluster.names("jobs")) == 2
    wire.close()


def test_job_ls_knows_arenas_jobs_and_the_dashboard(lab, cluster):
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
    lab.write("job.json", json.dumps(job))
    lab.call("cluster", "job", "submit_file", "job.json")
    service = {"ports": [{"port": 80}]}
    cluster.create(
        {"kind": "Service", "metadata": {"name": "kubernetes-dashboard"}, "spec": service}
    )
    (pod,) = until(lambda: cluster.names("pods"))
    (row,) = json.loads(lab.call("cluster", "job", "ls", "--json").stdout)
    assert (row["name"], row["made_by"], row["gpus"], row["status"]) == (
        "mnist",
        "arena",
        9,
        "SUBMITTED",
    )
    assert f"/#!/log/{cluster.namespace}/{pod}/job?" in row["logs"]
    assert pod in lab.call("cluster", "pod", "ls").stdout
    assert lab.states() == []


def test_gke_with_only_google_credentials(lab, cluster, google):
    cluster.stand_in_for_gke(google)
    cluster.settle(lab, registry=None, volume=["data:data"])
    lab.env["KUBECONFIG"] = os.devnull
    lab.call("cluster", "create", "--zone", "us-central1-a")
    lab.caliban("cluster", "job", "submit", "--nogpu", "--nonpreemptible", "job.py")
    lab.release()
    lab.caliban("wait")
    job = lab.json("show", 1)
    assert (job["platform"], job["details"]["cluster_name"]) == ("GKE", "blueshift")
    assert job["url"].startswith(
        "https://console.cloud.google.com/kubernetes/job/us-central1/blueshift/"
    )
    assert job["log_tail"] == ["started", "finished"]

    google.clusters["blueshift"]["masterAuth"]["clusterCaCertificate"] = another_authority(lab)
    assert (
        "certificate verify failed"
        in lab.call("cluster", "pod", "ls", "--zone", "us-central1", code=1).stderr
    )


def another_authority(lab):
    made = ("-keyout", lab.root / "key", "-subj", "/CN=other")
    text = bed.output("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made)
    return base64.b64encode(text.encode()).decode()


def test_the_oldest_client_that_we_declare(lab, cluster):
    bed.output(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        lab.root / "old",
        *Path(bed.need("TESTBED_WHEELS")).glob("kubernetes-35.*"),
    )
    lab.env["PYTHONPATH"] = str(lab.root / "old")
    lab.release()
    assert lab.caliban("run", "job.py").stdout.startswith("started\nfinished\n")
    assert "1 file" in lab.caliban("fetch", 1).stdout


def test_a_folder_that_a_volume_supplies_is_not_said_to_be_missing(lab):
    lab.write(".gitignore", "data\ncache")
    for name in ("data/rows", "cache/rows"):
        lab.write(name)
    said = lab.caliban("run", "--export", lab.root / "job.yaml", "job.py").stderr
    assert "Not in the image: cache." in said
