"""Going on from results: selectors, `--like`, `--from`, `--keep_outputs`, tags and `prune`."""

import json
import os
from pathlib import Path

import pytest

from tests.support.workspace import kill, tree, until

pytestmark = pytest.mark.slow

CONFIG = "# Defaults.\nseed: 0\noptim:\n  lr: 3.0e-4  # By hand.\nmodel: {depth: 2}\n"
# It appends to its metric file, and a deeper model with a higher rate is better.
TRAIN = """
    import argparse, json, os, yaml
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume")
    parser.add_argument("--epochs", type=int, default=2)
    flags = parser.parse_args()
    config = yaml.safe_load(open("config.yaml"))
    done = json.load(open(flags.resume))["epoch"] if flags.resume else 0
    os.makedirs("out/ckpts", exist_ok=True)
    with open("out/metrics.csv", "a") as file:
        file.write("" if done else "epoch,val_acc\\n")
        for epoch in range(done + 1, flags.epochs + 1):
            acc = config["optim"]["lr"] * 100 + config["model"]["depth"] / 100
            acc += epoch / 1000 + config["seed"] / 10000
            file.write(f"{epoch},{acc:.4f}\\n")
    for name in ("last.pt", f"ckpts/epoch={epoch}-step={9 * epoch}.ckpt"):
        json.dump({"epoch": epoch, "acc": acc}, open(f"out/{name}", "w"))
"""
EVALUATE = """
    import json, sys
    assert sys.argv[1] == "--ckpt" and len(sys.argv) == 3
    print(f"test_acc={json.load(open(sys.argv[2]))['acc'] - 0.1:.4f}")
"""
# A parent that waits to be released, and a script that tells what it found in its folder.
SAVE = 'python job.py "$@"; code=$?; mkdir -p out; echo $CALIBAN_JOB_ID >> out/a.pt; exit $code'
LIST = 'echo "$@"; find . -name "*.pt" | sort; cat out/a.pt'


def outputs(workspace, job):
    return Path(workspace.json("show", job)["output_dir"])


def curve(workspace, job, name):
    return [(point["step"], point["value"]) for point in workspace.json("metrics", job)[name]]


def test_a_weeks_work(workspace):
    for name, text in {"config.yaml": CONFIG, "train.py": TRAIN, "eval.py": EVALUATE}.items():
        workspace.write(name, text)
    sweep = ["--sweep", "optim.lr=1e-4,1e-3", "--sweep", "model.depth=4,8"]
    workspace.run("-g", "tune", "--params_file", "config.yaml", *sweep, "train.py")
    edited = CONFIG.replace("3.0e-4", "0.001").replace("depth: 2", "depth: 8")
    assert (outputs(workspace, 4) / "config.yaml").read_text() == edited
    assert (workspace.project / "config.yaml").read_text() == CONFIG

    seeds = workspace.caliban("run", "--json", "--like", "tune/best:2", "--sweep=seed=range(1,6)")
    assert "tune/best:2 is jobs 4, 2: the top of tune by the last val_acc" in seeds.stderr
    assert [job["params"] for job in json.loads(seeds.stdout)] == [
        {"model.depth": depth, "optim.lr": 0.001, "seed": seed}
        for seed in range(1, 6)
        for depth in (8, 4)
    ]

    parents_files = tree(outputs(workspace, 13))
    resume = ["--resume", "out/last.pt", "--epochs", "100"]
    (long,) = workspace.run("-g", "long", "--from", "tune/best", "--", *resume)
    assert (long["parent"], long["args"], long["all_params"]["seed"]) == (13, resume, 5)
    first, *_, last = curve(workspace, "long/best", "val_acc")
    assert (first, last) == ((3, 0.1835), (100, 0.2805))
    assert tree(outputs(workspace, 13)) == parents_files
    assert "outputs of job 13" in workspace.call("show", "long/last").stdout
    assert workspace.json("diff", 13, "long/last")["setup"]["parent"] == [None, 13]

    tests = workspace.run("-g", "test", "--from", "tune/best:3", "--pick=ckpt=**/*.ckpt", "eval.py")
    assert [(job["parent"], job["params"]) for job in tests] == [(13, {}), (11, {}), (9, {})]
    assert tests[0]["args"] == ["--ckpt", "out/ckpts/epoch=2-step=18.ckpt"]
    assert list(workspace.json("metrics", "test/last")) == ["test_acc"]
    latex = workspace.call("results", "-g", "test", "--mean_over", "seed", "--format", "latex")
    assert "test\\_acc & " in latex.stdout and "$0.08240 \\pm 0.00010$ & $3$" in latex.stdout
    workspace.call("plot", "-g", "tune", "--mean_over", "seed", "--smooth", 0.9, "-o", "figure.pdf")
    assert (workspace.project / "figure.pdf").read_bytes().startswith(b"%PDF")

    workspace.call("plot", "-g", "long", "-o", "long.svg")
    figure = (workspace.project / "long.svg").read_text()
    assert "<!-- epoch -->" in figure and "faint: the job" in figure

    before = [job["metrics"] for job in workspace.json("results", "-g", "tune")]
    workspace.call("tag", "paper", "long/best")
    workspace.call("tag", "paper", 1)
    prune = ["prune", "-g", "tune", "--keep", "best:3", "--files", "*.pt"]
    refused = workspace.call(*prune, input=b"n\n", code=1)
    assert "best:3 is jobs 13, 11, 9: the top of tune by the last val_acc" in refused.stderr
    assert "Remove 10 files" in refused.stderr and (outputs(workspace, 2) / "out/last.pt").exists()
    workspace.call(*prune, "--yes")
    kept = [job for job in range(1, 15) if (outputs(workspace, job) / "out/last.pt").exists()]
    assert kept == [1, 9, 11, 13]
    assert "have been pruned (*.pt)" in workspace.call("run", "--from", 2, code=2).stderr

    # The metrics outlive their files, even when the jobs are read again with other settings.
    workspace.call("prune", "-g", "tune", "--yes")
    assert tree(outputs(workspace, 2)) == {}
    again = workspace.json("results", "-g", "tune", "--metric_pattern", "(?P<x>never)")
    assert [job["metrics"] for job in again] == before
    assert "Passing over job 1: tagged" in workspace.call("delete", "-g", "tune", "-y").stderr
    assert [job["id"] for job in workspace.json("status", "tag:paper")] == [1, 15]
    orphan = workspace.json("show", 15)
    assert (orphan["parent"], orphan["all_params"]["model.depth"]) == (None, 8)
    assert "which has been deleted" in workspace.call("resubmit", 15, "-y", code=2).stderr
    workspace.caliban("resubmit", "--keep_outputs", "--yes", "test/last")


def test_children_wait_through_kills_and_run_only_after_a_success(workspace):
    workspace.write("save.sh", SAVE)
    workspace.write("list.sh", LIST)
    parents = ["-g", "p", "--detach", "--parallel=2", "--sweep=exit=0,3", "--retries=1"]
    workspace.run(*parents, "save.sh", "--", "--hold")
    workspace.await_runs(2)
    workspace.run("-g", "c", "--detach", "--from", "p/all", "--pick", "ckpt=*.pt", "list.sh")
    workspace.run("-g", "d", "--detach", "--from", 1, "--pick", "ckpt=*.bin", "list.sh")
    waiting = workspace.json("status", "-g", "c")
    assert [(job["status"], job["reason"]) for job in waiting] == [
        ("QUEUED", "waiting_for_parent")
    ] * 2

    kill(*workspace.supervisors())
    workspace.release(1)
    until(lambda: workspace.states(1) == ["SUCCEEDED"])
    assert "has yet to copy" in workspace.call("delete", 1, "-y", code=1).stderr
    assert "needed by a job" in workspace.call("prune", 1, "-y").stderr
    workspace.caliban("resume", "--detach")
    workspace.release()
    workspace.caliban("wait", "-g", "c", "-g", "d", "-g", "p", code=1)
    first, second, unmatched = workspace.json("status", 3, 4, 5)
    assert (first["status"], first["args"]) == ("SUCCEEDED", ["--ckpt", "out/a.pt"])
    assert workspace.call("logs", 3).stdout == "--ckpt out/a.pt\n./out/a.pt\n1\n"
    assert (second["status"], second["reason"]) == ("STOPPED", "parent_failed")
    assert "job 6, did not succeed" in second["message"]
    assert (unmatched["status"], unmatched["reason"]) == ("FAILED", "could_not_start")
    assert "'*.bin' matches none of the outputs of job 1. It has: out/a.pt" in unmatched["message"]

    # A parent that has already failed is used as it is. Its retry holds the outputs of both.
    used = workspace.caliban("run", "--from", 2, "list.sh")
    assert "Job 6 is FAILED" in used.stderr and "2\n6\n" in used.stdout


def test_a_child_cannot_reach_its_parents_files_and_bad_requests_record_nothing(workspace):
    workspace.write(
        "parent.sh",
        'mkdir -p out/big; echo 1 > out/e1.pt; ln -s "$PWD/out/e1.pt" out/last.pt; '
        'touch out/big/x; ln -s "$EVIDENCE" out/away',
    )
    workspace.write("child.sh", 'echo 2 >> out/last.pt; echo "$@" "$A" "$B"; ls out')
    (workspace.evidence / "precious").touch()
    flags = ["--env=B=5", "--arg_style=env", "--sweep=A=1e-3"]
    workspace.run(*flags, "parent.sh", "--", "--n", "7", "--other", "8")
    inherit = ["--inherit", "A,n", "--files", "last.pt"]
    (child,) = workspace.run("--from", "last", *inherit, "child.sh")
    assert workspace.call("logs", 2).stdout == "--n 7 1e-3 \ne1.pt\nlast.pt\n"
    assert child["all_params"] == {"A": 0.001, "n": 7, "other": 8, "env.B": 5}
    assert (outputs(workspace, 1) / "out/e1.pt").read_text() == "1\n"
    assert (outputs(workspace, 2) / "out/e1.pt").read_text() == "1\n2\n"

    for words, message in [
        (["--from", "9"], "There is no job 9"),
        (["--like", "7-9"], "7-9 matches nothing"),
        (["--like", "tag:x"], "tag:x matches nothing"),
        (["--like", "best"], "No metrics were found"),
        (["--from", "1", "--files", "*.bin"], "matches none of the outputs of job 1"),
        (["--from", "1", "--files", "/"], "'/' is not a glob"),
        (["--from", "1", "--inherit", "othr", "child.sh"], "Did you mean other?"),
        (["--from", "1", "--in_place"], "With --in_place"),
        (["--like", "1", "--pick", "a=*"], "Use --from"),
        (["--pick", "a=*", "child.sh"], "goes with --like JOB or --from JOB"),
        (["--retry_on", "timeout", "child.sh"], "goes with --retries"),
    ]:
        assert message in workspace.call("run", *words, code=2).stderr
    assert len(workspace.states()) == 2

    fetched = workspace.json("fetch", "1-2", "got", "--files", "e*.pt")
    assert [each["files"] for each in fetched] == [["out/e1.pt"]] * 2
    assert tree(workspace.project / "got") == {
        "job-1/out/e1.pt": b"1\n",
        "job-2/out/e1.pt": b"1\n2\n",
    }
    workspace.call("prune", 1, "--yes")
    assert os.listdir(outputs(workspace, 1)) == [] and (workspace.evidence / "precious").exists()


def test_what_a_parent_supplies_is_not_taken_from_the_project(workspace):
    workspace.write("out/step-5/stale")
    workspace.write("out/tokens/live")
    workspace.write("parent.sh", "mkdir -p out/step-5; touch out/step-5/new out/tokens/cache")
    workspace.write("child.sh", "find out -type f | sort")
    workspace.run("parent.sh", "--", "--data", "out/tokens")
    paths = ["--resume", "out/step-5", "--data", "out/tokens"]
    child = workspace.caliban("run", "--from", 1, "child.sh", "--", *paths)
    assert child.stdout.startswith("out/step-5/new\nout/tokens/cache\nout/tokens/live\n")
    assert "copied as each job starts: out/tokens. " in child.stderr
    assert "step-5" not in child.stderr and "Empty for each job" not in child.stderr
    shown = workspace.call("show", 2).stdout
    assert "data out/tokens: 1 file" in shown and "data out/step-5" not in shown

    # An attempt that goes on in the child's outputs needs nothing more of the parent.
    workspace.call("prune", "--yes", 1)
    assert "have been pruned" in workspace.call("resubmit", "--yes", 2, code=2).stderr
    again = workspace.caliban("resubmit", "--yes", "--keep_outputs", 2)
    assert "out/step-5/new\nout/tokens/cache\nout/tokens/live\n" in again.stdout
    assert "stale" not in again.stdout and workspace.json("show", 3)["parent"] == 1


def test_a_child_with_a_params_file_gets_the_one_that_its_row_shows(workspace):
    workspace.write("c.json", '{"lr": 1}')
    workspace.write("show.sh", "cat c.json")
    workspace.run("--params_file=c.json", "--sweep=lr=2", "job.py")
    (child,) = workspace.run("--from=1", "--params_file=c.json", "show.sh")
    assert child["all_params"] == json.loads(workspace.call("logs", 2).stdout) == {"lr": 1}


def test_another_script_may_be_named_by_a_launchers_arguments(workspace):
    workspace.write("train.py", "open('last.pt', 'w')")
    workspace.run("--sweep=lr=1", "python", "--", "train.py", "--n", 2, "--k", 3)
    flags = ["--from=1", "--pick=ckpt=*.pt", "--inherit=all", "--sweep=noise=4", "python", "--"]
    for script in (["-m", "evaluate"], ["-u", "eval.py"]):
        (child,) = workspace.plan(*flags, *script, "--k", 5)
        assert child["args"] == [*script, *"--k 5 --n 2 --lr 1 --noise 4 --ckpt last.pt".split()]


def test_a_training_goes_on_through_time_limits_and_a_crash_is_not_retried(workspace):
    script = """
        n=$(($(cat n 2>/dev/null) + 1)); echo $n > n; echo "step=$n loss=0.$((9 - n)) {}"
        [ $n -lt 3 ] && exec sleep 100
        [ $n = 4 ]
    """
    workspace.write("train.sh", script.format("old"))
    flags = ["-g", "g", "--timeout=1s", "--retry_on=timeout,evicted"]
    timed_out = workspace.caliban("run", *flags, "--retries=1", "train.sh", code=1)
    assert "caliban resubmit --keep_outputs 2\n" in timed_out.stdout
    assert "--retry_on timeout" in timed_out.stdout
    workspace.write("train.sh", script.format("new"))
    workspace.caliban("resubmit", "--keep_outputs", "--yes", "--timeout=100s", 2, code=1)
    workspace.caliban("resubmit", "--keep_outputs", "--yes", "-g", "g")
    jobs = workspace.json("status")
    assert [job["reason"] for job in jobs] == ["timeout", "timeout", "exit_code", None]
    assert len({job["output_dir"] for job in jobs}) == 1
    assert workspace.call("logs", 4).stdout == "step=4 loss=0.5 new\n"
    assert curve(workspace, 4, "loss") == [(1, 0.8), (2, 0.7), (3, 0.6), (4, 0.5)]

    # The shared outputs last until the last attempt that uses them has gone.
    workspace.call("delete", "--yes", "1-3")
    assert tree(outputs(workspace, 4)) == {"n": b"4\n"}
    workspace.call("delete", "--yes", 4)
    assert list((workspace.home / "jobs").iterdir()) == []


def test_a_colleagues_job_is_shown_before_it_is_run_as_ones_own(workspace):
    theirs = {"LOGNAME": "colleague"}
    workspace.run("-g", "g", "--env=X=1", "--sweep=lr=0.1", "job.py", env=theirs)
    refused = workspace.call("run", "--like", 1, input=b"n\n", code=1)
    assert "From the jobs of colleague" in refused.stderr and "--env=X=1" in refused.stderr
    assert "job.py --lr 0.1" in refused.stderr
    (own,) = workspace.run("--like", 1, "--yes", env={"LOGNAME": "me"})
    assert (own["user"], own["xgroup"], own["params"]) == ("me", "g", {"lr": 0.1})
    assert len(workspace.json("status", "-g", "g", env=theirs)) == 1


@pytest.mark.parametrize("passing", [["--arg_style=env"], ["--params_file=c.json"]])
def test_skip_done_knows_values_that_are_not_arguments(workspace, passing):
    workspace.write("c.json", '{"lr": 1}')
    workspace.run("-g", "g", *passing, "--sweep=lr=1", "job.py")
    planned = workspace.plan("-g", "g", "--skip_done", *passing, "--sweep=lr=1,2", "job.py")
    assert [job["params"] for job in planned] == [{"lr": 2}]
