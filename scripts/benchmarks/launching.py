"""Benchmarks of starting up and of running jobs."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec

from benchmarks.bench import IMPORT_BASELINE, Bench, show
from script_support import CALIBAN, from_testbed

# It starts a server and a worker, as `caliban run` starts a supervisor, and keeps each job's log.
_HYPERQUEUE = """
import sys, tempfile
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with tempfile.TemporaryDirectory() as logs, LocalCluster() as cluster:
    cluster.start_worker(WorkerConfig(cores=2))
    job = Job()
    for number in sys.stdin.read().split():
        job.program([*sys.argv[1:], number], stdout=f"{logs}/{number}", stderr=None)
    client = cluster.client()
    assert client.wait_for_jobs([client.submit(job)])
"""


def jobs(bench: Bench) -> None:
    """1,000 no-op Python jobs, two at a time"""
    job = ["python", "noop.py", "--n"]
    commands = {"xargs -P2": ["xargs", "-P2", "-n1", *job]}
    if shutil.which("parallel"):
        commands["GNU parallel"] = ["parallel", "--will-cite", "-j2", *job]
    if find_spec("hyperqueue"):
        commands["HyperQueue"] = [sys.executable, "-c", _HYPERQUEUE, *job]
    commands["caliban run"] = [CALIBAN, "run", "--parallel=2", *bench.config(n=1000), "noop.py"]
    bench.compare(commands, rounds=7, input_lines=1000)


def one_job(bench: Bench) -> None:
    """One no-op job, from the start of `run` to its exit"""
    bench.compare({**IMPORT_BASELINE, "caliban run": [CALIBAN, "run", "noop.py"]}, rounds=11)


def startup(bench: Bench) -> None:
    """Start-up"""
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "caliban --help": [CALIBAN, "--help"],
        "caliban run --help": [CALIBAN, "run", "--help"],
    }
    bench.compare(commands, rounds=21)


def dry_run(bench: Bench) -> None:
    """A dry run of 100,000 jobs"""
    sweep = bench.config(a=10, b=10, c=10, d=10, e=10)
    for name, flags in (("as commands", []), ("as JSON", ["--json"])):
        bench.report(name, CALIBAN, "run", "--dry_run", *flags, *sweep, "noop.py")


def containers(bench: Bench) -> None:
    """50 no-op jobs in Docker, two at a time (needs the test bed)"""
    flags = ["--runtime=docker", f"--base_image={from_testbed('TESTBED_BASE_IMAGE')}"]
    bench.measure(CALIBAN, "run", *flags, "noop.py")
    image = bench.json("show", "2")["container"]
    docker_run = ["docker", "run", "--rm", f"-v={bench.project}:/usr/app", image]
    commands = {
        "xargs docker run": ["xargs", "-P2", "-n1", *docker_run, "python", "noop.py", "--n"],
        "caliban run": [CALIBAN, "run", *flags, "--parallel=2", *bench.config(n=50), "noop.py"],
    }
    bench.compare(commands, rounds=3, input_lines=50)


def cluster(bench: Bench) -> None:
    """500 jobs on a control plane (needs the test bed), with a quota that allows no pods"""
    namespaces = [f"bench-{os.urandom(4).hex()}" for _ in range(2)]
    for name in namespaces:
        bench.measure("kubectl", "create", "namespace", name)
        bench.measure("kubectl", "create", "quota", "none", "--hard=pods=0", f"--namespace={name}")
    run = [
        CALIBAN,
        "run",
        "--platform=kubernetes",
        *bench.config(n=500),
        f"--image_tag={from_testbed('TESTBED_BASE_IMAGE')}",
    ]
    try:
        bench.measure(*run, f"--namespace={namespaces[0]}", "--export=../job.json", "noop.py")
        create = ["kubectl", "create", *(f"--filename=../job_{n}.json" for n in range(500))]
        # The supervisor releases its lock after submitting every job. flock waits for that.
        until_submitted = (
            f"{shlex.join(run)} --namespace={namespaces[1]} --detach noop.py; "
            "flock $CALIBAN_HOME/launches/*/*/*.lock true"
        )
        commands = {"kubectl create": create, "caliban run": ["sh", "-c", until_submitted]}
        bench.compare(commands, rounds=1)
        get = ["kubectl", "get", "jobs", "--output=json", f"--namespace={namespaces[1]}"]
        bench.compare({"kubectl get jobs": get, "caliban status": [CALIBAN, "status"]}, rounds=5)
        assert sum(job["status"] == "SUBMITTED" for job in bench.json("status")) == 500
    finally:
        bench.measure("kubectl", "delete", "namespace", *namespaces)


def edit_to_output(bench: Bench) -> None:
    """From a one-line edit to a job's first line on Kubernetes (needs the test bed)"""
    namespace = f"bench-{os.urandom(4).hex()}"
    image = from_testbed("TESTBED_BASE_IMAGE")
    kubectl = f"kubectl --namespace={namespace}"
    run = f"{CALIBAN} run --platform=kubernetes --namespace={namespace} --cpus=0.05"
    registry = f"--registry={from_testbed('TESTBED_REGISTRY')}"
    # `kubectl logs` fails until the pod has started, so it is tried again at once.
    plain_job = (
        f'{kubectl} create job plain-$N --image={image} -- python -c "print($N)" >/dev/null; '
        f"until {kubectl} logs --follow job/plain-$N; do :; done"
    )
    commands = {
        "kubectl create job": plain_job,
        "through the API": f"{run} --container_image={image} edited.py",
        "a layer on a stock image": f"{run} --container_image={image} {registry} edited.py",
        "a layer on a built image": f"{run} --base_image={image} {registry} edited.py",
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    bench.measure("kubectl", "create", "namespace", namespace)
    try:
        for round_number in range(8):
            for index, (name, command) in enumerate(commands.items()):
                edit = round_number * len(commands) + index
                (bench.project / "edited.py").write_text(f"print({edit})\n")
                times[name].append(_seconds_to_line(bench, f"N={edit}; {command}", f"{edit}\n"))
    finally:
        bench.measure("kubectl", "delete", "namespace", namespace, "--wait=false")
    # The first round only warms the images.
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    for name, seconds in medians.items():
        show(name, seconds, f"{seconds - medians['kubectl create job']:+.2f} s")


def _seconds_to_line(bench: Bench, command: str, expected: str) -> float:
    began = time.perf_counter()
    with bench.start("sh", "-c", command, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - began
        process.communicate()
    if line != expected:
        sys.exit(f"{command} printed {line!r}, and not {expected!r}")
    return seconds
