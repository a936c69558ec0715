"""Ranking, comparing and drawing, as a researcher would."""

import csv
import io
import re
from pathlib import Path

import pytest

from caliban import api
from tests.lab import kill, until

# Its loss falls to `lr` plus a tenth of `seed`, from 1 less than that at step 1.
TRAIN = """
    import argparse, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    flags, _ = parser.parse_known_args()
    for step, offset in enumerate([5, -flags.lr * 2, 0]):
        print(f"step={step} loss={flags.lr + flags.seed / 10 + offset}")
    print("BLEU came to", flags.lr)
    sys.exit(flags.lr == 0)
"""


@pytest.fixture
def lab(lab):
    lab.write("train.py", TRAIN)
    return lab


def ids(lab, *flags):
    return [job["id"] for job in lab.json("results", *flags)]


def test_ranking_and_filters(lab):
    ending = lab.caliban(
        "run", "--parallel=2", "--sweep", "lr=2,nan,0,1", "train.py", code=1
    ).stdout
    assert re.search(r"JOB +STATE +lr +loss\n4 ", ending)
    assert "caliban resubmit --same_code 4" in ending
    assert ids(lab) == ids(lab, "--minimize", "loss") == [4, 1, 2, 3]
    assert ids(lab, "--maximize", "loss") == ids(lab, "--best") == [1, 4, 2, 3]
    assert [job["metrics"]["loss"] for job in lab.json("results")] == [1, 2, "NaN", 0]
    assert ids(lab, "--where", "loss!=1") == [1, 3]
    assert ids(lab, "--where", "loss<=2", "--where", "status=succeeded") == [4, 1]
    assert ids(lab, "--where", "lr=nan") == [2]
    assert "Did you mean loss?" in lab.call("results", "--minimize", "los", code=2).stderr
    assert "write it like" in lab.call("results", "--where", "loss", code=2).stderr


def test_mean_over_seeds_counts_each_point_once(lab):
    lab.run(
        "-g", "a", "--parallel=2", "--sweep", "lr=0,1", "--sweep", "seed=1,3", "train.py", code=1
    )
    first, second = lab.json("results", "--mean_over", "seed")
    assert (first["params"], first["n"], first["failed"]) == ({"lr": 1}, 2, 0)
    assert first["metrics"]["loss"] == pytest.approx({"mean": 1.2, "std": 0.02**0.5})
    assert (second["n"], second["failed"], second["metrics"]) == (0, 2, {})
    assert "1.2 \u00b1 0.14" in lab.call("results", "--mean_over", "seed").stdout

    lab.write("train.py", TRAIN.replace("sys.exit(flags.lr == 0)", "pass"))
    lab.caliban("resubmit", "--yes", "-g", "a")
    assert ids(lab) == [5, 6, 2, 4]
    found = lab.json("diff", 2, 5)
    assert (found["params"], found["metrics"], found["packages"]) == (
        {"lr": [1, 0]},
        {"loss": [1.1, 0.1]},
        {},
    )
    assert "-sys.exit(flags.lr == 0)\n+pass" in lab.call("diff", 2, 5).stdout


def test_text_stays_text_in_a_spreadsheet_and_a_picture(lab):
    lab.run("--sweep", "tag==1+1,-5,$x^$", "train.py")
    rows = list(csv.DictReader(io.StringIO(lab.call("results", "--csv").stdout)))
    assert [row["tag"] for row in rows] == ["'=1+1", "-5", "$x^$"]
    assert "job 3 tag=$x^$" in lab.call("plot").stdout
    lab.call("plot", "--log", "-o", "curves.svg")
    lab.call("plot", "-o", "curves.png")
    assert "tag=$x^$" in Path("curves.svg").read_text()
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "platform", ["local", "test", pytest.param("kubernetes", marks=pytest.mark.full)]
)
def test_metrics_come_from_output_and_files_on_any_platform(lab, platform, request):
    if platform == "kubernetes":
        request.getfixturevalue("cluster").settle(lab, output_volume="outputs")
    lab.write("metrics.csv", "frozen\n1\n")
    lab.commit()
    writes = """import os; os.mkdir("logs"); open("logs/metrics.jsonl", "w").write('{"acc": 2}')"""
    lab.write("train.py", f"\n    {writes}{TRAIN}")
    lab.run("--platform", platform, "--sweep", "lr=2,1", "train.py")
    assert ids(lab, "--minimize", "loss") == [2, 1]
    points = [{"step": step, "value": value} for step, value in enumerate([6, -1, 1])]
    assert lab.json("metrics", 2) == {"loss": points, "acc": [{"step": 0, "value": 2}]}
    assert lab.json("metrics", 2, "--sources")["acc"][0]["source"] == "logs/metrics.jsonl"
    again = lab.json("metrics", 2, "--metric_pattern", r"BLEU came to (?P<bleu>\S+)")
    assert (again["bleu"], again["loss"]) == ([{"step": 0, "value": 1}], points)
    lab.call("delete", "--yes", 1, 2)
    assert lab.sql("SELECT count(*) FROM metric_chunks") == [(0,)]


def test_each_point_is_stored_once_while_readers_race_and_are_killed(lab):
    lab.write(
        "job.py",
        "for n in range(300_000): print(f'step={n} loss={n}')\n" + Path("job.py").read_text(),
    )
    lab.hold()
    dies = """
        from caliban.store import metrics
        save, saves = metrics.save, []
        def save_and_die(*arguments):
            saves.append(save(*arguments))
            len(saves) < 2 or os.kill(os.getpid(), 9)
        metrics.save = save_and_die
    """
    lab.caliban("results", env=lab.rig("results", dies), code=-9)
    for reader in [lab.start("results") for _ in range(3)]:
        lab.finish(reader)
    assert [point["value"] for point in lab.json("metrics", 1)["loss"]] == list(range(300_000))


def test_a_flood_of_output_holds_up_neither_status_nor_the_queue(lab):
    lab.write("job.py", "import sys\nprint('loss=1')\nwhile sys.argv[-1] == '0': print('loss=1')")
    lab.caliban(
        "run",
        "--detach",
        "--minimize=loss",
        "--early_stop=asha",
        "--parallel=2",
        "--sweep=n=0,1,2,3",
        "job.py",
    )
    until(lambda: lab.states() == ["RUNNING", *["SUCCEEDED"] * 3])
    assert "Best so far" in lab.call("status").stdout
    kill(*lab.processes())


def test_the_notebook_in_the_docs_runs(lab):
    text = (Path(__file__).parents[1] / "docs/python.md").read_text()
    lab.write("train.py", "import sys; print('val_acc =', sys.argv[sys.argv.index('--lr') + 1])")
    names = {}
    exec(re.search(r"```python\n(from caliban import api.*?)```", text, re.DOTALL)[1], names)
    assert list(names["results"]["val_acc"]) == [0.1, 0.1, 0.01, 0.01]
    assert list(names["curves"].columns) == ["id", "metric", "step", "value"]
    with pytest.raises(api.UsageError, match="no flag --bogus"):
        api.run("train.py", bogus=1)


def test_waiting_from_python_can_time_out_and_stop(lab, monkeypatch):
    monkeypatch.setenv("EVIDENCE", str(lab.evidence))
    group = api.run("job.py", args=["--hold"], env={"A": "b"}, nogpu=True)
    with pytest.raises(TimeoutError):
        group.wait(timeout=0)
    group.stop()
    assert (group.wait(), lab.states()) == (False, ["STOPPED"])


@pytest.mark.parametrize("ignored", ["", "metrics.jsonl"])
def test_points_from_a_run_by_hand_are_no_jobs(lab, ignored):
    by_hand = lab.write("metrics.jsonl", '{"acc": 9}\n')
    lab.write(".gitignore", ignored)
    lab.write("save_tfevents.py", """open("metrics.jsonl", "a").write('{"acc": 1}\\n')""")
    lab.write("train.py", "import save_tfevents")
    assert "Empty for each job: metrics.jsonl." in lab.caliban("run", "train.py").stderr
    assert lab.json("metrics", 1) == {"acc": [{"step": 0, "value": 1}]}
    assert by_hand.read_text() == '{"acc": 9}\n'


def test_a_ranking_warns_of_divergence_hidden_successes_and_mixed_code(lab):
    lab.run("-g", "g", "--parallel=2", "--sweep=lr=1,2,nan", "train.py")
    lab.write("notes.md", "Not code.")
    lab.run("-g", "g", "--sweep=lr=3", "train.py")
    lab.caliban("resubmit", "-y", "--same_code", 4)
    assert lab.call("results").stderr == "Ended with a loss that is not finite: job 3.\n"
    lab.write("train.py", "print('loss=9')")
    assert "The group has 3 other jobs." in lab.caliban("resubmit", "-y", 1).stdout
    assert lab.call("results", "--json").stderr.splitlines()[1:] == [
        "Succeeded, but left out for a later attempt: job 1.",
        "These jobs ran 2 versions of the code. See: caliban diff 5 6",
    ]


def test_a_ranking_warns_of_draws_that_a_repeat_hides(lab):
    run = lab.caliban("run", "--sweep=lr=choice(1)", "--trials=3", "train.py")
    warning = "Succeeded, but left out for a later attempt: jobs 1, 2."
    assert warning in run.stderr
    assert warning in lab.call("results").stderr


def test_names_match_in_any_case_and_csv_tells_arguments_apart(lab):
    lab.write("train.py", "import sys; print('Val Loss:', sys.argv[1])")
    for value in (1, 2):
        lab.run("-g", "g", "--maximize=val_loss", "train.py", "--", value)
    assert ids(lab) == [2, 1]
    assert ids(lab, "--minimize=VAL_LOSS", "--where=val_loss<5") == [1, 2]
    assert lab.call("results", "--csv", "-m", "val_loss").stdout.splitlines() == [
        "id,status,ARGS,Val_Loss",
        "2,SUCCEEDED,2,2.0",
        "1,SUCCEEDED,1,1.0",
    ]
    assert "Val_Loss" in lab.call("plot", "-m", "val_loss").stdout
