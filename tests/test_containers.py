"""Jobs in containers keep the promises that jobs on the host keep. On real Docker and Podman."""

import json
import os
import shutil

import pytest

from caliban.platform.local.backend import LocalBackend
from caliban.testing.contract import BackendContract
from storm.wire import Wire
from tests import bed
from tests.lab import JOB, kill, tree, until

pytestmark = pytest.mark.full


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    bed.need("TESTBED_BASE_IMAGE")
    return request.param


@pytest.fixture
def lab(lab, engine):
    settings = {
        "runtime": engine,
        "image_id": bed.need("TESTBED_BASE_IMAGE"),
        "mount": [f"{lab.evidence}:/evidence"],
        "env": {"EVIDENCE": "/evidence"},
    }
    lab.write(".calibanconfig.json", json.dumps(settings))
    yield lab
    assert bed.containers(engine, lab) == []


class TestContract(BackendContract):
    backend_class = LocalBackend

    @pytest.fixture
    def options(self, engine):
        return {"runtime": engine, "image_id": bed.need("TESTBED_BASE_IMAGE")}


def test_what_a_job_finds_in_its_container(lab):
    lab.write(".gitignore", "data\nfar")
    lab.write("data/near.txt", "near")
    lab.write(lab.root / "disk/far.txt", "far")
    (lab.project / "far").symlink_to(lab.root / "disk")
    lab.write(lab.root / "odd, name/mounted.txt", "mounted")
    key = lab.write(lab.root / "key.json", "KEY-MARK")
    lab.write(
        "job.py",
        """
        import os, shutil
        paths = "data/near.txt", "far/far.txt", "in/put/mounted.txt"
        print(*(open(path).read() for path in paths), os.environ["TOKEN"][::-1], os.environ["X"])
        print(len(open(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read()))
        print(shutil.disk_usage("/dev/shm").total > 2**30, os.getuid(), os.getgid())
        open("result.txt", "w").close()
        """,
    )
    mounts = ("--mount", f"{lab.root}/odd, name:in/put:ro", "--cloud_key", key)
    more = ("--env", "TOKEN", "--docker_run_args", "-e 'X=a b'", "--cpus", "0.5")
    (job,) = lab.run(*mounts, *more, "job.py", env={"TOKEN": "TOKEN-MARK"})
    user = f"{os.getuid()} {os.getgid()}"
    assert lab.call("logs", 1).stdout == f"near far mounted KRAM-NEKOT a b\n8\nTrue {user}\n"
    assert os.listdir(job["output_dir"]) == ["result.txt"]
    assert not any(b"-MARK" in data for data in tree(lab.home).values())


def test_outputs_belong_to_the_user(lab):
    as_another = lab.rig("supervisor", "os.getuid = os.getgid = lambda: 4321")
    lab.write("job.py", "import getpass; open('result.txt', 'w').write(getpass.getuser())")
    before = os.umask(0)  # The folder is really made by the user who runs the tests.
    try:
        (job,) = lab.run("job.py", env=as_another)
    finally:
        os.umask(before)
    assert os.stat(f"{job['output_dir']}/result.txt").st_uid == 4321


def test_causes_are_named(lab):
    lab.write("hungry.py", "x = b'x' * 2**30")
    assert lab.run("--memory", "64M", "hungry.py", code=1)[0]["reason"] == "out_of_memory"
    assert lab.run("no-such-program", code=1)[0]["reason"] == "could_not_start"
    (refused,) = lab.run("--docker_run_args=--bogus", "job.py", code=1)
    assert (refused["reason"], "--bogus" in refused["message"]) == ("could_not_start", True)
    assert lab.run("--timeout", "0.1s", "job.py", "--", "--hold", code=1)[0]["reason"] == "timeout"


def test_stop_ends_a_job_that_ignores_sigterm(lab):
    lab.write("job.py", "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + JOB)
    lab.hold()
    lab.caliban("stop", "--yes", "--grace", "0.2")
    assert lab.states() == ["STOPPED"]


def test_jobs_are_found_by_name_after_everything_of_ours_is_killed(lab, engine):
    lab.write("job.py", JOB.replace("sys.exit(", "print('the end'); sys.exit("))
    lab.hold("--parallel", 2, "--sweep", "exit=3,0", running=2)
    kill(*lab.processes())
    assert lab.states() == ["RUNNING", "RUNNING"]
    lab.release(1)
    lab.caliban("wait", 1, code=1)
    assert lab.json("show", 1)["exit_code"] == 3
    assert lab.call("logs", 1).stdout == "hello from job 1\nthe end\n"
    lab.caliban("stop", "--yes")
    assert lab.states() == ["FAILED", "STOPPED"]


def test_an_engine_that_goes_away_mid_sweep_invents_no_results(lab, engine, tmp_path_factory):
    variable = "DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST"
    wire = Wire(os.environ[variable].removeprefix("unix://"), tmp_path_factory.mktemp("w") / "s")
    lab.hold("--sweep", "exit=0,3", env={variable: f"unix://{wire.address}"})
    wire.cut()
    lab.release()
    # This shell names an engine that works, but the job remembers its own.
    until(lambda: lab.json("status")[0]["stale"])
    assert lab.states() == ["RUNNING", "QUEUED"]
    wire.mend()
    lab.caliban("wait", code=1)
    assert [job["exit_code"] for job in lab.json("status")] == [0, 3]
    assert [run["id"] for run in lab.runs()] == [1, 2]
    wire.close()


def test_each_container_is_given_its_gpu_slot(lab, engine):
    # No GPU runtime runs here, so a wrapper turns the engine's flag into a variable.
    wrapper = f"""
        #!/bin/bash
        words=("${{@/#--gpus=/--env=GPU=}}")
        exec {shutil.which(engine)} "${{words[@]/#--device=/--env=GPU=}}"
    """
    lab.write(lab.root / "bin" / engine, wrapper, mode=0o755)
    env = {"PATH": f"{lab.root}/bin:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "2,3"}
    lab.hold("--parallel", 3, "--sweep", "n=1,2,3", running=2, env=env)
    form = '"device={}"' if engine == "docker" else "nvidia.com/gpu={}"
    assert {run["env"]["GPU"] for run in lab.runs()} == {form.format(2), form.format(3)}
    until(lambda: lab.json("status")[2]["reason"] == "waiting_for_gpu")
    lab.release()
    lab.caliban("wait")
