"""The first process of a distributed job."""

import subprocess
import sys
from pathlib import Path

import pytest

from caliban.runtime import replica_runner
from caliban.runtime.replica_runner import Plan, ReplicaPlan

FULL_DISK = Path("/dev/full")


@pytest.mark.skipif(not FULL_DISK.exists(), reason="needs /dev/full")
@pytest.mark.parametrize("exit_code", [0, 3])
def test_a_full_disk_does_not_change_the_exit_code(tmp_path, exit_code):
    (tmp_path / "report.new").symlink_to(FULL_DISK)
    plan = Plan(
        replicas=[ReplicaPlan("worker-0", log=str(FULL_DISK), env={}, prefix=[])],
        report=str(tmp_path / "report"),
        required_successes=1,
        restart_policy="OnFailure",
        max_restarts=1,
        grace=1,
    )
    command = [sys.executable, replica_runner.__file__, plan.encode(), "sh", "-c"]

    result = subprocess.run([*command, f"exit {exit_code}"], capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (exit_code, "")
