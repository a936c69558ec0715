"""A large sweep in a new group is recorded whole or not at all, while other commands can write."""

from datetime import timedelta

import pytest

from caliban.launch import start
from caliban.store import drafts
from caliban.store.specs import SpecWriter

SWEEP = ["--detach", "-g", "large", "--sweep", "n=range(7)", "--tag", "big", "job.py"]


@pytest.fixture
def while_drafting(workspace, either_database, monkeypatch):
    """Call an action once, between two transactions of the draft."""
    monkeypatch.setattr(start, "_LARGE_SWEEP", 5)
    monkeypatch.setattr(drafts, "_BATCH_SIZE", 2)
    actions = []
    encode = SpecWriter.encode

    def act_and_encode(self, job):
        if job.point.params == {"n": 4} and actions:
            actions.pop()()
        return encode(self, job)

    monkeypatch.setattr(SpecWriter, "encode", act_and_encode)
    return actions.append


def groups(workspace):
    return sorted(name for (name,) in workspace.sql("SELECT name FROM experiment_groups"))


def test_another_sweep_runs_to_its_end_meanwhile_and_sees_no_draft(workspace, while_drafting):
    reports = []

    def run_another():
        workspace.run("-g", "small", "job.py")
        reports.append(workspace.caliban("status", "--all_users").stdout)

    while_drafting(run_another)
    workspace.call("run", *SWEEP)
    (report,) = reports
    assert [line.split()[0] for line in report.split("\n\n")[0].splitlines()] == ["GROUP", "small"]
    jobs = workspace.json("status", "-g", "large")
    assert [(job["params"], job["tags"]) for job in jobs] == [({"n": n}, ["big"]) for n in range(7)]
    assert groups(workspace) == ["large", "small"]

    workspace.call("run", *SWEEP)  # The group exists now, so this takes the ordinary way.
    experiments = [job["experiment_id"] for job in workspace.json("status", "-g", "large")]
    assert experiments[:7] == experiments[7:]


def test_the_jobs_join_a_group_of_that_name_that_was_made_meanwhile(workspace, while_drafting):
    while_drafting(lambda: workspace.run("-g", "large", "job.py"))
    workspace.call("run", *SWEEP)
    assert len(workspace.json("status", "-g", "large")) == 8
    assert groups(workspace) == ["large"]
    assert workspace.sql("SELECT count(*) FROM experiments") == [(8,)]


def test_an_interrupt_leaves_nothing(workspace, while_drafting):
    def interrupt():
        raise KeyboardInterrupt

    while_drafting(interrupt)
    workspace.call("run", *SWEEP, code=130)
    assert groups(workspace) == []
    assert workspace.sql("SELECT count(*) FROM job_specs") == [(0,)]


def test_gc_removes_the_draft_of_a_killed_command_once_it_is_old(workspace, monkeypatch):
    die_before_publishing = """
        from caliban.launch import start
        start._LARGE_SWEEP = 5
        start.drafts.publish = lambda *_: os.kill(os.getpid(), 9)
    """
    workspace.caliban("run", *SWEEP, env=workspace.rig("job.py", die_before_publishing), code=-9)
    assert workspace.call("status", "--all_users").stdout.startswith("No jobs yet.")
    workspace.call("gc")
    assert len(groups(workspace)) == 1  # For all that `gc` knows, it is still being written.
    monkeypatch.setattr(drafts, "_ABANDONED_AFTER", timedelta(0))
    workspace.call("gc")
    assert groups(workspace) == []
    assert workspace.sql("SELECT count(*) FROM job_specs") == [(0,)]
