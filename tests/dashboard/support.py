"""Starts dashboards, and reads their pages as a user does."""

import base64
import csv
import gzip
import re
from pathlib import Path


def serve(workspace, *flags):
    """The URL of a new dashboard."""
    return workspace.start("dashboard", *flags).stdout.readline().strip()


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
