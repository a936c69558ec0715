"""Sweeps on the test bed's real Slurm."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from caliban.platform.slurm import status
from caliban.platform.slurm.backend import SlurmBackend
from caliban.platform.slurm.client import ArrayTask
from caliban.runtime.journal import JournalRecord
from caliban.runtime.request import CodeSource, JobRequest
from caliban.snapshot.store import Snapshot
from caliban.testing.contract import AWKWARD_ARGS, BackendContract
from tests.e2e.test_distributed import REPLICA, TORCH, printed_by
from tests.e2e.test_warn_signal import SAVES_WHEN_WARNED
from tests.support import testbed
from tests.support.workspace import kill, tree, until

full = pytest.mark.full
ON_SLURM = ("--platform", "slurm")
GPU_TYPE = "nvidia_h100-1g.10gb"  # As the test bed names its GPUs.


@pytest.fixture
def slurm(workspace):
    """Sends runs to Slurm. Returns a function that replaces one of its commands with a script."""
    testbed.need("SLURM_CONF")
    workspace.write(
        ".calibanconfig.json",
        json.dumps({"platform": "slurm", "work_dir": str(workspace.root / "a %j 'b")}),
    )
    workspace.env["PATH"] = f"{workspace.root}/bin:{os.environ['PATH']}"

    def wrap(name, script):
        """In the script, `$real` is Slurm's own command."""
        workspace.write(
            workspace.root / "bin" / name,
            f"#!/bin/bash\nreal={shutil.which(name)}\n{script}",
            mode=0o755,
        )

    return wrap


def slurm_id(workspace, job=1):
    return until(lambda: workspace.json("show", job)["details"].get("slurm_id"))


@full
class TestContract(BackendContract):
    backend_class = SlurmBackend

    @pytest.fixture
    def options(self):
        testbed.need("SLURM_CONF")
        return {}


def test_flags_become_arguments_of_sbatch(workspace):
    flags = "--partition p --account a --qos q --cpus 4 --memory 8G --gpu_spec 2xa100 --timeout 26h"
    flags += " --disk 50G"
    (job,) = workspace.plan(
        *ON_SLURM, *flags.split(), "--sbatch_arg", "--constraint 'a|b'", "job.py"
    )
    assert job["spec"]["sbatch"] == [
        *"--partition=p --account=a --qos=q --ntasks=1 --cpus-per-task=4".split(),
        *"--mem-per-cpu=2048M --gres=gpu:a100:2 --tmp=51200M".split(),
        *"--time=1-02:00:00 --constraint a|b".split(),
    ]
    for flag in ("--sbatch_arg=--array=1", "--runtime=docker", "--container_image=x", "--cpus=0.5"):
        workspace.call("run", "--dry_run", *ON_SLURM, flag, "job.py", code=2)


def test_a_default_signal_in_the_environment_is_a_warning_like_any_other(workspace):
    default = {"SBATCH_SIGNAL": "USR1@90"}
    (job,) = workspace.plan(*ON_SLURM, "job.py", env=default)
    assert "--signal=B:USR1@90" in job["spec"]["sbatch"]
    (job,) = workspace.plan(*ON_SLURM, "--sbatch_arg=--signal=USR2@9", "job.py", env=default)
    assert [word for word in job["spec"]["sbatch"] if "signal" in word] == ["--signal=B:USR2@9"]


@pytest.mark.parametrize(
    ("state", "slurm_output", "reason"),
    [
        (
            "TIMEOUT",
            "*** JOB 7 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
            "timeout",
        ),
        ("OUT_OF_MEMORY", "Detected 1 oom_kill event in StepId=7.batch.", "out_of_memory"),
        (
            "NODE_FAIL",
            "*** JOB 7 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO NODE FAILURE",
            "node_failure",
        ),
        (
            "PREEMPTED",
            "*** JOB 7 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***",
            "evicted",
        ),
        ("CANCELLED", "*** JOB 7 ON n CANCELLED AT 2026-01-01T00:00:00 ***", "stopped"),
        (
            "CANCELLED",
            "*** JOB 7 ON n CANCELLED AT 2026-01-01T00:00:00 DUE to SIGNAL Terminated ***",
            "stopped",
        ),
        ("COMPLETED", "", "evicted"),  # Slurm only signalled it, as in a preemption's grace time.
    ],
)
def test_slurms_endings_are_named_even_when_it_has_forgotten_them(
    tmp_path, state, slurm_output, reason
):
    output = tmp_path / "out"
    output.write_text(f"caliban: run\nslurmstepd: error: {slurm_output}\n")
    request = JobRequest(
        name="job",
        command=[],
        folder=tmp_path,
        output_dir=tmp_path / "outputs",
        snapshot=Snapshot(tmp_path / "code", "digest", tmp_path / "project"),
        code=CodeSource.COPY,
        timeout=None,
        grace=1,
    )
    # The script saved a checkpoint and exited 0 when it was told to stop.
    record = JournalRecord(started=1, returncode=0, was_signalled=True, closed=True)
    for task in (ArrayTask("7_0", state), None):
        observation = status.of_ended_task(task, record, request, output)
        assert observation.reason == reason
        assert observation.status == ("STOPPED" if reason == "stopped" else "FAILED")


@full
def test_a_sweep_is_a_few_arrays_and_needs_neither_accounts_nor_the_queues_memory(workspace, slurm):
    slurm("sbatch", 'echo "$*" >>"$EVIDENCE/sbatch"; exec $real "$@"')
    slurm("scontrol", '$real "$@" | sed "s/^MaxArraySize.*/MaxArraySize = 3/; s/slurmdbd/none/"')
    slurm("squeue", '$real "$@" | grep -vE "COMPLETED|FAILED"; true')
    slurm("sacct", "exit 1")
    flags = ("--setup", "export LOADED=$((1 + 1))", "--env", "TOKEN", "--sweep", "exit=0,0,3,0,0")
    jobs = workspace.run(*flags, "job.py", "--", *AWKWARD_ARGS, env={"TOKEN": "TOKEN-MARK"}, code=1)
    assert [job["exit_code"] for job in jobs] == [0, 0, 3, 0, 0]
    assert (workspace.evidence / "sbatch").read_text().count("--array=") == 2
    run = workspace.runs()[0]
    assert run["args"][:-2] == AWKWARD_ARGS
    assert (run["env"]["LOADED"], run["env"]["TOKEN"]) == ("2", "TOKEN-MARK")
    assert workspace.call("logs", 3).stdout == "hello from job 3\n"
    environment = workspace.json("show", 1)["environment"]  # With --setup, only the node knows it.
    assert environment["python"] == sys.version.split()[0]
    assert environment["packages"]["pytest"] == pytest.__version__
    assert not any(b"TOKEN-MARK" in data for data in tree(workspace.root / "a %j 'b").values())
    workspace.call("delete", "--yes", "-g", jobs[0]["xgroup"])
    assert tree(workspace.root / "a %j 'b/caliban/jobs") == {}


@full
def test_causes_are_named_and_stop_reaches_pending_and_running_jobs(workspace, slurm):
    refused = workspace.caliban("run", "--partition", "none", "job.py", code=2)
    assert "invalid partition" in refused.stderr
    workspace.caliban("run", "--detach", "--setup", "no-such-module", "job.py")
    workspace.caliban("run", "--detach", "--timeout", "1s", "job.py", "--", "--hold")
    workspace.caliban("run", "--detach", "--sbatch_arg=--hold", "job.py")
    workspace.caliban("run", "--detach", "job.py", "--", "--hold")
    reasons = ["could_not_start", "timeout", "pending", None]
    until(lambda: [job["reason"] for job in workspace.json("status")] == reasons)
    assert "JobHeld" in workspace.json("show", 3)["message"]
    assert f"known there as {slurm_id(workspace, 3)}" in workspace.call("show", 3).stdout
    until(lambda: workspace.call("logs", 4).stdout)
    until(lambda: "last written" in workspace.call("show", 4).stdout)
    workspace.caliban("stop", "--yes")
    assert (workspace.states()[2:], workspace.processes("job.py")) == (["STOPPED"] * 2, [])


@full
def test_a_requeued_job_is_the_same_job(workspace, slurm):
    workspace.hold()
    task = slurm_id(workspace)
    testbed.output("scontrol", "requeue", task)
    until(lambda: "Requeued, and waiting" in workspace.call("status").stdout)
    workspace.release()
    # Slurm would wait two minutes. It fails a job that restarts in the second that it was ended in.
    testbed.output("scontrol", "update", f"JobId={task}", "StartTime=now+3")
    (job,) = json.loads(workspace.caliban("wait", "--json").stdout)
    assert (job["restarts"], job["attempt"]) == (1, 1)
    assert workspace.call("logs", 1).stdout.count("hello") == 2


@full
def test_a_job_whose_shim_is_killed_is_lost_and_does_not_run_on(workspace, slurm):
    workspace.hold()
    kill(*workspace.processes("caliban.platform.slurm.node"))
    (job,) = json.loads(workspace.caliban("wait", "--json", code=1).stdout)
    assert (job["status"], workspace.processes("job.py")) == ("LOST", [])


@full
@pytest.mark.parametrize("arrives", ["at once", "late"])
def test_a_lost_reply_runs_no_job_twice(workspace, slurm, arrives):
    late = 'cat >"$EVIDENCE/script"; printf "%q " $real "$@" >"$EVIDENCE/late"'
    script = f"""
if [[ $* != *--array* ]] || ! mkdir "$EVIDENCE/once" 2>/dev/null; then exec $real "$@"; fi
{late if arrives == "late" else '$real "$@"'}
echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
exit 1"""
    slurm("sbatch", script)
    workspace.run("--sweep", "n=1,2", "job.py")
    if arrives == "late":
        testbed.output("bash", "-c", f'cd {workspace.evidence}; eval "$(cat late) --wait" <script')
    assert sorted(run["id"] for run in workspace.runs()) == [1, 2]


@full
def test_a_controller_that_does_not_answer_changes_no_state(workspace, slurm):
    workspace.hold()
    until(lambda: workspace.states() == ["RUNNING"])
    slurm("squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    workspace.release()
    (job,) = workspace.json("status")
    assert (job["status"], job["stale"]) == ("RUNNING", True)
    (workspace.root / "bin/squeue").unlink()
    workspace.caliban("wait")


@full
def test_workers_start_through_srun(workspace, slurm):
    workspace.write("job.py", REPLICA)
    script = json.dumps({"worker-0": ["hold"], "worker-1": [5]})
    (job,) = workspace.run(*TORCH, "--grace", 1, "job.py", "--", script, code=1)
    assert job["message"] == "worker-1: Exited with code 5."
    assert workspace.json("show", 1)["details"]["failed_replica"] == "worker-1"
    variables = printed_by(workspace, "worker-1")["env"]
    assert (variables["RANK"], variables["MASTER_ADDR"]) == ("1", "testbed")
    assert "SLURM_STEP_ID" in variables
    assert workspace.processes("job.py") == []


@full
def test_workers_that_exit_with_0_in_a_preemptions_grace_time_have_failed(workspace, slurm):
    # The test bed does not preempt. The signal is the one that Slurm sends, to the steps alone.
    preempted = '$real "$@" | sed "s,N/A,$(date +%s),"'
    slurm("squeue", f'if [[ $* == *PreemptTime ]]; then {preempted}; else exec $real "$@"; fi')
    workspace.write("job.py", SAVES_WHEN_WARNED.replace("SIGUSR1", "SIGTERM"))
    workspace.caliban("run", "--detach", *TORCH, "job.py")
    until(lambda: workspace.call("logs", 1, "--all_replicas").stdout.count("started") == 2)
    testbed.output("scancel", "--signal=TERM", slurm_id(workspace))
    (job,) = json.loads(workspace.caliban("wait", "--json", code=1).stdout)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "evicted", 0)


@full
def test_the_sites_limits_and_its_names_for_gpus(workspace, slurm):
    def refusal(*flags):
        return workspace.caliban("run", *flags, "job.py", code=2).stderr

    assert "QOSMaxWallDurationPerJobLimit" in refusal("--qos", "short", "--timeout", "5m")
    assert f"Did you mean {GPU_TYPE}?" in refusal("--gpu_spec", f"1x{GPU_TYPE.upper()}")
    # This QOS takes one job at a time. The variables are those of a shell inside an allocation.
    inherited = {"SBATCH_ERROR": "/", "SBATCH_CLUSTERS": "x", "SLURM_JOB_ID": "1", "SLURM_X": "1"}
    flags = ("--qos", "one", "--gpu_spec", f"1x{GPU_TYPE}", "--disk", "10M", "--sweep", "n=1,2")
    workspace.run(*flags, "job.py", env=inherited)
    for run in workspace.runs():
        assert run["env"]["SLURM_GPUS_ON_NODE"] == "1"
        assert run["env"].keys().isdisjoint(["SBATCH_ERROR", "SLURM_X"])

    # An array may have 50 tasks here, though its highest index may be 1000.
    points = "n=" + ",".join(map(str, range(51)))
    workspace.caliban("run", "--detach", "--sbatch_arg=--hold", "--sweep", points, "job.py")
    until(lambda: not workspace.supervisors())
    assert workspace.stored_states()[2:] == ["SUBMITTED"] * 51
    workspace.caliban("stop", "--yes")
    slurm("scontrol", '$real "$@" | sed "s/^MaxArraySize.*/MaxArraySize = 0/"')
    assert "job arrays switched off" in refusal()


@full
def test_a_site_that_limits_the_span_of_accounting_queries(workspace, slurm):
    slurm("squeue", '$real "$@" | grep -v FAILED; true')
    slurm(
        "sacct", '[[ $* == *--jobs=* ]] && exec $real "$@"; echo "Too wide of a date range"; exit 1'
    )
    (job,) = workspace.run("job.py", "--", "--exit", 3, code=1)
    assert job["exit_code"] == 3


@full
def test_the_script_gets_the_warning_of_its_time_limit_and_has_then_not_succeeded(workspace, slurm):
    workspace.write("job.py", SAVES_WHEN_WARNED)
    for flags in (
        "--sbatch_arg=--signal=B:USR1@90 --timeout 1h",
        "--sbatch_arg=--signal=USR1@90 --timeout 1h",
        "--warn_signal USR1@3585s --timeout 1h --distributed torch --workers 2",
    ):
        workspace.caliban("run", "--detach", *flags.split(), "job.py")
    for job in (1, 2):
        until(lambda job=job: workspace.call("logs", job).stdout)
        # Slurm looks at its time limits every 30 seconds, and then sends the warning that is due.
        testbed.output("scontrol", "update", f"JobId={slurm_id(workspace, job)}", "TimeLimit=2")
    until(lambda: workspace.states() == ["FAILED"] * 3)
    for job in workspace.json("status"):
        assert (job["reason"], job["exit_code"]) == ("timeout", 0)
        assert workspace.call("logs", job["id"]).stdout == "started\nsaved\n"


@full
def test_a_job_in_real_apptainer(workspace, slurm, monkeypatch):
    flags = ("--runtime", "apptainer", "--container_image", testbed.need("TESTBED_APPTAINER_IMAGE"))
    assert "no apptainer" in workspace.caliban("run", *flags, "job.py", code=2).stderr
    monkeypatch.setenv("PATH", testbed.need("TESTBED_APPTAINER"), prepend=os.pathsep)
    # It runs here only in a user namespace, for a user who is not root and can reach the folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        plain_user = "setpriv --reuid www-data --regid www-data --clear-groups env HOME=/tmp"
        slurm(
            "apptainer",
            f'chmod -R a+rwX {shared}; exec {plain_user} $real "$1" --userns "${{@:2}}"',
        )
        project = Path(shared, "project")
        workspace.write(project / "job.py", "import sys; open('made', 'w'); print(sys.argv[1:])")
        monkeypatch.chdir(project)
        workspace.run(*ON_SLURM, *flags, "--work_dir", f"{shared}/work", "job.py", "--", "$x y")
        job = workspace.json("show", 1)
        assert job["log_tail"][-1] == "['$x y']"
        assert [file["path"] for file in job["outputs"]] == ["made"]
        assert "pip" in job["environment"]["packages"]
        assert "pytest" not in job["environment"]["packages"]


@full
def test_pyxis_is_given_the_image_the_folders_the_cores_and_the_gpus(workspace, slurm):
    slurm("srun", 'printf "%s\\n" "$NVIDIA_DRIVER_CAPABILITIES" "$@"')  # pyxis is not installed.
    flags = "--runtime pyxis --container_image lab.sqsh --gpus 1 --cpus 2"
    (job,) = workspace.run(*flags.split(), "job.py", "--", "$x")
    log = workspace.call("logs", 1).stdout
    assert log.startswith("compute,utility\n")
    assert log.endswith("python\njob.py\n$x\n")
    expected = ("lab.sqsh", "--cpus-per-task=2", "NVIDIA_VISIBLE_DEVICES")
    folder = os.path.dirname(job["output_dir"])
    assert f"--container-mounts={folder}:{folder}," in log
    workdir = log.partition("--container-workdir=")[2].splitlines()[0]
    assert os.path.realpath(workdir) == job["output_dir"]
    assert all(word in log for word in (*expected, str(workspace.project)))
