"""Jobs in containers keep the promises that jobs on the host keep. On real Docker and Podman."""

import json
import os
import shutil

import pytest

from caliban.platform.local.backend import LocalBackend
from caliban.testing.contract import BackendContract
from chaos_harness.proxy import Proxy
from tests.support import testbed
from tests.support.workspace import JOB, kill, tree, until

pytestmark = pytest.mark.full


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    testbed.need("TESTBED_BASE_IMAGE")
    return request.param


@pytest.fixture
def workspace(workspace, engine):
    settings = {
        "runtime": engine,
        "image_id": testbed.need("TESTBED_BASE_IMAGE"),
        "mount": [f"{workspace.evidence}:/evidence"],
        "env": {"EVIDENCE": "/evidence"},
    }
    workspace.write(".calibanconfig.json", json.dumps(settings))
    yield workspace
    assert testbed.containers(engine, workspace) == []


class TestContract(BackendContract):
    backend_class = LocalBackend

    @pytest.fixture
    def options(self, engine):
        return {"runtime": engine, "image_id": testbed.need("TESTBED_BASE_IMAGE")}


def test_what_a_job_finds_in_its_container(workspace):
    workspace.write(".gitignore", "data\nfar")
    workspace.write("data/near.txt", "near")
    workspace.write(workspace.root / "disk/far.txt", "far")
    (workspace.project / "far").symlink_to(workspace.root / "disk")
    workspace.write(workspace.root / "odd, name/mounted.txt", "mounted")
    key = workspace.write(workspace.root / "key.json", "KEY-MARK")
    workspace.write(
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
    mounts = ("--mount", f"{workspace.root}/odd, name:in/put:ro", "--cloud_key", key)
    more = ("--env", "TOKEN", "--docker_run_args", "-e 'X=a b'", "--cpus", "0.5")
    (job,) = workspace.run(*mounts, *more, "job.py", env={"TOKEN": "TOKEN-MARK"})
    user = f"{os.getuid()} {os.getgid()}"
    assert workspace.call("logs", 1).stdout == f"near far mounted KRAM-NEKOT a b\n8\nTrue {user}\n"
    assert os.listdir(job["output_dir"]) == ["result.txt"]
    assert not any(b"-MARK" in data for data in tree(workspace.home).values())


def test_outputs_belong_to_the_user(workspace):
    as_another = workspace.rig("supervisor", "os.getuid = os.getgid = lambda: 4321")
    workspace.write("job.py", "import getpass; open('result.txt', 'w').write(getpass.getuser())")
    before = os.umask(0)  # The folder is really made by the user who runs the tests.
    try:
        (job,) = workspace.run("job.py", env=as_another)
    finally:
        os.umask(before)
    assert os.stat(f"{job['output_dir']}/result.txt").st_uid == 4321


def test_causes_are_named(workspace):
    workspace.write("hungry.py", "x = b'x' * 2**30")
    assert workspace.run("--memory", "64M", "hungry.py", code=1)[0]["reason"] == "out_of_memory"
    assert workspace.run("no-such-program", code=1)[0]["reason"] == "could_not_start"
    (refused,) = workspace.run("--docker_run_args=--bogus", "job.py", code=1)
    assert refused["reason"] == "could_not_start"
    assert "--bogus" in refused["message"]
    (too_slow,) = workspace.run("--timeout", "0.1s", "job.py", "--", "--hold", code=1)
    assert too_slow["reason"] == "timeout"


def test_stop_ends_a_job_that_ignores_sigterm(workspace):
    workspace.write("job.py", "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + JOB)
    workspace.hold()
    workspace.caliban("stop", "--yes", "--grace", "0.2")
    assert workspace.states() == ["STOPPED"]


def test_jobs_are_found_by_name_after_everything_of_ours_is_killed(workspace, engine):
    workspace.write("job.py", JOB.replace("sys.exit(", "print('the end'); sys.exit("))
    workspace.hold("--parallel", 2, "--sweep", "exit=3,0", running=2)
    kill(*workspace.processes())
    assert workspace.states() == ["RUNNING", "RUNNING"]
    workspace.release(1)
    workspace.caliban("wait", 1, code=1)
    assert workspace.json("show", 1)["exit_code"] == 3
    assert workspace.call("logs", 1).stdout == "hello from job 1\nthe end\n"
    workspace.caliban("stop", "--yes")
    assert workspace.states() == ["FAILED", "STOPPED"]


def test_an_engine_that_goes_away_mid_sweep_invents_no_results(workspace, engine, tmp_path_factory):
    variable = "DOCKER_HOST" if engine == "docker" else "CONTAINER_HOST"
    proxy = Proxy(os.environ[variable].removeprefix("unix://"), tmp_path_factory.mktemp("w") / "s")
    workspace.write("job.py", JOB.replace("sys.exit(", "print('score=7'); sys.exit("))
    workspace.hold("--sweep", "exit=0,3", env={variable: f"unix://{proxy.address}"})
    proxy.disconnect()
    workspace.release()
    # This shell names an engine that works, but the job remembers its own.
    until(lambda: workspace.json("status")[0]["stale"])
    assert workspace.states() == ["RUNNING", "QUEUED"]
    proxy.reconnect()
    workspace.caliban("wait", code=1)
    assert [job["exit_code"] for job in workspace.json("status")] == [0, 3]
    assert [run["id"] for run in workspace.runs()] == [1, 2]
    assert [job["metrics"] for job in workspace.json("results")] == [{"score": 7}] * 2
    proxy.close()


def test_each_container_is_given_its_gpu_slot(workspace, engine):
    # No GPU runtime runs here, so a wrapper turns the engine's flag into a variable.
    wrapper = f"""
        #!/bin/bash
        words=("${{@/#--gpus=/--env=GPU=}}")
        exec {shutil.which(engine)} "${{words[@]/#--device=/--env=GPU=}}"
    """
    workspace.write(workspace.root / "bin" / engine, wrapper, mode=0o755)
    env = {"PATH": f"{workspace.root}/bin:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "2,3"}
    workspace.hold("--parallel", 3, "--sweep", "n=1,2,3", running=2, env=env)
    form = '"device={}"' if engine == "docker" else "nvidia.com/gpu={}"
    assert {run["env"]["GPU"] for run in workspace.runs()} == {form.format(2), form.format(3)}
    until(lambda: workspace.json("status")[2]["reason"] == "waiting_for_gpu")
    workspace.release()
    workspace.caliban("wait")
