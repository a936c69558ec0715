"""Short rounds of the chaos harness, and proof that it can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from chaos_harness.checker import Checker

full = pytest.mark.full
CHAOS = [sys.executable, Path(__file__).parents[2] / "scripts/chaos.py", "--seed=1"]


@full
@pytest.mark.parametrize(
    "flags", ["--kills=20 --small_disk", "--kills=10 --postgres --store", "--kills=15 --where=ssh"]
)
def test_a_short_round_finds_no_fault(flags):
    result = subprocess.run([*CHAOS, *flags.split()], capture_output=True, text=True)
    assert result.stdout.endswith("No faults.\n"), result.stdout + result.stderr
    assert result.returncode == 0


@full
def test_it_catches_a_planted_fault(workspace):
    report_every_exit_as_success = """
        from caliban.runtime import outcome
        honest = outcome.from_journal
        outcome.from_journal = lambda record, job: honest(record._replace(returncode=0), job)
    """
    environ = workspace.environ(**workspace.rig("caliban", report_every_exit_as_success))
    result = subprocess.run([*CHAOS, "--kills=0"], capture_output=True, text=True, env=environ)
    shutil.rmtree(result.stdout.partition("The evidence is in ")[2].removesuffix(".\n"))
    assert "job 2 is SUCCEEDED (None), and wrote ['started', '3']" in result.stdout
    assert result.returncode == 1


@full
def test_it_catches_a_wrong_number_and_a_wrong_winner(workspace):
    read_scores_backwards = """
        from caliban.metrics import summary
        honest = summary.Summary.encode
        summary.Summary.encode = lambda self: honest(self._replace(last=-self.last))
    """
    environ = workspace.environ(**workspace.rig("", read_scores_backwards))
    result = subprocess.run([*CHAOS, "--kills=0"], capture_output=True, text=True, env=environ)
    shutil.rmtree(result.stdout.partition("The evidence is in ")[2].removesuffix(".\n"))
    assert "job 1 printed the score 7919, and has {'score': -7919.0}" in result.stdout
    assert "the winner of sweep-0 is job 3, and job 1 was named" in result.stdout


def job(status, reason=None, number=1):
    result = {"status": status, "reason": reason, "message": None, "exit_code": 3}
    return {"id": number, "xgroup": "g", "attempt": 1, "retry_of": None, "started": None, **result}


@pytest.mark.parametrize(
    ("log_lines", "earlier", "final", "fault"),
    [
        ("1 0 started", [], [], "ran unrecorded"),
        ("1 0 started,1 0 started,1 0 0", [], [job("SUCCEEDED")], "ran 2 times"),
        ("1 0 started,1 9e99 0", [], [job("SUCCEEDED")], "ran on after"),
        ("1 0 started,1 0 0", [job("SUCCEEDED")], [], "has gone"),
        ("1 0 started,1 0 0", [job("SUCCEEDED")], [job("LOST")], "was SUCCEEDED, then LOST"),
        ("1 0 started,1 0 0", [], [job("FAILED", "exit_code")], "is FAILED"),
        ("1 0 started", [], [job("FAILED", "signal")], "is FAILED"),
        ("1 0 started", [], [job("STOPPED")], "is STOPPED"),
        ("1 0 started,1 0 no-inputs,1 0 0", [], [job("SUCCEEDED")], "without the outputs"),
        ("1 0 started", [], [job("RUNNING")], "is RUNNING"),
        ("", [], [job("LOST")], "more jobs are LOST"),
        ("1 0 0,2 0 0", [], [job("SUCCEEDED"), job("SUCCEEDED", number=2)], "has 2 of its 1 jobs"),
    ],
)
def test_the_checker_names_each_kind_of_fault(tmp_path, log_lines, earlier, final, fault):
    job_log = tmp_path / "jobs.log"
    job_log.write_text(log_lines.replace(",", "\n"))
    checker = Checker()
    checker.sweep_sizes["g"] = 1
    checker.record_status(earlier)
    assert fault in next(checker.faults(job_log, final))


def test_the_checker_notices_what_was_promised_and_not_result(tmp_path):
    job_log = tmp_path / "jobs.log"
    job_log.touch()
    checker = Checker()
    checker.sweep_sizes |= {"g": 1, "empty": 4}
    checker.announced_groups.add("empty")
    checker.record_stop([job("RUNNING")])
    checker.outage_spans.append((0, 1))
    unstarted = job("FAILED", "could_not_start") | {"started": "2026-01-01T00:00:00+00:00"}
    assert list(checker.faults(job_log, [unstarted])) == [
        "stop returned while job 1 was RUNNING",
        "job 1 is FAILED (None), and wrote []",
        "empty has 0 of its 4 jobs",
        "job 1 failed, and was never retried",
    ]
