"""Random draws, TPE and early stopping."""

import json
import statistics

import pytest

from caliban.config.documents.text import read_file
from caliban.metrics.objective import Objective
from caliban.metrics.summary import Summary
from caliban.search import tpe
from caliban.search.early_stop import RULES
from caliban.states import JobStatus
from caliban.store.metrics import Result
from caliban.sweep import serialization
from caliban.sweep.config import parse_grids
from caliban.sweep.points import Sweep
from tests.support.workspace import JOB, kill, until

BOWL = """
import sys
x = float(sys.argv[sys.argv.index("--x") + 1])
print("loss =", (x - 3) ** 2 if x < 8 else "nan")
"""
SEARCH = ("-g", "s", "--sweep", "x=uniform(0,10)", "--search", "tpe", "--minimize", "loss")


def draws(workspace, trials, *flags):
    return [job["params"] for job in workspace.plan("--trials", trials, *flags, "job.py")]


def test_more_trials_extend_the_same_draws(workspace):
    config = {"lr": {"loguniform": [1e-5, 0.1]}, "n": {"int": [1, 2]}, "o": {"choice": ["a", 7]}}
    workspace.write("sweep.json", json.dumps(config))
    flags = ("--experiment_config", "sweep.json", "--search_seed", 7)
    assert (
        draws(workspace, 5, *flags)
        == draws(workspace, 5, *flags)
        == draws(workspace, 8, *flags)[:5]
    )
    many = draws(workspace, 400, *flags)
    assert ({point["n"] for point in many}, {point["o"] for point in many}) == ({1, 2}, {"a", 7})
    assert all(1e-5 <= point["lr"] <= 0.1 for point in many)
    assert 150 < sum(point["lr"] < 1e-3 for point in many) < 250


def test_lists_multiply_each_draw_and_the_seed_is_recorded(workspace):
    flags = ("--sweep", "x=uniform(0, 1)", "--sweep", "seed=1,2")
    done = workspace.caliban("run", "--json", "--trials", 2, "--parallel", 2, *flags, "job.py")
    points = [job["params"] for job in json.loads(done.stdout)]
    assert [point["seed"] for point in points] == [1, 2, 1, 2]
    assert points[0]["x"] == points[1]["x"] != points[2]["x"]
    seed = json.loads(workspace.sql("SELECT options FROM launches")[0][0])["search_seed"]
    assert f"--search_seed {seed}" in done.stderr
    assert draws(workspace, 2, *flags, "--search_seed", seed) == points


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep x=uniform(0,1)", "--trials N"),
        ("--trials 2 --sweep x=1,2", "needs a distribution"),
        ("--trials 2 --sweep x=log_uniform(1,2) --sweep k=int(1,3)", "Did you mean loguniform?"),
        ("--trials 2 --sweep x=uniform(2,1)", "lower bound and then"),
        ("--trials 2 --sweep x=loguniform(0,1)", "above zero"),
        ("--trials 2 --sweep x=int(0,1.5)", "whole numbers"),
        ("--trials 2 --sweep x=uniform(a,inf)", "finite number"),
        ("--trials 2 --sweep x=choice()", "list of values"),
        ("--trials 2 --sweep x=uniform(0,1) --search tpe", "--minimize"),
        ("--early_stop median", "--minimize"),
        ("--trials 999999999 --sweep x=uniform(0,1)", "over the limit"),
    ],
)
def test_bad_searches_are_refused(workspace, flags, message):
    assert message in workspace.call("run", *flags.split(), "job.py", code=2).stderr


def test_a_space_survives_being_stored(workspace):
    workspace.write(
        "sweep.yaml",
        "a: {choice: [1e-3, {args: [1, b]}, null]}\nb: [[1, {k: 010}], '2']\nc: {int: [1, 9]}",
    )
    grids = parse_grids(read_file("sweep.yaml"))
    again = serialization.decode(json.loads(json.dumps(serialization.encode(grids))))
    assert list(Sweep(again, trials=9)) == list(Sweep(grids, trials=9))


def test_tpe_closes_in_and_keeps_away_from_failures():
    sweep, known = Sweep(parse_grids(None, ["x=uniform(0,10)"]), trials=1), []
    for number in range(40):
        (point,) = tpe.next_trial(sweep, Objective("loss", False), known, seed=1)
        x = point.params["x"]
        # A job that fails reports the best loss of all, which must not count.
        status, loss = (JobStatus.FAILED, -1) if x > 6 else (JobStatus.SUCCEEDED, (x - 3) ** 2)
        known.append(
            Result(
                number,
                number,
                1,
                status,
                None,
                point.params,
                {},
                [],
                {"loss": Summary("output", 1, last=loss, low=loss, high=loss).encode()},
                None,
            )
        )
    late = [job.params["x"] for job in known[20:]]
    # Draws at random would have a median distance of 2.5, and eight failures.
    assert statistics.median(abs(x - 3) for x in late) < 2.5 / 2
    assert sum(x > 6 for x in late) < 8 / 2


def test_a_search_survives_a_kill_and_goes_on_in_the_same_group(workspace):
    workspace.write("job.py", BOWL + JOB)
    flags = (*SEARCH, "--search_seed", 3, "--trials", 5, "--parallel", 2)
    (first,) = workspace.plan(*flags, "job.py", "--", "--hold")
    workspace.hold(*flags, running=2)
    kill(*workspace.supervisors())
    workspace.release()
    until(lambda: workspace.states() == ["SUCCEEDED"] * 2)
    report = workspace.call("status")
    assert ("caliban resume" in report.stderr, "choose 3 more jobs" in report.stdout) == (
        True,
        True,
    )
    assert "Best so far: job" in report.stdout
    assert "--same_code" in workspace.caliban("resume").stdout
    workspace.run(*SEARCH, "--search_seed", 3, "--trials", 2, "job.py", "--", "--hold")
    chosen = [job["params"]["x"] for job in workspace.json("status")]
    assert (len(set(chosen)), len(workspace.runs()), chosen[0]) == (7, 7, first["params"]["x"])
    assert "after how many of 7 jobs" in workspace.call("results").stdout


def test_the_winner_is_the_best_mean_and_not_a_lucky_seed(workspace):
    script = "import sys; s, x = map(float, sys.argv[2::2]); print('loss', 1 if x < 0.5 else s * 9)"
    workspace.write("job.py", script)
    flags = (
        "--sweep=x=uniform(0,1)",
        "--sweep=s=0,1",
        "--trials=5",
        "--search_seed=2",
        "--minimize=loss",
    )
    assert {point["x"] < 0.5 for point in draws(workspace, 5, *flags)} == {True, False}
    assert "loss 1 (the mean of its trial's 2)" in workspace.caliban("run", *flags, "job.py").stdout


def test_stop_ends_a_search(workspace):
    workspace.write("job.py", BOWL + JOB)
    workspace.hold(*SEARCH, "--trials", 50)
    assert "Stop 50 jobs?" in workspace.caliban("stop", input="y\n").stderr
    until(lambda: not workspace.supervisors())
    assert workspace.states() == ["STOPPED"]


def test_a_metric_that_is_never_reported_stops_the_search(workspace):
    workspace.write("job.py", "print('acc=1 f1=2')")
    stderr = workspace.caliban("run", *SEARCH, "--trials", 50, "job.py", code=1).stderr
    assert "did not report loss. They reported: acc, f1." in stderr
    assert workspace.states() == ["SUCCEEDED"] * 2


@pytest.mark.parametrize("rule", RULES)
def test_a_losing_job_is_stopped_early_and_left_alone(workspace, rule):
    script = """
        import sys, time
        level = int(sys.argv[-1])
        print(f"acc={level}\\n" * 4)
        time.sleep(600 * (level == 0))
    """
    workspace.write("job.py", script)
    jobs = workspace.run(
        "-g", "a", "--maximize=acc", "--early_stop", rule, "--sweep", "level=5,6,7,0,8", "job.py"
    )
    assert [job["reason"] for job in jobs] == [None, None, None, "early_stopped", None]
    assert (jobs[3]["status"], workspace.json("resubmit", "--dry_run", "-g", "a")) == (
        "STOPPED",
        [],
    )


@pytest.mark.parametrize("rule", RULES.values())
def test_no_job_is_judged_too_soon_or_against_too_few(rule):
    good, bad = [1] * 9, [5] * 9
    assert rule(bad, [good] * 3)
    assert not any((rule(bad[:2], [good] * 3), rule(bad, []), rule(good, [good, bad, bad])))
    assert not RULES["median"](bad, [good] * 2)


def test_what_a_loser_reports_as_it_is_stopped_cannot_stop_the_job_that_beat_it(workspace):
    script = """
        import os, pathlib, signal, sys, time
        evidence = pathlib.Path(os.environ["EVIDENCE"])
        def wait_for(name):
            while not (evidence / name).exists():
                time.sleep(0.02)
        if sys.argv[-1] == "steady":
            os.write(1, b"acc=2\\n" * 9)
            wait_for("go")
            sys.exit()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(os.write(1, b"acc=9\\n" * 6)))
        os.write(1, b"acc=1\\n" * 3)
        time.sleep(600)
    """
    workspace.write("job.py", script)
    flags = ["--maximize=acc", "--early_stop=asha", "--parallel=2", "--sweep=kind=steady,late,last"]
    workspace.caliban("run", "--detach", *flags, "job.py")
    # The last job is judged after all that the second reported has been read.
    until(lambda: workspace.stored_states()[1:] == ["STOPPED", "STOPPED"])
    workspace.release()
    workspace.caliban("wait")
    assert workspace.states() == ["SUCCEEDED", "STOPPED", "STOPPED"]


@pytest.mark.parametrize(("jobs", "kept"), [(1, 1), (2, 1), (3, 1), (5, 1), (6, 2), (10, 3)])
def test_asha_keeps_the_best_third_rounded_down(jobs, kept):
    records = [[place] * 3 for place in range(jobs)]
    stopped = [RULES["asha"](own, [r for r in records if r is not own]) for own in records]
    assert list(map(bool, stopped)) == [False] * kept + [True] * (jobs - kept)


@pytest.mark.full
def test_a_small_search_on_the_cluster(workspace, cluster):
    cluster.write_settings(workspace)
    workspace.write("job.py", BOWL.replace("x < 8", "True"))
    workspace.run(*SEARCH, "--trials", 4, "--parallel", 2, "job.py")
    losses = [job["metrics"]["loss"] for job in workspace.json("results")]
    assert (len(set(losses)), losses) == (4, sorted(losses))


def test_a_mean_that_leaves_out_early_stopped_seeds_comes_with_a_warning(workspace):
    script = """
        import sys, time
        seed = int(sys.argv[-1])
        print(f"acc={9 - seed}\\n" * 3)
        time.sleep(600 * (seed == 2))
    """
    workspace.write("job.py", script)
    workspace.run("--maximize=acc", "--early_stop=asha", "--sweep=seed=1,2", "job.py")
    warning = "they leave out jobs that were stopped early for doing worse: job 2."
    assert warning in workspace.call("results", "--mean_over=seed").stderr
    assert warning not in workspace.call("results").stderr
