"""Which value of a curve counts, which jobs are one setting, and when no winner is named."""

import csv
import io
import json
from pathlib import Path

import pytest

from caliban import api
from tests.dashboard.support import report_contents

pytestmark = pytest.mark.slow

# It prints the file that --n names.
REPLAY = 'while [ "$1" != --n ]; do shift; done; cat "$2.txt"'


@pytest.fixture
def replay(workspace):
    """Runs a job for each output, in the group g. Returns what `run` printed."""

    def replay(*outputs, flags=(), args=()):
        workspace.write("replay.sh", REPLAY)
        for number, output in enumerate(outputs, start=1):
            workspace.write(f"{number}.txt", output + "\n")
        sweep = "--sweep=n=" + ",".join(str(number + 1) for number in range(len(outputs)))
        return workspace.caliban("run", "-g", "g", sweep, *flags, "replay.sh", "--", *args)

    return replay


def epochs(**curves):
    rows = enumerate(zip(*curves.values(), strict=True), start=1)
    return "\n".join(
        f"epoch={epoch} " + " ".join(f"{n}={v}" for n, v in zip(curves, values, strict=True))
        for epoch, values in rows
    )


def ranked(workspace, *flags):
    return [(job["id"], job["metrics"]) for job in workspace.json("results", *flags)]


def ids(workspace, *flags):
    return [job["id"] for job in workspace.json("results", *flags)]


def test_at_best_last_and_best_each_pick_their_own_value(workspace, replay):
    replay(
        epochs(val_acc=[0.9, 0.5, 0.4], test_acc=[0.6, 0.99, 0.3]),
        epochs(val_acc=[0.1, 0.2, 0.8], test_acc=[0.1, 0.2, 0.7]),
    )
    assert ids(workspace) == [2, 1]
    assert ranked(workspace, "--at_best", "val_acc") == [
        (1, {"val_acc": 0.9, "test_acc": 0.6}),
        (2, {"val_acc": 0.8, "test_acc": 0.7}),
    ]
    assert ids(workspace, "--at_best=val_acc", "--maximize=test_acc") == [2, 1]
    assert ids(workspace, "--at_best=val_acc", "--where=test_acc>0.65") == [2]
    assert ranked(workspace, "--last=2")[1] == (1, {"val_acc": 0.45, "test_acc": 0.645})
    assert ranked(workspace, "--last=9")[0][1]["val_acc"] == pytest.approx(0.6)
    assert (
        "the mean of the last 2 values of val_acc" in workspace.call("results", "--last=2").stdout
    )

    assert ranked(workspace, "--best")[0] == (1, {"val_acc": 0.9, "test_acc": 0.99})
    assert "no checkpoint had. --at_best val_acc" in workspace.call("results", "--best").stderr
    assert workspace.call("results", "--best", 2).stderr == ""
    assert "disagree" in workspace.call("results", "--best", "--last=2", code=2).stderr
    assert api.Group("g").results(at_best="val_acc")["test_acc"].to_dict() == {1: 0.6, 2: 0.7}


def test_at_best_matches_epochs_to_steps_and_never_looks_ahead(workspace, replay):
    lines = []
    for epoch, score in enumerate([0.5, 0.9, 0.7], start=1):
        lines += [f"epoch={epoch} step={epoch * 100 + n} loss={epoch}.{n}" for n in (1, 2)]
        lines.append(f"epoch={epoch} val_acc={score} val_foo={score}")
    replay("\n".join([*lines, "test_acc=0.65"]))
    assert ranked(workspace, "--at_best=val_acc") == [
        (1, {"loss": 2.2, "val_acc": 0.9, "val_foo": 0.9})
    ]
    error = workspace.call("results", "--at_best=val_foo", code=2).stderr
    assert "Add --minimize or --maximize val_foo" in error
    assert ranked(workspace, "--at_best=val_foo", "--minimize=val_foo")[0][1]["loss"] == 1.2


def test_a_saved_ranking_is_followed_everywhere_until_it_is_replaced(workspace, replay):
    replay(epochs(g_loss=[1, 9], d_loss=[2, 1]), epochs(g_loss=[5, 4], d_loss=[1, 2]))
    assert "Best so far" not in workspace.call("status").stdout
    workspace.call("results", "--save", "--maximize=misspelt", code=2)
    assert "No winner" in workspace.call("results").stdout

    workspace.call("results", "--save", "--minimize=g_loss", "--last=2")
    assert ranked(workspace)[0] == (2, {"g_loss": 4.5, "d_loss": 1.5})
    assert "Best so far: job 2, g_loss 4.5" in workspace.call("status").stdout
    assert "--same_code 2" in workspace.caliban("wait", "-g", "g").stdout
    assert list(api.Group("g").results().index) == [2, 1]
    assert "job 2 " in workspace.call("plot", "--max_jobs=1").stdout
    assert ids(workspace, "--at_best=g_loss") == [1, 2]
    assert "This follows the saved ranking." in workspace.call("results").stdout
    workspace.call("dashboard", "--export=report.html")
    assert "By the mean of the last 2 values of g_loss" in report_contents("report.html")

    workspace.call("results", "--save")
    assert "No winner" in workspace.call("results").stdout
    workspace.call("results", "--save", "--minimize=g_loss")
    workspace.call("delete", "--yes", "-g", "g")
    assert workspace.sql("SELECT count(*) FROM experiment_groups") == [(0,)]


def test_a_saved_mean_keeps_a_lucky_seed_from_winning(workspace):
    workspace.write("train.sh", 'echo "val_acc=$(cut -d" " -f$(($2 * 2 + $4 + 1)) scores)"')
    workspace.write("scores", "0.1 0.9 0.6 0.7")
    workspace.run("-g", "g", "--sweep=lr=0,1", "--sweep=seed=0,1", "train.sh")
    assert workspace.json("results")[0]["params"] == {"lr": 0, "seed": 1}
    workspace.call("results", "--mean_over=seed", "--save")
    assert [row["params"] for row in workspace.json("results")] == [{"lr": 1}, {"lr": 0}]
    assert "jobs 2, 4, val_acc 0.65 (the mean over seed), lr=1" in workspace.call("status").stdout
    assert ids(workspace, "--mean_over=none") == ids(workspace, 1, 2, 3, 4) == [3, 4, 2, 1]


def test_one_setting_is_one_row_however_it_was_given(workspace):
    workspace.write("train.sh", "echo val_acc=0.$CALIBAN_JOB_ID")
    workspace.run("-g", "g", "--sweep=lr=0.01,0.1", "train.sh")
    workspace.run("-g", "g", "--sweep=seed=3,4", "train.sh", "--", "--lr", "1e-2")
    rows = workspace.json("results", "--mean_over=seed")
    assert [(row["all_params"], row["n"]) for row in rows] == [({"lr": 0.01}, 3), ({"lr": 0.1}, 1)]
    assert ids(workspace, "--where=lr=0.01") == [4, 3, 1]
    job = workspace.json("show", 3)
    assert (job["params"], job["all_params"]) == ({"seed": 3}, {"seed": 3, "lr": 0.01})
    assert workspace.json("diff", 1, 3)["params"] == {"seed": [None, 3]}
    assert "ARGS" not in workspace.call("results").stdout
    assert list(api.Group("g").results()["lr"]) == [0.01, 0.01, 0.1, 0.01]

    workspace.write("other.sh", "echo val_acc=0.05")
    workspace.run("-g", "g", "--sweep=seed=3", "other.sh", "--", "--lr", "1e-2")
    assert [row["n"] for row in workspace.json("results", "--mean_over=seed")] == [3, 1, 1]


def test_a_seed_that_ran_twice_is_averaged_once(workspace):
    workspace.write("train.sh", "echo val_acc=0.1")
    workspace.run("-g", "g", "--sweep=seed=1,2", "train.sh")
    workspace.write("train.sh", "echo val_acc=0.$2")
    workspace.run("-g", "g", "--sweep=seed=1,2,3", "train.sh")
    done = workspace.call("results", "--json", "--mean_over=seed")
    (row,) = json.loads(done.stdout)
    assert (row["n"], row["metrics"]["val_acc"]["mean"]) == (3, pytest.approx(0.2))
    assert done.stderr.endswith("only the newest job is averaged. Left out: jobs 1, 2.\n")


def test_other_variables_make_another_experiment(workspace):
    workspace.write("train.sh", "echo val_acc=0.$LR")
    jobs = [
        workspace.run("-g", "g", "--skip_done", f"--env=LR={value}", "train.sh")
        for value in (1, 2, 1)
    ]
    assert [len(launched) for launched in jobs] == [1, 1, 0]
    assert jobs[0][0]["experiment_id"] != jobs[1][0]["experiment_id"]
    assert ids(workspace) == [2, 1]
    assert ids(workspace, "--where=env.LR=1") == [1]
    workspace.sql("UPDATE jobs SET experiment_id = 1")  # As release 1.0 would have stored them.
    assert ids(workspace) == [2, 1]


def test_each_repeated_group_counts(workspace):
    workspace.hold("-g", "a")
    workspace.hold("-g", "b")
    workspace.hold("-g", "c")
    assert ids(workspace, "-g", "a", "-g", "b") == [1, 2]
    workspace.caliban("stop", "--yes", "-g", "a", "-g", "b")
    assert workspace.states() == ["STOPPED", "STOPPED", "RUNNING"]
    assert "no group 'd'" in workspace.call("stop", "-y", "-g", "d", "-g", "c", code=2).stderr


def test_a_parameter_and_a_metric_of_one_name_get_two_columns(workspace, replay):
    replay(epochs(loss=[3, 2], n=[7, 8]), flags=["--metric_pattern", r" n=(?P<n>\d)"])
    replay(epochs(loss=[3, 1], n=[7, 9]), args=["--loss", "mse"])
    rows = list(csv.DictReader(io.StringIO(workspace.call("results", "--csv").stdout)))
    assert (rows[0]["param.loss"], rows[0]["loss"]) == ("mse", "1.0")
    assert (rows[1]["n"], rows[1]["metric.n"]) == ("1", "8.0")
    assert ids(workspace, "--where=loss>1") == ids(workspace, "--where=metric.n=8") == [1]
    assert ids(workspace, "--where=param.loss=mse") == [2]


def test_a_ranking_warns_of_uneven_steps_ties_and_missing_scores(workspace, replay):
    ending = replay(
        epochs(val_acc=[0.5, 0.9]), epochs(val_acc=[0.1] * 9 + [0.9]), epochs(loss=[2, 1])
    )
    warnings = [
        "Succeeded with no val_acc, and so not ranked: job 3.",
        "These jobs got to very different points: job 1 at epoch 2, and job 2 at epoch 10.",
        "First place is a tie between jobs 1, 2.",
    ]
    assert ending.stderr.splitlines()[-3:] == warnings
    assert workspace.call("results").stderr.splitlines() == warnings
    with pytest.warns(UserWarning) as caught:
        api.Group("g").results()
    assert [str(warning.message) for warning in caught] == warnings


def test_a_default_ranking_says_when_another_score_has_another_winner(workspace, replay):
    replay(
        "val_acc=0.93 val_f1=0.02 val_recall=0.9 train_f1=0.1",
        "val_acc=0.92 val_f1=0.06 val_recall=0.1 train_f1=0.1",
        "val_acc=0.91 val_f1=0.01 val_recall=1.0 train_f1=0.9",
    )
    assert workspace.call("results").stderr == (
        "Caliban chose val_acc to rank by. By val_f1, job 2 would come first: --maximize val_f1\n"
    )
    assert workspace.call("results", "--maximize=val_acc").stderr == ""
    assert workspace.call("results", 1, 3).stderr == ""


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        ("val_loss=0.5 dice=0.7", "val_loss=0.6 dice=0.8", "--maximize dice"),
        ("test_acc=0.7 test_loss=0.5", "test_acc=0.6 test_loss=0.4", "--minimize test_loss"),
    ],
)
def test_so_does_it_when_a_loss_and_a_score_disagree(replay, first, second, advice):
    assert replay(first, second).stderr.endswith(f"job 2 would come first: {advice}\n")


def test_ignored_metrics_and_metric_files_are_remembered_until_they_are_forgotten(workspace):
    workspace.write("train.sh", "echo val_acc=0.5 loss=2; printf 'step,bleu\\n1,30\\n' >odd.csv")
    workspace.run("--ignore_metric=val*", "train.sh")
    assert ranked(workspace) == [(1, {"loss": 2})]
    workspace.call("results", "--metric_file=o*.csv")
    assert ranked(workspace) == [(1, {"loss": 2, "bleu": 30})]
    workspace.call("results", "--ignore_metric=", "--metric_file=")
    assert ranked(workspace) == [(1, {"loss": 2, "val_acc": 0.5})]


@pytest.mark.parametrize("flags", [[], ["--log"]])
def test_a_loss_that_explodes_can_be_drawn(workspace, replay, flags):
    replay(epochs(loss=[1, 1e150, 1.7e308, -1.7e308, "inf"]))
    assert "loss (" in workspace.call("plot", *flags).stdout
    workspace.call("plot", *flags, "-o", "curves.png")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


def test_with_one_metric_of_unknown_direction_only_the_direction_is_asked_for(replay):
    assert (
        "No winner: it is not clear whether a lower or a higher energy is better. Give "
        "--minimize energy or --maximize energy."
    ) in replay(
        "step=1 energy=1.5\nstep=2 energy=1.4", "step=1 energy=2.5\nstep=2 energy=2.4"
    ).stdout
