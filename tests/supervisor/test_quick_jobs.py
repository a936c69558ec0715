"""Quick jobs are claimed ahead of their turn, which must not change what runs."""

from itertools import accumulate
from unittest import mock

import pytest

from caliban.supervisor.prefetcher import ClaimPrefetcher
from tests.support.workspace import kill, until

pytestmark = pytest.mark.slow

# Jobs from the id in its first argument on are not quick.
JOB = """
    echo "$CALIBAN_JOB_ID 1" >>"$EVIDENCE/notes"
    if [ "$CALIBAN_JOB_ID" -ge "$1" ]; then exec sleep 600; fi
    echo "$CALIBAN_JOB_ID -1" >>"$EVIDENCE/notes"
"""
# However slow this machine is, the supervisor then takes the jobs for quick ones.
EAGER = """
    from caliban.supervisor.prefetcher import ClaimPrefetcher
    switched_off = os.environ["EVIDENCE"] + "/no-prefetch"
    ClaimPrefetcher.extra_claims = lambda self: 0 if os.path.exists(switched_off) else 10
"""


@pytest.fixture
def start(workspace):
    def start(slow_from):
        workspace.write("job.sh", JOB)
        flags = ["--detach", "--parallel=2", f"--sweep=n={','.join(map(str, range(60)))}"]
        workspace.caliban(
            "run", *flags, "job.sh", "--", slow_from, env=workspace.rig("supervisor", EAGER)
        )

    return start


def notes(workspace):
    path = workspace.evidence / "notes"
    lines = path.read_text().splitlines() if path.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def started(workspace):
    return sorted(job for job, change in notes(workspace) if change == 1)


def test_each_runs_once_and_never_more_than_asked_at_a_time(workspace, start):
    start(slow_from=99)
    workspace.caliban("wait")
    assert started(workspace) == list(range(1, 61))
    assert max(accumulate(change for _, change in notes(workspace))) <= 2


def test_those_that_were_not_reached_go_back_to_the_queue(workspace, start):
    start(slow_from=20)
    until(lambda: len(started(workspace)) == 21 and "SUBMITTING" in workspace.stored_states())
    (workspace.evidence / "no-prefetch").touch()
    until(
        lambda: workspace.stored_states() == ["SUCCEEDED"] * 19 + ["RUNNING"] * 2 + ["QUEUED"] * 39
    )


@pytest.mark.parametrize("is_supervised", [True, False])
def test_a_stop_reaches_those_that_were_claimed_ahead(workspace, start, is_supervised):
    start(slow_from=20)
    until(lambda: len(started(workspace)) == 21 and "SUBMITTING" in workspace.stored_states())
    if not is_supervised:
        kill(*workspace.supervisors())
    workspace.caliban("stop", "--yes")
    assert workspace.stored_states() == ["SUCCEEDED"] * 19 + ["STOPPED"] * 41
    assert started(workspace) == list(range(1, 22))


def test_only_a_run_of_quick_endings_starts_prefetching():
    with mock.patch("time.monotonic", return_value=0) as clock:
        prefetcher = ClaimPrefetcher(mock.Mock(), mock.Mock(backend=mock.Mock(pace=0)))
        prefetcher.note_ended_jobs(1)
        clock.return_value = 0.5
        prefetcher.note_ended_jobs(30)
        assert prefetcher.extra_claims() == 0
        prefetcher.note_ended_jobs(2)
        assert prefetcher.extra_claims() == 24
        clock.return_value = 5
        assert prefetcher.extra_claims() == 0
