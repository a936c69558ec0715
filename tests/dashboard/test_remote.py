"""A job on another machine, in real Chromium."""

import pytest

from tests.dashboard.support import check_outputs, click, downloaded, open_file, row, start

pytestmark = pytest.mark.full


def test_a_hosts_files_are_fetched_on_demand_and_removed_at_the_end(lab, project, page, expect):
    project.run("--host=gpu1", "train.py")
    dashboard, url = start(project)
    page.goto(url + "#tab=job&job=1")
    expect(row(page, 0)).to_contain_text("0.99")
    expect(page.locator(".card", has_text="Where and what")).to_contain_text("hostgpu1")
    click(page, "Log")
    expect(page.get_by_text("last line of job 1")).to_be_in_viewport()

    def copied():
        return {path.name for path in project.root.glob("tmp/caliban-dashboard-*/*")}

    click(page, "Outputs")
    check_outputs(page, expect)
    assert "guesses.csv" in copied()
    assert copied().isdisjoint({"model.pt", "secret.txt", "outside", "train.py"})
    open_file(page, "model.pt")
    click(page, "Fetch this file")
    assert downloaded(page, page.get_by_role("link", name="Download")) == b"\0weights"

    dashboard.terminate()
    dashboard.wait()
    assert copied() == set()
