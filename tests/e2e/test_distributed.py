"""Jobs of several workers, wherever workers can run here."""

import json
import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.google_cloud.services import PROJECT
from tests.support.workspace import is_alive, kill, until

pytestmark = pytest.mark.slow

full = pytest.mark.full
TORCH = ("--distributed", "torch", "--workers", 2)
ON_KUBERNETES = "--platform kubernetes --distributed torch"
TENSORFLOW = (
    "--distributed",
    "tensorflow",
    "--workers",
    2,
    "--parameter_servers",
    1,
    "--evaluators",
    1,
)
# The first argument is a dict from a replica's role and index to what it does on each of its runs:
# exit with that code, or "hold". Each one waits until all the others have started.
REPLICA = """
    import json, os, pathlib, sys, time
    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    rank = os.environ.get("RANK")
    task = {"type": "worker", "index": rank} if rank else config["task"]
    name = "{type}-{index}".format(**task)
    print(json.dumps({"pid": os.getpid(), "env": dict(os.environ)}))
    with open(name + ".runs", "a") as runs:
        runs.write(".")
    script = json.loads(sys.argv[1])
    while not all(os.path.exists(other + ".runs") for other in script):
        time.sleep(0.05)
    steps = script[name]
    step = steps[min(len(steps), os.path.getsize(name + ".runs")) - 1]
    if step == "hold":
        time.sleep(600)
    else:
        sys.exit(step)
"""


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=full)])
def anywhere(request, workspace):
    workspace.write("job.py", REPLICA)
    if request.param == "kubernetes":
        request.getfixturevalue("cluster").write_settings(
            workspace, output_volume="outputs", grace=1
        )
    return request.param


def run(workspace, *flags, code=0, env=None, **script):
    steps = {name.replace("_", "-"): steps for name, steps in script.items()}
    (job,) = workspace.run(*flags, "job.py", "--", json.dumps(steps), code=code, env=env)
    return job


def printed_by(workspace, replica):
    return json.loads(workspace.call("logs", 1, "--replica", replica).stdout.splitlines()[0])


def states(workspace):
    return {replica["name"]: replica["state"] for replica in workspace.json("show", 1)["replicas"]}


def weights(workspace):
    return [
        line
        for line in workspace.call("logs", 1, "--all_replicas").stdout.splitlines()
        if "weights" in line
    ]


def test_each_role_has_its_tf_config_and_no_server_outlives_the_job(workspace, anywhere, request):
    others = {name: ["hold"] for name in ("worker_0", "ps_0", "evaluator_0")}
    run(workspace, "--detach", *TENSORFLOW, chief_0=[0], **others, test_0=[])
    # The chief waits for this test too, since a cluster takes the others' logs away when it ends.
    until(lambda: workspace.call("logs", 1, "--all_replicas").stdout.count("TF_CONFIG") == 4)
    top = request.getfixturevalue("cluster").disks if anywhere == "kubernetes" else workspace.home
    until(lambda: next(top.rglob("chief-0.runs"), None)).with_name("test-0.runs").touch()
    workspace.caliban("wait")
    configs = {
        name: json.loads(printed_by(workspace, name)["env"]["TF_CONFIG"])
        for name in states(workspace)
    }
    for name, config in configs.items():
        assert "{type}-{index}".format(**config["task"]) == name
    cluster = configs["chief-0"]["cluster"]
    assert all(config["cluster"] == cluster for config in configs.values())
    assert list(cluster) == ["chief", "worker", "ps"]
    assert len({address for (address,) in cluster.values()}) == 3
    assert states(workspace)["chief-0"] == "Succeeded"
    assert "Running" not in states(workspace).values()
    assert not workspace.processes("job.py")


def test_one_workers_failure_fails_the_job_names_it_and_ends_the_others(workspace, anywhere):
    job = run(workspace, *TORCH, worker_0=["hold"], worker_1=[7], code=1)
    assert job["exit_code"] == 7
    assert job["message"].startswith("worker-1")
    assert workspace.json("show", 1)["details"]["failed_replica"] == "worker-1"
    variables = printed_by(workspace, "worker-1")["env"]
    assert [variables[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")] == ["1", "2", "0"]
    assert "worker-1: Failed" in workspace.call("show", 1).stdout
    no_such_replica = workspace.call("logs", 1, "--replica", "ps-0", code=2)
    assert "It has worker-0, worker-1" in no_such_replica.stderr


@pytest.mark.parametrize(
    ("flags", "second", "outcome"),
    [
        ("--success_policy lead", ["hold"], ("SUCCEEDED", None, 0)),
        ("--restart_policy OnFailure", [1, 0], ("SUCCEEDED", None, 1)),
        ("--restart_policy ExitCode", [137, 2], ("FAILED", "exit_code", 1)),
        ("--restart_policy OnFailure --max_restarts 0", [1], ("FAILED", "crash_loop")),
    ],
)
def test_policies(workspace, anywhere, flags, second, outcome):
    job = run(
        workspace,
        *TORCH,
        *flags.split(),
        worker_0=[0],
        worker_1=second,
        code=1 if outcome[0] == "FAILED" else 0,
    )
    assert (job["status"], job["reason"], job["restarts"])[: len(outcome)] == outcome


def test_always_restarts_a_server_that_exits_well_and_a_killed_worker_is_named(workspace):
    workspace.write("job.py", REPLICA)
    flags = (
        "--distributed=tensorflow",
        "--parameter_servers=1",
        "--restart_policy=Always",
        "--max_restarts=1",
    )
    run(workspace, "--detach", *flags, chief_0=["hold"], ps_0=[0, "hold"])
    until(
        lambda: (
            workspace.json("status")[0]["restarts"]
            and workspace.call("logs", 1, "--replica=ps-0").stdout.count('pid"') == 2
        )
    )
    server = json.loads(workspace.call("logs", 1, "--replica=ps-0").stdout.splitlines()[-1])["pid"]
    kill(printed_by(workspace, "chief-0")["pid"])
    workspace.caliban("wait", code=1)
    job = workspace.json("show", 1)
    assert "chief-0: Restarted past --max_restarts. Killed by SIGKILL" in job["message"]
    assert job["details"]["failed_replica"] == "chief-0"
    assert not is_alive(server)


@pytest.mark.parametrize(
    ("gpus", "pool", "slots"), [(2, "4,5,6,7", ["4,5", "6,7"]), (0.5, "3", ["3", "3"])]
)
def test_each_local_worker_has_its_own_gpu_slot(workspace, gpus, pool, slots):
    workspace.write("job.py", REPLICA)
    run(
        workspace,
        *TORCH,
        "--gpus",
        gpus,
        worker_0=[0],
        worker_1=[0],
        env={"CUDA_VISIBLE_DEVICES": pool},
    )
    assert [
        printed_by(workspace, name)["env"]["CUDA_VISIBLE_DEVICES"] for name in states(workspace)
    ] == slots


@full
@pytest.mark.parametrize("processes", [1, 2])
def test_real_data_parallel_training_ends_with_equal_weights(
    workspace, anywhere, request, processes
):
    shutil.copy(Path(__file__).parents[1] / "projects" / "ddp/train.py", workspace.project)
    flags = ["--procs_per_worker", processes] if processes > 1 else []
    if anywhere == "kubernetes":  # PyTorch is too large to build into an image for a test.
        cluster = request.getfixturevalue("cluster")
        cluster.create(*cluster.volume("packages", sysconfig.get_path("purelib")))
        flags += ["--volume", "packages:/packages:ro", "--env", "PYTHONPATH=/packages"]
    workspace.run(*TORCH, *flags, "train.py", "--", "--n", "1")
    learnt = [line.partition("weights ")[2] for line in weights(workspace)]
    assert learnt == [learnt[0]] * 2 * processes
    assert learnt[0].startswith(f"{2 * processes} [[")


@full
def test_real_tensorflow_with_two_workers_on_a_stock_image(workspace, cluster):
    shutil.copy(Path(__file__).parents[1] / "projects/multi_worker/train.py", workspace.project)
    cluster.create(*cluster.volume("packages", testbed.need("TESTBED_TENSORFLOW")))
    image = cluster.options["base_image"]
    cluster.write_settings(workspace, base_image=None, registry=None, container_image=image)
    flags = (
        "--distributed tensorflow --workers 2 --success_policy all --volume packages:/packages:ro"
    )
    workspace.run(*flags.split(), "--env", "PYTHONPATH=/packages", "train.py")
    # Alone, one worker would learn 1 and the other 3.
    assert workspace.call("logs", 1, "--all_replicas").stdout.count("workers 2 weight 2.000") == 2


@full
def test_a_pod_killed_mid_run_and_then_sigterm_to_a_pipeline_step(workspace, cluster):
    workspace.write("job.py", REPLICA)
    cluster.write_settings(workspace, output_volume="outputs", grace=1, clean_pod_policy="All")
    holding = json.dumps({"worker-0": ["hold"], "worker-1": ["hold"]})
    workspace.caliban("run", "--detach", *TORCH, "job.py", "--", holding)
    until(lambda: workspace.call("logs", 1, "--all_replicas").stdout.count("\n") == 2)
    pod = workspace.json("show", 1)["replicas"][1]["pod"]
    cluster.kubectl(
        "exec", pod, "--", "sh", "-c", f"kill -9 {printed_by(workspace, 'worker-1')['pid']}"
    )
    workspace.caliban("wait", code=1)
    assert workspace.json("show", 1)["message"] == f"worker-1 ({pod}): Killed by SIGKILL."
    assert cluster.names("jobs,pods,services") == []

    step = workspace.start("run", "--stop_on_exit", *TORCH, "job.py", "--", holding)
    step.stdout.readline()  # The lead's log is streamed.
    step.terminate()
    workspace.finish(step, code=130)
    assert (workspace.states(), cluster.names("jobs,pods,services")) == (["FAILED", "STOPPED"], [])


@full
@pytest.mark.parametrize("platform", ["vertex", "caip"])
def test_worker_pools_on_googles_services(workspace, google, platform):
    google.runs_containers = google.expands_args = True
    workspace.write("job.py", REPLICA)
    where = (
        "--platform",
        platform,
        "--base_image",
        testbed.need("TESTBED_BASE_IMAGE"),
        "--output_uri=gs://bucket",
    )
    run(workspace, *where, *TORCH, worker_0=[0], worker_1=["hold"])
    lead, other = (printed_by(workspace, name)["env"] for name in ("worker-0", "worker-1"))
    assert (lead["RANK"], other["RANK"]) == ("0", "1")
    assert (other["WORLD_SIZE"], other["MASTER_ADDR"]) == ("2", "127.0.0.1")
    assert lead["MASTER_PORT"] == other["MASTER_PORT"] != "29500"


def test_tensorflows_roles_on_googles_services(workspace):
    def spec(platform):
        return workspace.plan(
            "--platform", platform, "--project_id", PROJECT, *TENSORFLOW, "job.py"
        )[0]["spec"]

    pools = spec("vertex")["jobSpec"]["workerPoolSpecs"]
    assert [pool["replicaCount"] for pool in pools] == ["1"] * 4
    counts = {key for key in spec("caip")["trainingInput"] if key.endswith("Count")}
    assert counts == {"workerCount", "parameterServerCount", "evaluatorCount"}


@pytest.mark.parametrize(
    ("flags", "alternative"),
    [
        ("--workers 2", "needs --distributed"),
        ("--distributed torch --evaluators 1", "Use --workers"),
        ("--distributed tensorflow --procs_per_worker 2", "Use --workers"),
        ("--distributed torch --runtime docker", "--runtime host"),
        ("--distributed torch --clean_pod_policy All", "is for --platform kubernetes"),
        (f"{ON_KUBERNETES} --restart_policy Always", "Use OnFailure"),
        (f"{ON_KUBERNETES} --clean_pod_policy None", "Use Running"),
        (f"{ON_KUBERNETES} --kind tfjob", "--kind job"),
        (f"{ON_KUBERNETES} --kind pytorchjob --distributed tensorflow", "--kind job"),
        (f"{ON_KUBERNETES} --kind pytorchjob --success_policy all", "--kind job"),
        (f"{ON_KUBERNETES} --kind trainjob --distributed tensorflow", "--kind tfjob"),
        (f"{ON_KUBERNETES} --kind trainjob --success_policy lead", "--kind job"),
        (f"{ON_KUBERNETES} --kind trainjob --clean_pod_policy None", "--kind pytorchjob"),
        *(
            (f"{ON_KUBERNETES} --kind trainjob --restart_policy {p}", "--kind job")
            for p in ("Always", "Never", "ExitCode")
        ),
        *(
            (f"--platform {p} --project_id p --distributed torch --success_policy all", "gke")
            for p in ("vertex", "caip")
        ),
        *(
            (f"--platform {p} --project_id p --distributed torch --restart_policy Never", "gke")
            for p in ("vertex", "caip")
        ),
    ],
)
def test_what_a_platform_or_kind_does_not_support_is_refused_with_an_alternative(
    workspace, flags, alternative
):
    words = flags.split()
    assert alternative in workspace.call("run", "--dry_run", *words, "job.py", code=2).stderr
