"""A job's page, the comparison of jobs and the exported report, in real Chromium."""

import re

import pytest

from tests.dashboard import training
from tests.dashboard.support import (
    check_outputs,
    click,
    downloaded,
    drawn,
    filter_by,
    listed,
    open_file,
    report_contents,
    row,
    saved_points,
    serve,
)
from tests.support.workspace import until

pytestmark = pytest.mark.full


def test_a_jobs_page_and_the_comparison(sweep, page, expect):
    sweep.write("train.py", (sweep.project / "train.py").read_text() + "# An edit.\n")
    sweep.run("-g", training.MARKUP, "--platform=test", "train.py", "--", "--seed=1")
    sweep.run("-g", training.MARKUP, "train.py", "--", "--lr=unknown", code=1)
    page.goto(serve(sweep))

    click(page, "Open job 8")
    expect(page.locator(".cause")).to_contain_text("Exited with code 1 (KeyError).")
    expect(page.locator(".command")).to_contain_text("train.py --lr=unknown")
    expect(page.locator(".card", has_text="Cost")).to_contain_text("duration")

    # A log opens at its end, and all of it can be reached.
    click(page, "Open job 1")
    click(page, "Log")
    expect(page.get_by_text("last line of job 1")).to_be_in_viewport()
    first_line = page.get_by_text(f"{training.MARKUP} first line of job 1")
    until(lambda: page.get_by_label("Log", exact=True).press("Home") or first_line.count())
    page.get_by_label("Search the log").fill("LOSS=500")
    page.keyboard.press("Enter")
    expect(page.locator(".log .current")).to_have_text("step=2345 epoch=2 train/loss=500")
    expect(page.locator(".log .current mark")).to_be_in_viewport()
    click(page, "Start")
    expect(first_line).to_be_in_viewport()
    whole = downloaded(page, page.get_by_role("link", name="Download"))
    assert whole.decode() == sweep.call("logs", 1).stdout
    click(page, "Open job 2")
    expect(page.get_by_text("last line of job 2")).to_be_in_viewport()

    click(page, "Outputs")
    check_outputs(page, expect)
    open_file(page, "model.pt")
    assert downloaded(page, page.get_by_role("link", name="Download")) == b"\0weights"

    # A remote job's files are fetched when they are looked at.
    click(page, "Open job 7")
    expect(page.get_by_text("The files to show were copied")).to_be_visible()
    check_outputs(page, expect)
    click(page, "Fetch everything")
    expect(page.get_by_text("All the files were copied")).to_be_visible()

    click(page, "None")
    for job in (1, 7):
        page.get_by_label(f"Select job {job}").check()
    click(page, "Compare")
    expect(page.locator("tbody[aria-label=Parameters]")).to_contain_text("seed01")
    expect(page.locator("tbody[aria-label=Metrics]")).to_contain_text("val/acc0.990.5")
    expect(page.locator("tbody[aria-label=Set-up]")).to_contain_text("platformLOCALTEST")
    expect(page.locator("tbody[aria-label=Packages]")).to_contain_text("no difference")
    expect(page.locator(".diff .added")).to_have_text(["+# An edit."])
    page.get_by_label("Picture").select_option("samples/epoch_#.png")
    page.get_by_label("Frame").fill("0")
    for picture in (page.locator(".gallery img").nth(index) for index in (0, 1)):
        expect(picture).to_have_js_property("naturalWidth", 1)

    # On a phone, a job's page is brought into sight. It says when outputs have been pruned.
    sweep.call("prune", 4, "--files=*.pt", "--yes")
    page.set_viewport_size({"width": 390, "height": 400})
    click(page, "Open job 4")
    expect(page.get_by_role("heading", name="Job 4")).to_be_in_viewport()
    expect(page.get_by_text("caliban prune has removed the files *.pt.")).to_be_visible()


def test_a_report_has_the_same_views_and_needs_nothing_else(sweep, page, expect):
    path = sweep.root / "report.html"
    sweep.call("dashboard", "--export", path)
    page.goto(path.as_uri())
    expect(listed(page)).to_have_text(["1", "6", "4", "2", "5", "3"])
    page.get_by_role("button", name=re.compile(r"Report of \d{4}-\d\d-\d\d \d\d:\d\d")).click()
    expect(page.locator("#about")).to_contain_text("thinned to about 400 points")
    page.keyboard.press("Escape")
    assert "500" in {point["train/loss"] for point in saved_points(page, "train/loss")}
    page.get_by_label("Smoothing").fill("2")
    click(page, "epoch")
    click(page, "Average over seed")
    expect(row(page, 0)).to_contain_text("0.8100 ± 0.01")
    drawn(page, "val/acc").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("lr=0.01 (n=3)")
    click(page, "Highest first")
    expect(row(page, 0)).to_contain_text("0.7000 ± 0.26")
    page.go_back()
    page.go_back()
    for text, problem in (("sed=1", "There is no column sed."), ("lr<1", "finds only words")):
        filter_by(page, text)
        expect(page.get_by_role("table")).to_contain_text(problem)
    filter_by(page, "LR = 1e-2 succeeded")
    expect(listed(page)).to_have_text(["6", "4", "2"])
    click(page, "Parameters")
    expect(page.get_by_label("Range of seed")).to_be_visible()
    click(page, "Compare")
    expect(page.locator(".gallery img")).to_have_count(3)
    click(page, "Open job 2")
    click(page, "Log")
    expect(page.get_by_text("last line of job 2")).to_be_in_viewport()
    expect(page.get_by_text("only the end of this log")).to_be_visible()
    click(page, "Outputs")
    check_outputs(page, expect)

    # It counts only the chosen jobs, and can leave their logs out.
    brief = sweep.root / "brief.html"
    sweep.call("dashboard", 1, 2, 3, "--no_logs", "--export", brief)
    for text in ("last line of job", "words of a text file"):
        assert (text in report_contents(path), text in report_contents(brief)) == (True, False)
    page.goto(f"{brief.as_uri()}#tab=job&job=1&part=log")
    expect(page.locator(".top .counts")).to_have_text("3 succeeded")
    expect(page.get_by_text("This report leaves out this log.")).to_be_visible()
    click(page, "Outputs")
    open_file(page, "<b>.txt")
    expect(page.locator(".preview")).to_have_text("This report leaves out this file.")
    asked_for = {url.partition("#")[0] for url in page.requested if not url.startswith("data:")}
    assert asked_for == {path.as_uri(), brief.as_uri()}
