"""GPU slots. `nvidia-smi` is a stand-in that answers in the format of the real one."""

import os

import pytest

from caliban._os import locks
from caliban.platform.api import Busy
from caliban.platform.local import gpus
from tests.support.workspace import JOB, tree, until

pytestmark = pytest.mark.slow

UUID = "GPU-{0}1111111-2222-3333-4444-555555555555"


class Machine:
    def __init__(self, workspace, monkeypatch):
        self._folder = workspace.root / "bin"
        self._folder.mkdir()
        self.answer('case "$1" in --query-gpu=*) cat "$0.gpus";; *) cat "$0.apps";; esac')
        monkeypatch.setenv("PATH", str(self._folder), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def answer(self, script):
        (self._folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (self._folder / "nvidia-smi").chmod(0o755)

    def has(self, *used, apps=()):
        rows = [
            f"{number}, {UUID.format(number)}, NVIDIA H200, 143771, {megabytes}, 0, Disabled\n"
            for number, megabytes in enumerate(used)
        ]
        holders = [
            f"{UUID.format(number)}, {pid}, {megabytes}\n" for number, pid, megabytes in apps
        ]
        for suffix, lines in (("apps", holders), ("gpus", rows)):
            (self._folder / "draft").write_text("".join(lines))
            (self._folder / "draft").replace(self._folder / f"nvidia-smi.{suffix}")


@pytest.fixture
def machine(workspace, monkeypatch):
    return Machine(workspace, monkeypatch)


def devices(workspace):
    return {run["id"]: run["env"]["CUDA_VISIBLE_DEVICES"] for run in workspace.runs()}


def waiting(workspace, job):
    """Wait until the job is waiting for a GPU, and return the message that says so."""

    def message():
        (shown,) = workspace.json("status", job)
        return shown["message"] if shown["reason"] == "waiting_for_gpu" else None

    return until(message)


def test_a_partitioned_card_gives_a_slot_for_each_mig_instance(machine):
    machine.answer(f"""
        [ "$1" = -L ] || exec printf '%s\\n' \\
            '0, {UUID.format(0)}, A100, 81920, 0, [N/A], Enabled' \\
            '1, {UUID.format(1)}, A100, 81920, 0, 0, Disabled'
        echo 'GPU 0: A100 (UUID: {UUID.format(0)})'
        echo '  MIG 3g.40gb     Device  0: (UUID: MIG-aaaa-1)'
        echo '  MIG 3g.40gb     Device  1: (UUID: MIG-bbbb-2)'
        echo 'GPU 1: A100 (UUID: {UUID.format(1)})'
    """)
    assert list(gpus.find_pool(os.environ).devices.values()) == ["MIG-aaaa-1", "MIG-bbbb-2", "1"]


def test_gpu_memory_is_the_most_that_a_jobs_own_processes_held_together(workspace, machine):
    machine.has(0)
    # Both of the job's processes are listed, and so is this test's.
    machine.answer(f"""
        case "$1" in --query-gpu=*) exec cat "$0.gpus";; esac
        [ -e {workspace.evidence}/pids ] || exit 0
        for pid in $(cat {workspace.evidence}/pids) {os.getpid()}; do echo "GPU-0, $pid, 300"; done
        touch {workspace.evidence}/asked
    """)
    workspace.write("train.sh", 'sleep 100 & echo $$ $! > pids; mv pids "$EVIDENCE"; wait')
    workspace.run("--detach", "train.sh")
    until((workspace.evidence / "asked").exists)
    workspace.caliban("stop", "--yes")
    assert workspace.json("show", 1)["gpu_memory"] == 600 * 2**20


def test_two_sweeps_never_share_a_device(workspace):
    workspace.env["CUDA_VISIBLE_DEVICES"] = "2,3"
    workspace.write(
        "exclusive.py",
        """
        import os, time
        device = os.environ["CUDA_VISIBLE_DEVICES"]
        assert device in ("2", "3")
        mine = os.path.join(os.environ["EVIDENCE"], device)
        os.mkdir(mine)
        time.sleep(0.05)
        os.rmdir(mine)
        """,
    )
    words = ["run", "--parallel", "4", "--sweep", "a=1,2,3,4,5,6", "exclusive.py"]
    for shell in [workspace.start(*words) for _ in range(2)]:
        workspace.finish(shell)
    assert workspace.states() == ["SUCCEEDED"] * 12


def test_fractions_share_a_device_and_a_whole_one_waits(workspace, machine):
    machine.has(0, 0)
    workspace.hold("--gpus", "0.5", "--parallel", "auto", "--sweep", "a=1,2,3,4", running=4)
    assert sorted(devices(workspace).values()) == ["0", "0", "1", "1"]
    workspace.hold(running=0)
    assert waiting(workspace, 5) == "Waiting for a GPU."
    for job, device in devices(workspace).items():
        if device == "1":
            workspace.release(job)
    assert until(lambda: devices(workspace).get(5)) == "1"


@pytest.mark.full
def test_a_larger_share_ends_a_lack_of_gpu_memory_as_advised(workspace, machine):
    machine.has(0)
    # A lock stands for the device's memory, which holds one of these jobs and not two.
    allocate = """
import fcntl, os
memory = open(os.environ["EVIDENCE"] + "/gpu" + os.environ["CUDA_VISIBLE_DEVICES"], "w")
try:
    fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
open("result", "w").write("done")
"""
    workspace.write("job.py", allocate + JOB)
    workspace.hold("--gpus=0.5")
    (failed,) = workspace.run("--gpus=0.5", "job.py", code=1)
    assert "a larger share of the GPU" in failed["message"]
    workspace.caliban("resubmit", "--yes", "--detach", "--gpus=1", failed["id"])
    waiting(workspace, 3)
    workspace.release()
    workspace.call("wait", 1, 3)
    for job in (1, 3):
        assert tree(workspace.json("show", job)["output_dir"]) == {"result": b"done"}


def test_a_gpu_that_another_program_uses_is_passed_over(workspace, machine):
    machine.has(40_000, 22)
    workspace.hold("--parallel", "auto", "--sweep", "a=1,2")
    assert devices(workspace) == {1: "1"}
    assert "other programs are using GPU 0" in waiting(workspace, 2)
    machine.has(30_000, 22)
    assert until(lambda: devices(workspace).get(2)) == "0"


def test_our_own_jobs_memory_does_not_make_a_shared_gpu_busy(workspace, machine):
    machine.has(0)
    workspace.hold("--gpus", "0.25")
    machine.has(60_000, apps=[(0, workspace.pid(1), 60_000)])
    workspace.hold("--gpus", "0.25")
    machine.has(120_000, apps=[(0, workspace.pid(1), 60_000), (0, os.getpid(), 60_000)])
    workspace.hold("--gpus", "0.25", running=0)
    assert "other programs" in waiting(workspace, 3)
    workspace.hold("--gpus", "0.25", "--gpu_busy_share", "0.9")


def test_nogpu_hides_the_gpus_and_needs_no_slot(workspace, machine):
    machine.has(143_000)
    workspace.run("--nogpu", "job.py")
    assert devices(workspace) == {1: ""}


def test_the_pool(machine):
    machine.has(0, 0, 0)

    def pool(**variables):
        return gpus.find_pool({**os.environ, **variables}).devices

    assert pool() == {"0": "0", "1": "1", "2": "2"}
    assert pool(CUDA_VISIBLE_DEVICES="GPU-2111, 0,-1,1") == {"2": "GPU-2111", "0": "0"}
    assert pool(CUDA_VISIBLE_DEVICES="") == pool(CUDA_VISIBLE_DEVICES="-1") == {}


def test_a_broken_driver_is_not_passed_over_in_silence(workspace, machine):
    machine.answer("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert "version mismatch" in workspace.call("run", "--dry_run", "job.py").stderr
    assert "version mismatch" in workspace.call("run", "--gpus", "1", "job.py", code=2).stderr


def test_small_jobs_cannot_starve_a_big_one(tmp_path):
    def sweep(*pool):
        return gpus.Slots(tmp_path / "slots", gpus.Pool({d: d for d in pool}), 0.25, {"PATH": ""})

    def claim(slots, name, count):
        (tmp_path / name).mkdir(exist_ok=True)
        if name not in running:  # A job counts as alive while its journal is locked.
            running[name] = locks.acquire(tmp_path / name / "journal")
        return slots.claim(name, tmp_path / name, count)

    running = {}
    small, big, elsewhere = sweep("0", "1"), sweep("0", "1"), sweep("2")
    assert claim(small, "first", 1) == ["0"]
    with pytest.raises(Busy):
        claim(big, "big", 2)
    with pytest.raises(Busy):
        claim(small, "second", 1)
    assert claim(elsewhere, "unrelated", 1) == ["2"]
    os.close(running.pop("first"))
    assert claim(big, "big", 2) == ["0", "1"]
    small.leave_queue()
    for lock in running.values():
        os.close(lock)
