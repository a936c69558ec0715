"""The table and the charts of a finished sweep, in real Chromium."""

import re

import pytest

from tests.dashboard import training
from tests.dashboard.support import (
    chart,
    click,
    downloaded,
    drag,
    drawn,
    filter_by,
    listed,
    order,
    row,
    saved_points,
    serve,
)

pytestmark = pytest.mark.full
RANKED = ["1", "6", "4", "2", "5", "3"]


def test_the_table_ranks_filters_groups_and_keeps_its_view(sweep, page, expect):
    sweep.run("-g", "other", "train.py", "--", "--lr=0.01", "--seed=1", "--width=3")
    page.goto(serve(sweep))
    expect(listed(page)).to_have_text(["7"])
    page.get_by_title("Choose groups").click()
    page.get_by_role("button", name=training.MARKUP).click()
    expect(listed(page)).to_have_text(RANKED)
    expect(page.locator(".charts h2")).to_have_text(["val2", "train1", "Metrics1"])
    expect(page.locator(".legend button").first).to_have_text("job 1 lr=0.1 seed=0")
    assert page.locator("img, a").count() == 0
    expect(row(page, 0)).to_contain_text("0.99991")
    expect(row(page, 2)).to_contain_text("0.99994")

    # Selection, columns and the search for metrics.
    page.get_by_label("How many to select").fill("2")
    page.keyboard.press("Enter")
    page.get_by_label("Select job 3").check()
    expect(page.locator(".legend button")).to_have_text([re.compile(f"job {n} ") for n in "163"])
    click(page, "None")
    expect(page.get_by_text("Tick some jobs")).to_be_visible()
    click(page, "All")
    click(page, "Columns")
    page.locator("#columns").get_by_label("cpu_time").check()
    page.locator("#columns").get_by_label("zeta").uncheck()
    page.keyboard.press("Escape")
    expect(page.get_by_role("columnheader", name=re.compile("cpu_time|zeta"))).to_have_text(
        ["cpu_time"]
    )
    page.get_by_label("Find a metric").fill("ACC")
    expect(page.locator(".chart h3")).to_have_text(["val/acc"])

    # The filter and its errors are those of --where.
    filter_by(page, "sed=1")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean seed?")
    filter_by(page, "VAL/ACC>0.8 status=succeeded")
    expect(listed(page)).to_have_text(["1", "6", "4"])
    click(page, "job")
    expect(listed(page)).to_have_text(["1", "4", "6"])

    # The view survives a reload, a visit to another group, and Back.
    page.reload()
    expect(listed(page)).to_have_text(["1", "4", "6"])
    expect(page.locator(".chart h3")).to_have_text(["val/acc"])
    for name, jobs in (("other", ["7"]), (training.MARKUP, ["1", "4", "6"])):
        page.get_by_title("Choose groups").click()
        page.locator("#groups").get_by_role("button", name=name).click()
        expect(listed(page)).to_have_text(jobs)
    page.go_back()
    expect(listed(page)).to_have_text(["7"])
    page.get_by_title("Choose groups").click()
    page.get_by_label(f"Include {training.MARKUP}").check()
    expect(listed(page)).to_have_count(7)
    expect(page.get_by_role("columnheader", name="xgroup")).to_be_in_viewport()
    page.goto(page.url.partition("#")[0] + "#groups=99")
    expect(page.get_by_role("table")).to_contain_text("This group is gone")

    # A metric of unknown direction is asked about.
    page.goto(page.url.partition("#")[0] + "#groups=1")
    page.keyboard.press("Escape")
    page.get_by_label("Rank by").select_option("zeta")
    expect(page.get_by_role("alert")).to_contain_text("Is a higher or a lower zeta better?")
    click(page, "Higher")
    expect(listed(page)).to_have_text(["5", "6", "3", "4", "1", "2"])
    expect(page.locator(".warning")).to_contain_text(["First place is a tie between jobs 5, 6."])
    click(page, "Highest first")
    expect(page.locator(".description")).to_contain_text("By the last zeta, lowest first.")
    page.get_by_label("Rank by").select_option("val/acc")

    # The lucky seed leads only until the seeds are averaged.
    click(page, "Average over seed")
    expect(listed(page)).to_have_text(["n=3", "n=3"])
    expect(row(page, 0)).to_contain_text("0.8100 ± 0.010.01")
    best = saved_points(page, "val/acc")[4]
    assert (best["jobs"], best["step"], best["n"]) == ("2 4 6", "5000", "3")
    assert (float(best["val/acc"]), float(best["std"])) == pytest.approx((0.81, 0.01))
    listed(page).first.click()
    expect(listed(page)).to_have_text(["n=3", "6", "4", "2", "n=3"])
    click(page, "Group by")
    page.get_by_role("group", name="Group by").get_by_label("lr").uncheck()
    page.get_by_role("group", name="Group by").get_by_label("seed").check()
    expect(listed(page)).to_have_text(["n=2"] * 3)

    # On a phone, the score is in sight and nothing is wider than the screen.
    page.set_viewport_size({"width": 390, "height": 800})
    page.keyboard.press("Escape")
    expect(row(page, 0).locator(".objective")).to_be_in_viewport(ratio=1)
    click(page, "Parameters")
    page.get_by_label("Range of val/acc").press("ArrowUp")
    expect(page.get_by_role("button", name="Clear ranges")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_charts_and_parameters_can_be_read_with_the_pointer_and_the_keyboard(sweep, page, expect):
    page.goto(serve(sweep) + "#top=1")
    tooltip = page.get_by_role("tooltip")

    # The spike survives thinning, and a zoom fetches the points around it.
    drawn(page, "train/loss").focus()
    page.keyboard.press("End")
    expect(tooltip).to_contain_text("step 5000")
    expect(tooltip).to_contain_text("job 1 lr=0.1 seed=0")
    expect(chart(page, "val/acc").locator(".cursor")).to_be_attached()
    with_spike = chart(page, "train/loss").locator("canvas").screenshot()
    click(page, "Ignore outliers")
    assert chart(page, "train/loss").locator("canvas").screenshot() != with_spike
    drag(page, drawn(page, "train/loss"), (0.47, 0.5), (0.53, 0.5))
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    points = saved_points(page, "train/loss")
    steps = [int(point["step"]) for point in points]
    assert steps == list(range(steps[0], steps[-1] + 1))
    assert points[training.SPIKE_STEP - steps[0]]["train/loss"] == "500"
    drawn(page, "train/loss").dblclick()

    page.get_by_label("Smoothing").fill("6")
    assert 1.4 < float(saved_points(page, "train/loss")[-1]["train/loss (smoothed by 0.9)"]) < 1.6
    click(page, "epoch")
    assert [point["epoch"] for point in saved_points(page, "val/acc")] == list("01234")
    click(page, "time")
    drawn(page, "val/acc").hover()
    expect(tooltip).to_contain_text(re.compile(r"time [\d.]+s"))
    picture = downloaded(page, chart(page, "val/acc").get_by_role("button", name="PNG"))
    assert picture.startswith(b"\x89PNG")
    click(page, "Log scale")
    expect(chart(page, "val/reward")).to_contain_text("No value is above 0")
    click(page, "Show val/acc in full screen")
    expect(page.get_by_role("dialog").locator(".plot")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)

    # The table from the keyboard.
    page.get_by_label("Select job 1").focus()
    for key in ("ArrowDown", "Space", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Job 6")).to_be_visible()
    expect(page.get_by_label("Select job 6")).to_be_checked()
    page.keyboard.press("Tab")  # It leaves the table, and does not stop at every row.
    expect(page.get_by_role("button", name="Average over seed")).to_be_focused()

    # Parallel coordinates filter and identify.
    click(page, "Parameters")
    expect(page.locator(".colour-key")).to_have_text("val/acc:worst 0.5best 0.99")
    drag(page, page.get_by_label("Range of val/acc"), (0.5, 0.01), (0.5, 0.5))
    expect(listed(page)).to_have_text(RANKED[:4])
    page.get_by_label("Range of lr").press("ArrowUp")
    expect(listed(page)).to_have_text(["1"])
    lines = page.locator(".lines").bounding_box()
    page.mouse.move(lines["x"] + lines["width"] / 4, lines["y"] + lines["height"] / 2)
    expect(tooltip).to_contain_text("job 1 lr=0.1 seed=0")
    page.get_by_label("Horizontal axis").select_option("duration")
    expect(page.get_by_role("img", name="val/acc against duration")).to_be_visible()
    page.mouse.click(lines["x"] + lines["width"] / 4, lines["y"] + lines["height"] / 2)
    expect(page.get_by_role("heading", name="Job 1")).to_be_visible()
    click(page, "Clear ranges")
    expect(listed(page)).to_have_text(RANKED)


def test_warnings_and_long_values_are_shown(project, page, expect):
    order(project, 1, "val_acc=0.9 loss=1", "exit 0")
    order(project, 2, "val_acc=0.8 loss=nan", "exit 0")
    order(project, 3, "exit 1")
    models = ",".join(f"/data/pretrained/language/{size}/weights.bin" for size in ("base", "large"))
    project.run("--sweep", f"model={models}", "train.py", "--", "--live")
    page.goto(serve(project) + "#tab=parameters")
    ticks = page.get_by_label("Range of model").locator(".tick")
    expect(ticks).to_have_text([re.compile("base"), re.compile("large")])
    project.caliban("resubmit", "--yes", 1, code=1)
    warnings = project.call("results").stderr.splitlines()
    assert {"not finite" in text or "later attempt" in text for text in warnings} == {True}
    expect(page.locator(".warning")).to_have_text(warnings)
    assert len(warnings) == 2


def test_a_restart_and_a_parents_curve_are_marked(project, page, expect):
    order(project, 1, "step=1 loss=5", "step=2 loss=4", "exit 1")
    order(project, 2, "step=3 loss=3", "exit 0")
    order(project, 3, "step=1 loss=2", "step=2 loss=1", "exit 0")
    project.run("--retries=1", "train.py", "--", "--live")
    project.run("--from", 2)
    page.goto(serve(project) + "#tab=job&job=3&part=curves")
    tooltip = page.get_by_role("tooltip")
    drawn(page, "loss").press("End")
    expect(tooltip).to_have_text("step 51job 3 live=true")
    drawn(page, "loss").hover()  # Its middle is step 3.
    expect(tooltip).to_have_text("step 33job 3 live=trueits parent's, restarted")
    assert [point["loss"] for point in saved_points(page, "loss")] == ["2", "1"]
    click(page, "Overview")
    expect(page.locator(".card", has_text="Lineage")).to_contain_text("started fromjob 2")
    project.call("delete", 3, "--yes")
    expect(page.get_by_role("alert")).to_contain_text("Job 3 has been deleted")
