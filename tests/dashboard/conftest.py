import shutil
from pathlib import Path

import pytest

from tests.dashboard import training

# With these, Chromium reaches nothing but the pages that it is sent to.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
SECRET = "a secret outside the outputs"


@pytest.fixture
def project(workspace):
    workspace.write("train.py", Path(training.__file__).read_text())
    (workspace.evidence / "secret.txt").write_text(SECRET)
    return workspace


@pytest.fixture
def sweep(project):
    """Jobs 1, 3 and 5 have lr=0.1, with one lucky seed. Jobs 2, 4 and 6 have the better mean."""
    grid = ("--sweep", "lr=0.1,0.01", "--sweep", "seed=0,1,2")
    project.run("-g", training.MARKUP, *grid, "--parallel=2", "train.py")
    return project


@pytest.fixture
def expect():
    """Playwright's assertions, which wait. The quick suite runs without Playwright."""
    from playwright.sync_api import expect

    expect.set_options(timeout=40_000)
    return expect


@pytest.fixture
def page():
    """It fails the test if the page throws, logs an error, or asks for anything elsewhere."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 1100})
        page.set_default_timeout(40_000)
        complaints, page.requested = [], []
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda log: log.type == "error" and complaints.append(log.text))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
        # Tests cause these on purpose, with bad filters, a stopped server and a job's own HTML.
        expected = ("Failed to load resource", "Blocked script execution")
        assert [text for text in complaints if not text.startswith(expected)] == []
        assert all(
            url.startswith(("http://127.0.0.1:", "data:", "file:")) for url in page.requested
        )
