"""Choosing jobs by labels and cost, and tables, figures and notebooks that show them."""

import csv
import io
import math

import pytest

from caliban import api
from caliban.results import typesetting
from caliban.results.means import Spread
from caliban.results.sheet import SheetColumn

pytestmark = pytest.mark.slow

TRAIN = """
    import sys, time
    width, seed = int(sys.argv[4]), int(sys.argv[2])
    held = b"x" * (width * 2**20)
    while time.process_time() < 0.1:
        pass
    for epoch in (1, 2):
        accuracy = width / 100 + seed / 100 + epoch / 10
        print(f"epoch={epoch} step={10 * epoch} val_acc={accuracy:.2f}")
    sys.exit(width == 0)
"""


@pytest.fixture
def workspace(workspace):
    workspace.write("train.py", TRAIN)
    sweep = ["--sweep=seed=1,3", "--sweep=width=60,30,0", "--parallel=2"]
    workspace.run("-g", "a/b", *sweep, "--tag=first", "--note=<b>Hm</b>", "train.py", code=1)
    return workspace


def test_selectors_conditions_and_columns(workspace):
    def chosen(*words):
        return [job["id"] for job in workspace.json("status", *words)]

    assert (chosen("best:3"), chosen("a/b/last"), chosen("5-99", 1)) == ([1, 2, 4], [6], [1, 5, 6])
    assert chosen("best", "--where", "seed=1") == [1]
    workspace.call("results", "--mean_over", "seed", "--save")
    assert chosen("best") == [1, 2]
    assert "Name one by its id" in workspace.call("show", "best", code=2).stderr
    workspace.call("tag", "--remove", "first", "-g", "a/b", "--where", "width<60")
    assert (chosen("tag:first"), chosen("--where", "tag!=first")) == ([1, 2], [3, 4, 5, 6])
    assert chosen("--where", "reason=exit_code", "--where", "platform=local") == [5, 6]
    assert chosen("--where", "peak_memory>55M", "--where", "duration<1h") == [1, 2]
    assert "Did you mean timeout?" in workspace.call("stop", "--where=reason=timout", code=2).stderr
    assert "name comes first" in workspace.call("tag", "17", "last", code=2).stderr
    # A condition narrows a group. It does not name its jobs, so successes are not run again.
    assert len(workspace.json("resubmit", "--dry_run", "-g", "a/b", "--where", "seed=1")) == 1

    job = workspace.json("show", 1)
    assert 60 * 2**20 < job["peak_memory"] < 100 * 2**20 and job["gpu_memory"] is None
    assert 0.1 <= job["cpu_time"] <= job["duration"]
    assert (job["tags"], job["note"]) == (["first"], "<b>Hm</b>")
    words = ["--mean_over=none", "--columns=tag,val_acc,cpu_time", "--format=csv"]
    header, top, *_ = csv.reader(io.StringIO(workspace.call("results", *words).stdout))
    assert (header, top[:3]) == (["id", "tag", "val_acc", "cpu_time"], ["2", "first", "0.83"])
    assert workspace.call("results", "--format=markdown").stdout == (
        "| width |       val_acc |   n | failed |\n"
        "| ----- | ------------: | --: | -----: |\n"
        "| 60    | 0.820 ± 0.014 |   2 |      0 |\n"
        "| 30    | 0.520 ± 0.014 |   2 |      0 |\n"
        "| 0     |             - |   0 |      2 |\n"
    )
    chart = workspace.call("plot", "--x=epoch", "--smooth=0.5").stdout
    assert "val_acc (mean over seed, smoothed by 0.5)" in chart and "width=60 (n=2)" in chart


def test_python_has_the_same_jobs_and_shows_them_as_tables(workspace, monkeypatch):
    monkeypatch.setenv("EVIDENCE", str(workspace.evidence))
    (group,) = api.groups()
    best = group.best()
    assert (best.id, best.params, best.metrics) == (2, {"seed": 3, "width": 60}, {"val_acc": 0.83})
    assert [job.id for job in api.jobs("best:3", 6, where="seed=3")] == [2, 4, 6]
    assert "val_acc=0.83" in best.log() and best.outputs().is_dir()
    best.tag("paper")
    group.set_note("<script>")
    assert api.job("tag:paper").tags == ("first", "paper") and group.note == "<script>"
    means = group.results(mean_over="seed")
    assert means[["width", "n", "failed"]].values.tolist() == [[60, 2, 0], [30, 2, 0], [0, 0, 2]]
    assert means["val_acc_mean"][0] == pytest.approx(0.82)
    for shown in (api.groups(), group, group.jobs(), best):
        html = shown._repr_html_()
        assert html.startswith("<table") and "<b>" not in html and "<script>" not in html
    assert "<td>2</td><td>3</td><td>60</td><td>SUCCEEDED</td><td>0.83</td>" in group._repr_html_()

    with pytest.raises(api.UsageError, match="from_ has no jobs"):
        api.run("train.py", from_=[])
    assert api.run(from_=best, sweep={"width": 70}, xgroup="next").wait()
    child = api.job("next/last")
    assert (child.parent, child.params) == (2, {"seed": 3, "width": 70})


def test_text_stays_text_and_numbers_are_typeset():
    columns = [
        SheetColumn("a_b|c", ["[x] 5% & $y$ \\z", "*~^<>--#{}_", "a\nb"]),
        SheetColumn("loss", [Spread(1.5e-7, 2e-8), Spread(math.nan, math.nan), -math.inf]),
    ]
    rows = [line.split(" & ") for line in typesetting.latex(columns, "By\nloss").splitlines()]
    assert [[cell.strip(" \\") for cell in row] for row in rows if len(row) == 2] == [
        [r"a\_b\textbar{}c", "loss"],
        [r"{[}x{]} 5\% \& \$y\$ \textbackslash{}z", r"$1.5 \times 10^{-7} \pm 2 \times 10^{-8}$"],
        [r"{*}\textasciitilde{}\textasciicircum{}\textless{}\textgreater{}-{}-\#\{\}\_",
         r"$\mathrm{NaN}$"],
        [r"a\textbackslash{}nb", r"$-\infty$"],
    ]  # fmt: skip
    lines = typesetting.markdown(columns).splitlines()
    assert len(lines) == 5 and lines[0].startswith(r"| a_b\|c ")
    assert lines[2].startswith(r"| \[x\] 5% \& \$y\$ \\z ")
