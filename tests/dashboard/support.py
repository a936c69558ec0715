"""Starts dashboards, and reads their pages as a user does."""

import base64
import csv
import gzip
import re
from pathlib import Path

from tests.dashboard import training


def start(workspace, *flags):
    """A new dashboard's process and URL. Its temporary files are in the workspace's `tmp`."""
    temporary = workspace.root / "tmp"
    temporary.mkdir(exist_ok=True)
    dashboard = workspace.start("dashboard", *flags, env={"TMPDIR": str(temporary)})
    return dashboard, dashboard.stdout.readline().strip()


def serve(workspace, *flags):
    """The URL of a new dashboard."""
    return start(workspace, *flags)[1]


def order(workspace, job, *lines):
    """Make a job of `train.py --live` print these lines."""
    with open(workspace.evidence / f"orders-{job}", "a") as orders:
        orders.write("".join(f"{line}\n" for line in lines))


def click(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def listed(page):
    """The id of each job in the table, or the `n=` of each setting."""
    return page.locator(".rows .opener")


def row(page, index):
    return page.locator(".rows .row").nth(index)


def chart(page, metric):
    return page.locator(f'.grid [data-metric="{metric}"]')


def drawn(page, metric):
    """The chart's plot, once it has all its curves."""
    figure = chart(page, metric)
    figure.scroll_into_view_if_needed()
    return figure.and_(page.locator("[aria-busy=false]")).locator(".plot")


def filter_by(page, text):
    page.get_by_label("Filter").fill(text)
    page.get_by_label("Filter").press("Enter")


def drag(page, target, start, end):
    """`start` and `end` are shares of the target's width and height."""
    target.hover()
    box = target.bounding_box()
    for across, down in (start, end):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
        if (across, down) == start:
            page.mouse.down()
    page.mouse.up()


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return Path(download.value.path()).read_bytes()


def saved_points(page, metric):
    drawn(page, metric).hover()
    content = downloaded(page, chart(page, metric).get_by_role("button", name="CSV"))
    return list(csv.DictReader(content.decode().splitlines()))


def report_contents(path):
    """The JSON that is packed into an exported page, as text."""
    packed = re.search(r'"report": "([^"]+)"', Path(path).read_text())[1]
    return gzip.decompress(base64.b64decode(packed)).decode()


def open_file(page, name):
    page.get_by_label("Files").get_by_title(name).click()


def check_outputs(page, expect):
    """Each kind of file is shown in place, and none runs."""
    title = page.title()
    open_file(page, "samples/epoch_#.png")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 10)
    page.get_by_label("Frame").fill("1")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 2)
    open_file(page, "figure.svg")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 7)
    open_file(page, "speech.wav")
    expect(page.locator("audio")).to_have_js_property("duration", 2)
    open_file(page, "rollout.webm")
    expect(page.locator("video")).to_have_js_property("videoWidth", 16)
    open_file(page, "guesses.csv")
    expect(page.locator(".preview td")).to_have_text(["a,b", training.MARKUP])
    open_file(page, "page.html")
    expect(page.frame_locator("iframe").get_by_text("A page")).to_be_visible()
    open_file(page, "<b>.txt")
    expect(page.locator(".preview")).to_have_text("words of a text file")
    expect(page.get_by_label("Files").get_by_role("button").last).to_contain_text("model.pt")
    expect(page.get_by_label("Files")).not_to_contain_text("secret")
    assert page.title() == title
