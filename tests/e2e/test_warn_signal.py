"""`--warn_signal` on this machine. The clusters' own test files try it there."""

import pytest

from tests.support import testbed

SAVES_WHEN_WARNED = """
    import signal, sys, time
    def save(*_):
        print("saved")
        sys.exit(0)
    signal.signal(signal.SIGUSR1, save)
    print("started")
    time.sleep(600)
"""


@pytest.mark.parametrize("runtime", ["host", pytest.param("docker", marks=pytest.mark.full)])
def test_a_script_that_saves_and_exits_when_warned_has_timed_out(workspace, runtime):
    workspace.write("job.py", SAVES_WHEN_WARNED)
    flags = ["--timeout", "1h", "--warn_signal", "usr1@3598s"]
    if runtime == "docker":
        flags = ["--timeout", "1h", "--warn_signal", "USR1@3592s", "--runtime", "docker"]
        flags += ["--base_image", testbed.need("TESTBED_BASE_IMAGE")]
    (job,) = workspace.run(*flags, "job.py", code=1)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "timeout", 0)
    assert workspace.call("logs", 1).stdout == "started\nsaved\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--warn_signal USR1@90s", "counts back from --timeout"),
        ("--warn_signal KILL@90s --timeout 1h", "expected SIGNAL@TIME"),
        ("--warn_signal USR1@2h --timeout 1h", "before the script starts"),
        ("--warn_signal USR1@1m --timeout 1h --distributed torch --procs_per_worker 2", "torchrun"),
    ],
)
def test_a_warning_that_could_not_arrive_is_refused(workspace, flags, message):
    assert message in workspace.call("run", "--dry_run", *flags.split(), "job.py", code=2).stderr
