"""A short round of the chaos harness, and proof that it can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
CHAOS = [sys.executable, Path(__file__).parents[1] / "scripts/chaos.py", "--seed=1"]


def test_a_short_round_finds_no_fault():
    done = subprocess.run([*CHAOS, "--kills=15"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "No faults."), done.stdout


def test_it_catches_a_planted_fault(lab):
    lies = """
        from caliban.platform.local import verdict
        judge = verdict.judge
        verdict.judge = lambda facts, *rest: judge({**facts, "returncode": 0}, *rest)
    """
    environ = lab.environ(**lab.rig("caliban", lies))
    done = subprocess.run([*CHAOS, "--kills=5"], capture_output=True, text=True, env=environ)
    assert (done.returncode, "is SUCCEEDED, but its own exit was" in done.stdout) == (
        1,
        True,
    )
