"""A running sweep, and `--writable`, in real Chromium."""

import re
from urllib.parse import urlsplit

import pytest

from tests.dashboard import training
from tests.dashboard.support import chart, click, drag, drawn, listed, order, row, serve, start
from tests.support.workspace import kill

pytestmark = pytest.mark.full


@pytest.fixture
def running(project):
    """Two jobs that print what they are told to. Job 1 leads."""
    for job, accuracy in ((1, 0.6), (2, 0.5)):
        order(project, job, *(f"step={n} val_acc={accuracy} loss={1 / n}" for n in range(1, 50)))
    project.caliban("run", "--detach", "--sweep=n=1,2", "--parallel=2", "train.py", "--", "--live")
    return project


def test_a_live_update_moves_nothing_under_the_user(running, page, expect):
    dashboard, url = start(running)
    page.goto(url + "#rank=val_acc&direction=maximize")
    expect(row(page, 1)).to_contain_text("0.5000")
    expect(page.get_by_role("button", name="Actions")).to_have_count(0)

    # The leader changes while the user has zoomed, selected text and focused a control.
    drag(page, drawn(page, "val_acc"), (0.3, 0.5), (0.6, 0.5))
    before = (page.url, drawn(page, "val_acc").locator("canvas").evaluate("e => e.toDataURL()"))
    row(page, 0).locator(".status").select_text()
    page.get_by_label("Select job 2").focus()
    colour = page.get_by_label("Select job 2").get_attribute("style")
    order(running, 2, "step=50 val_acc=0.9 loss=0.01")
    expect(row(page, 1)).to_contain_text("0.9000")
    expect(listed(page)).to_have_text(["1", "2"])
    expect(page.locator(".rows .place")).to_have_text(["2", "1"])
    expect(page.get_by_label("Select job 2")).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "running"
    after = (page.url, drawn(page, "val_acc").locator("canvas").evaluate("e => e.toDataURL()"))
    assert after == before
    click(page, "Sort again")
    expect(listed(page)).to_have_text(["2", "1"])
    assert page.get_by_label("Select job 2").get_attribute("style") == colour
    click(page, "Reset zoom")
    drawn(page, "val_acc").press("End")
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile(r"step 50\s*0\.9"))

    # A log is followed to the job's last line.
    click(page, "Open job 1")
    click(page, "Log")
    order(running, 1, *["filler"] * 200, "a new line")
    expect(page.get_by_text("a new line")).to_be_in_viewport()
    order(running, 1, "the last line", "exit 3")
    expect(page.locator("header.job")).to_contain_text("failed")
    expect(page.get_by_text("the last line")).to_be_in_viewport()

    # With no server, no curve is shown as another. A new server has a new URL.
    click(page, "Charts")
    drawn(page, "loss").wait_for()
    kill(dashboard.pid)
    expect(page.locator(".toast")).to_contain_text("The dashboard has stopped.")
    click(page, "time")
    expect(chart(page, "loss")).to_contain_text("The dashboard has stopped.")
    expect(page.locator(".plot")).to_have_count(0)
    serve(running, "--port", urlsplit(url).port)
    expect(page.locator(".toast")).to_contain_text("Open the new URL")


def test_a_writable_page_asks_before_each_change(running, page, expect):
    page.goto(serve(running, "--writable") + "#tab=job&job=1")
    dialog = page.get_by_role("dialog")

    click(page, "Tag")
    dialog.get_by_label("Tag").fill("not,valid")
    click(dialog, "Add the tag")
    expect(dialog.get_by_role("alert")).to_contain_text("is not valid")
    dialog.get_by_label("Tag").fill("paper")
    click(dialog, "Add the tag")
    expect(page.locator(".tag")).to_have_text("paper")
    click(page, "Note")
    dialog.get_by_label("Note").fill(training.MARKUP)
    click(dialog, "Save the note")
    expect(page.locator(".note-text")).to_have_text(training.MARKUP)
    job = running.json("show", 1)
    assert (job["tags"], job["note"]) == (["paper"], training.MARKUP)
    click(page, "Remove the tag paper")
    click(dialog, "Remove the tag")
    expect(page.locator(".tag")).to_have_count(0)

    click(page, "Stop")
    page.keyboard.press("Enter")  # Cancel has the focus.
    expect(dialog).to_have_count(0)
    assert running.states() == ["RUNNING", "RUNNING"]
    click(page, "Actions")
    click(page, "Stop…")
    click(dialog, "Stop 2 jobs")
    expect(page.locator(".top > .counts")).to_have_text("2 stopped")

    order(running, 3, "step=1 val_acc=0.7", "exit 0")
    click(page, "Resubmit")
    click(dialog, "Resubmit job 1")
    expect(page.locator(".toast").first).to_have_text("Resubmitted job 1 as job 3.")
    expect(page.locator(".top > .counts")).to_have_text("1 succeeded, 1 stopped")
    expect(page.locator(".card", has_text="Lineage")).to_contain_text("newest attemptjob 3")
