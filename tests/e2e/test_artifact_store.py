"""Two members who share a history and an artifact store, and nothing else."""

import json
import os
import shutil
from unittest import mock
from urllib.parse import urlsplit

import pytest

from caliban._os import locks
from caliban.artifacts.bucket import Bucket
from caliban.store import queries
from caliban.store.history import History
from caliban.supervisor.uploader import LaunchUploader
from caliban.sync import uploads
from caliban.sync.launches import Launches
from chaos_harness.proxy import Proxy
from tests.support import testbed
from tests.support.hosts import reach_hosts
from tests.support.stores import new_s3_store, s3_variables
from tests.support.workspace import kill, tree, until

pytestmark = pytest.mark.slow

# It goes on from its checkpoint, and saves it when it is told to end.
TRAIN = """
    import os, signal, sys, time
    lr = float(sys.argv[-1])
    os.makedirs("out", exist_ok=True)
    steps = int(open("out/last.pt").read()) if os.path.exists("out/last.pt") else 0
    def save(*_):
        open("out/last.pt", "w").write(str(steps + 1))
        open("out/metrics.csv", "w").write(f"step,val_acc\\n{steps + 1},{lr + steps}\\n")
        print("saved", steps + 1)
        sys.exit()
    signal.signal(signal.SIGTERM, save)
    print("VERSION code, from step", steps)
    if "--hold" in sys.argv and not steps:
        time.sleep(600)
    save()
"""


@pytest.fixture
def workspace(workspace, monkeypatch):
    """The first member. The history is a file in neither member's home."""
    shared = workspace.root / "history.db"
    shutil.move(workspace.home / "history.db", shared)
    monkeypatch.setenv("CALIBAN_DB_URL", f"sqlite:///{shared}")
    workspace.env["CALIBAN_USER"] = "first"
    workspace.write("train.py", TRAIN.replace("VERSION", "old"))
    return workspace


@pytest.fixture
def second(workspace):
    """The variables of a member on another machine, who has not been told of the store."""
    home = str(workspace.root / "second")
    return {"CALIBAN_USER": "second", "CALIBAN_HOME": home, "CALIBAN_HOST": "elsewhere"}


@pytest.fixture
def store(workspace):
    (workspace.root / "store").mkdir()
    return workspace.root / "store"


def test_a_colleague_uses_jobs_whose_home_is_gone(workspace, second, store):
    script = workspace.write("tools/score.py")
    workspace.run("-g", "tune", "--artifact_store", store, "--sweep=lr=0.1,0.5", "train.py")
    shutil.rmtree(workspace.home)
    script.unlink()
    workspace.write("train.py", TRAIN.replace("VERSION", "new"))
    theirs = ("--user", "first")

    assert " first " in workspace.call("status", "--all_users", env=second).stdout
    assert "add --user first" in workspace.call("results", "-g", "tune", env=second, code=2).stderr
    ranked = workspace.json("results", "-g", "tune", *theirs, env=second)
    assert [(job["id"], job["output_dir"]) for job in ranked] == [(2, None), (1, None)]
    log = workspace.call("logs", "tune/best", *theirs, env=second).stdout
    assert log == "old code, from step 0\nsaved 1\n"
    points = workspace.json("metrics", 2, "--metric_pattern", r"from step (?P<n>\d)", env=second)
    assert {name: each[-1]["value"] for name, each in points.items()} == {"n": 0, "val_acc": 0.5}
    workspace.call("fetch", 2, workspace.root / "got", "--files", "*.pt", env=second)
    assert tree(workspace.root / "got") == {"out/last.pt": b"1"}
    workspace.call("checkout", 1, workspace.root / "code", env=second)
    assert "old code" in (workspace.root / "code/train.py").read_text()

    asked = workspace.caliban("run", "--from", "tune/best", *theirs, env=second, code=1)
    assert f"--artifact_store={store}" in asked.stderr and "train.py --lr 0.5" in asked.stderr
    (child,) = workspace.run("--from", "tune/best", *theirs, "--yes", env=second)
    shown = workspace.caliban("run", "--like", 1, "--same_code", "--yes", env=second).stderr
    assert f"--artifact_store={store}" in shown and "train.py --lr 0.1" in shown
    rerun = workspace.json("show", 4)
    assert [job["user"] for job in (child, rerun)] == ["second", "second"]
    assert workspace.call("logs", 3).stdout == "new code, from step 1\nsaved 2\n"
    assert workspace.call("logs", 4).stdout == "old code, from step 0\nsaved 1\n"
    assert '+print("new code' in workspace.call("diff", 2, 3, env=second).stdout
    for module in ("tools/score.py", "tools.score"):  # Only the frozen code has it.
        (planned,) = workspace.plan("--from", 2, "--same_code", module, env=second)
        assert planned["spec"]["command"][-1] == module

    for command in ("status", "results"):
        table = workspace.call(command, "--all_users", "-g", "tune").stdout
        assert "USER" in table and "first" in table and "second" in table
    assert len(workspace.json("status", "--all_users")) == 4
    workspace.call("dashboard", "--all_users", "--export", workspace.root / "report.html")


def test_a_colleague_tells_a_childs_points_from_those_of_its_parent(workspace, second, store):
    script = "[ -e rows.csv ] || echo step,loss > rows.csv; echo $CALIBAN_JOB_ID,0.5 >> rows.csv"
    workspace.write("job.sh", f"{script}; echo left 7")
    workspace.run("--artifact_store", store, "--metric_file=rows.csv", "job.sh")
    workspace.run("--from", 1)
    shutil.rmtree(workspace.home)
    workspace.sql("DELETE FROM metric_points")
    workspace.sql("DELETE FROM metric_readings")
    points = workspace.json("metrics", 2, "--metric_pattern", r"left (?P<n>\d)", env=second)
    assert points["loss"] == [{"step": 2, "value": 0.5}] and points["n"][0]["value"] == 7


def test_what_is_pruned_during_an_upload_leaves_the_store_whole(workspace, second, store):
    away = workspace.root / "away"
    store.rename(away)
    workspace.run("--artifact_store", store, "--sweep=lr=1", "train.py")
    until(lambda: not workspace.uploaders())
    away.rename(store)
    launches = Launches(History.open())
    with launches.history.read() as connection:
        (record,) = queries.launch_records(connection, None)
    launch = launches.from_record(record)
    real_put = launch.bucket.put

    def prune_before_the_index(key, data):
        if key.endswith("outputs/index"):
            workspace.call("prune", 1, "--files=*.csv", "--yes")
        real_put(key, data)

    lock = locks.acquire(uploads.lock_path(launch))
    with mock.patch.object(launch.bucket, "put", prune_before_the_index):
        LaunchUploader(launches, launch).run_round()
    os.close(lock)
    launches.history.close()
    workspace.call("wait")
    shutil.rmtree(workspace.home)
    workspace.call("fetch", 1, "got", env=second)
    assert tree(workspace.project / "got") == {"out/last.pt": b"1"}


def test_a_log_is_shared_as_it_grows_and_only_chosen_outputs_are(workspace, second, store):
    flags = ("--artifact_store", store, "--artifact_files=*.pt", "--sweep=lr=1")
    workspace.run("--detach", *flags, "train.py", "--", "--hold")
    until(lambda: workspace.call("logs", 1, env=second).stdout == "old code, from step 0\n")
    # The copy is now shorter than its last piece, as if that had been written again with more.
    (copy,) = (workspace.root / "second").rglob("1/log")
    os.truncate(copy, copy.stat().st_size - 1)
    assert "when it ends" in workspace.call("fetch", 1, env=second, code=1).stderr
    kill(*workspace.uploaders())
    workspace.call("stop", "--yes")
    workspace.call("wait", code=1)
    assert workspace.call("logs", 1, env=second).stdout == "old code, from step 0\nsaved 1\n"
    fetched = workspace.call("fetch", 1, "got", env=second)
    assert "only these were to be uploaded: '*.pt'" in fetched.stderr
    assert tree(workspace.project / "got") == {"out/last.pt": b"1"}
    assert workspace.json("metrics", 1, env=second)["val_acc"][0]["value"] == 1


def test_a_store_that_is_missing_changes_no_result_and_is_caught_up_with(workspace, second):
    store = workspace.root / "unmounted"
    workspace.env["CALIBAN_ARTIFACT_STORE"] = str(store)
    ran = workspace.caliban("run", "-g", "tune", "--sweep=lr=1,2", "train.py")
    for said in (ran.stderr, workspace.call("status").stderr):
        assert "the code of tune, and the files of jobs 1, 2" in said and "no such folder" in said
    assert "no such folder" in workspace.call("doctor", code=1).stdout
    assert workspace.json("prune", "-g", "tune", "--yes") == []
    workspace.call("logs", 1, env=second, code=1)
    assert [job["id"] for job in workspace.json("results", "--user=first", env=second)] == [2, 1]

    until(lambda: not workspace.uploaders())
    store.mkdir()
    until(lambda: not workspace.call("status").stderr)
    assert workspace.json("fetch", 1, env=second)["files"] == ["out/last.pt", "out/metrics.csv"]
    assert "can be written" in workspace.call("doctor").stdout

    # What is pruned or deleted while it is down goes from it later.
    store.rename(workspace.root / "away")
    workspace.call("prune", 1, "--files=*.pt", "--yes")
    assert "A later caliban gc" in workspace.call("delete", 2, "--yes").stderr
    until(lambda: not workspace.uploaders())
    (workspace.root / "away").rename(store)
    workspace.call("wait", 1)
    assert workspace.json("fetch", 1, "--dry_run", env=second)["files"] == ["out/metrics.csv"]
    assert workspace.json("gc")["store_bytes"] > 0 and not list(store.glob("jobs/*/2"))


def test_deleting_and_collecting_spare_what_others_need(workspace, second, store):
    workspace.env["CALIBAN_ARTIFACT_STORE"] = str(store)
    workspace.run("--sweep=lr=1", "train.py")
    code = {path: os.stat(store / "code" / path).st_ino for path in tree(store / "code")}
    workspace.run("--sweep=lr=2", "train.py", env=second)
    assert {path: os.stat(store / "code" / path).st_ino for path in tree(store / "code")} == code

    (own_folder,) = (workspace.home / "jobs").iterdir()
    said = workspace.call("delete", 1, "--user=first", "--yes", env=second).stderr
    assert "The next caliban gc by first" in said and not list(store.glob("jobs/*/1"))
    assert workspace.json("gc")["job_folders"] == 1 and not own_folder.exists()
    workspace.call("gc", env=second)
    assert tree(store / "code").keys() == code.keys()

    # A launch that starts while a collection is running uploads its code only after that.
    workspace.sql("UPDATE code_collections SET until = datetime('now', '+1 hour')")
    workspace.write("train.py", TRAIN.replace("VERSION", "new"))
    assert "gc was removing" in workspace.caliban("run", "--sweep=lr=3", "train.py").stderr
    assert "Another caliban gc" in workspace.call("gc", code=1).stderr
    workspace.sql("UPDATE code_collections SET until = NULL")
    workspace.call("wait")
    workspace.call("delete", 2, "--yes", env=second)
    assert workspace.json("gc", env=second)["store_bytes"] > 0
    workspace.call("checkout", 3, workspace.root / "code", env=second)

    workspace.call("delete", 3, "--yes")
    workspace.call("gc")
    assert tree(store) == {}


def test_a_url_that_could_hold_a_password_is_refused(workspace):
    for url in ("s3://key:secret@lab", "https://example.org/lab", "s3://lab/../up", "s3://"):
        said = workspace.call("run", "--artifact_store", url, "train.py", code=2).stderr
        assert "expected a folder, s3://BUCKET/PATH" in said


@pytest.mark.full
def test_a_forbidden_or_silent_bucket_holds_up_no_queue(workspace, second, monkeypatch):
    workspace.env["CALIBAN_ARTIFACT_STORE"] = new_s3_store(monkeypatch)
    reader = s3_variables("TESTBED_S3_READER_LOGIN")
    assert "access is denied" in workspace.caliban("run", "job.py", env=reader).stderr

    server = urlsplit(testbed.need("TESTBED_S3"))
    proxy = Proxy((server.hostname, server.port))
    request = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}"}
    proxy.hang()
    workspace.run("--detach", "--sweep=n=1,2", "job.py", env=request)
    until(lambda: workspace.states("--cached") == ["SUCCEEDED"] * 3)
    assert workspace.uploaders()
    proxy.reconnect()
    until(lambda: not workspace.call("status").stderr)
    proxy.close()
    logs = [workspace.call("logs", job, env=second).stdout for job in (1, 2, 3)]
    assert logs == [f"hello from job {job}\n" for job in (1, 2, 3)]
    history = (workspace.root / "history.db").read_bytes()
    assert not any(value.encode() in history for value in os.environ["TESTBED_S3_LOGIN"].split(":"))


@pytest.mark.full
def test_a_hosts_files_are_shared_and_only_their_owner_logs_in(
    workspace, second, store, monkeypatch
):
    with reach_hosts(workspace, monkeypatch) as lab:
        workspace.run("--host=gpu1", "--artifact_store", store, "--sweep=lr=1", "train.py")
        ((token,),) = workspace.sql("SELECT token FROM launches")
        (folder,) = lab.homes.glob(f"gpu1/.caliban/jobs/{token}/1")
        assert workspace.call("logs", 1, env=second).stdout == "old code, from step 0\nsaved 1\n"
        assert workspace.json("fetch", 1, env=second)["files"] == ["out/last.pt", "out/metrics.csv"]
        said = workspace.call("metrics", 1, "--metric_pattern=(?P<n>1)", env=second).stderr
        assert "Only first can change how" in said

        workspace.call("delete", 1, "--user=first", "--yes", env=second)
        assert folder.exists() and not list(store.glob("jobs/*/1"))
        workspace.call("gc")
        assert not folder.exists()
        assert workspace.sql("SELECT user FROM leftovers") == [("second",)]


@pytest.fixture
def on_kubernetes(workspace, cluster, postgres, monkeypatch):
    """A lab's settings: PostgreSQL, a bucket, a stock image and no volume."""
    monkeypatch.setenv("CALIBAN_DB_URL", postgres)
    variables = s3_variables(endpoint="TESTBED_S3_FROM_PODS")
    cluster.create({"kind": "Secret", "metadata": {"name": "store"}, "stringData": variables})
    return {
        **cluster.options,
        "container_image": testbed.need("TESTBED_BASE_IMAGE"),
        "registry": None,
        "secret": ["store"],
        "artifact_store": new_s3_store(monkeypatch),
    }


@pytest.mark.full
def test_a_colleague_continues_the_winner_on_kubernetes(workspace, second, on_kubernetes):
    store = on_kubernetes["artifact_store"]
    workspace.run("-g", "tune", "--artifact_store", store, "--sweep=lr=0.1,0.5", "train.py")
    shutil.rmtree(workspace.home)
    workspace.write(".calibanconfig.json", json.dumps(on_kubernetes))
    best = workspace.json("results", "-g", "tune", "--user=first", env=second)[0]["id"]
    assert workspace.call("logs", best, env=second).stdout.endswith("saved 1\n")
    flags = ("--from", best, "--platform=kubernetes", "--same_code", "--yes")
    (child,) = workspace.run(*flags, env=second)
    assert workspace.call("logs", 3, env=second).stdout == "old code, from step 1\nsaved 2\n"
    assert workspace.json("metrics", 3, env=second)["val_acc"] == [{"step": 2, "value": 1.5}]
    workspace.call("fetch", child["id"], "got", env=second)
    assert tree(workspace.project / "got").keys() == {"out/last.pt", "out/metrics.csv"}

    # From another of their machines, it goes on in its own outputs and not in its parent's. A
    # process that it leaves behind does not spoil the upload.
    shutil.rmtree(second["CALIBAN_HOME"])
    busy = "head -c 9000000 /dev/zero > busy; while :; do echo >> busy; done &"
    workspace.write("train.py", f"\n    import os; os.system({busy!r}){TRAIN}")
    moved = second | {"CALIBAN_HOME": str(workspace.root / "laptop")}
    workspace.caliban("resubmit", 3, "--keep_outputs", "--yes", env=moved)
    workspace.call("wait", 4, env=moved)
    workspace.call("fetch", 4, "again", "--files=*.pt", env=moved)
    assert tree(workspace.project / "again") == {"out/last.pt": b"3"}


@pytest.mark.full
def test_an_evicted_pod_saves_and_its_successor_goes_on_with_the_laptop_closed(
    workspace, second, cluster, on_kubernetes
):
    workspace.write(".calibanconfig.json", json.dumps(on_kubernetes))
    workspace.run("--detach", "--artifact_files=*.pt", "--sweep=lr=1", "train.py", "--", "--hold")
    bucket = Bucket(on_kubernetes["artifact_store"])
    until(lambda: bucket.sizes("jobs") and not workspace.supervisors())
    kill(*workspace.uploaders())
    (pod,) = cluster.get("pods")
    assert len(pod["spec"]["containers"]) == 1
    cluster.evict(pod["metadata"]["name"])
    until(lambda: any(job["status"].get("succeeded") for job in cluster.get("jobs")))

    # The colleague has a kubeconfig of their own, and the owner's now leads nowhere.
    ((spec,),) = workspace.sql("SELECT spec FROM container_specs")
    unusable = workspace.write("../kubeconfig", "not: [a kubeconfig")
    recorded = spec["environment"]["cluster"]["files"][0]
    swap = "UPDATE container_specs SET spec = replace(spec::text, '{}', '{}')::json"
    workspace.sql(swap.format(recorded, unusable))
    (job,) = workspace.json("results", "--user=first", env=second)
    assert (job["status"], job["restarts"], job["metrics"]) == ("SUCCEEDED", 1, {"val_acc": 2})
    lines = ["old code, from step 0", "saved 1", "old code, from step 1", "saved 2"]

    def printed(**keywords):
        log = workspace.call("logs", 1, **keywords).stdout.splitlines()
        return [line for line in log if line and not line.startswith("[caliban: restarted")]

    assert printed(env=second) == lines
    workspace.sql(swap.format(unusable, recorded))
    assert printed() == lines
    workspace.call("wait")
    workspace.call("prune", 1, "--files=*.csv", "--yes")
    assert workspace.json("fetch", 1, "got", env=second)["files"] == ["out/last.pt"]


@pytest.mark.full
def test_a_pod_that_may_not_upload_succeeds_and_the_loss_is_told(
    workspace, second, cluster, on_kubernetes
):
    variables = s3_variables("TESTBED_S3_READER_LOGIN", "TESTBED_S3_FROM_PODS")
    cluster.create({"kind": "Secret", "metadata": {"name": "reader"}, "stringData": variables})
    workspace.write(".calibanconfig.json", json.dumps(on_kubernetes | {"secret": ["reader"]}))
    workspace.run("--platform=local", "--sweep=lr=1", "train.py")
    ran = workspace.caliban("run", "--from=1", "--platform=kubernetes")
    assert "ended with a pod that did not upload them" in ran.stderr
    assert "only the files that the pod started with" in ran.stderr
    assert "did not upload them" in workspace.call("status").stdout
    assert "could not be uploaded" in workspace.call("logs", 2, env=second).stdout
