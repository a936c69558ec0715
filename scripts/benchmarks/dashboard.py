"""Benchmarks of the dashboard, in Chromium. They need the extra `test-full`, for Playwright."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from benchmarks.bench import Bench, show
from script_support import CALIBAN

_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_ROUNDS = 3
_IDLE_SECONDS = 30
_TABLE_IS_SHOWN = "() => document.querySelector('.rows .row')"
_CHARTS_ARE_DRAWN = (
    "() => document.querySelector('.plot') && !document.querySelector('[aria-busy=true]')"
)
# Scrolls by ten rows in every frame, and returns the milliseconds that each frame took.
_SCROLL = """async () => {
    const times = [];
    for (let frame = 0; frame < 200; frame++) {
        document.querySelector(".table").scrollTop += 300;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""


def dashboard_table(bench: Bench) -> None:
    """The dashboard's table of 10,000 jobs with 5 metrics each, and the cost of an idle page"""
    (bench.project / "job.sh").write_text('echo "loss=0.$2 acc=0.5$2 f1=0.6 auc=0.7 ppl=$2"')
    bench.measure(CALIBAN, "run", "--parallel=4", *bench.config(n=10_000), "job.sh")
    measure_table(bench)


def measure_table(bench: Bench) -> None:
    with _browser() as browser:
        _compare_with_results(bench, browser, "the table is shown", "", _TABLE_IS_SHOWN)
        with _dashboard(bench) as url:
            page = browser.new_page()
            page.goto(url)
            page.wait_for_function(_CHARTS_ARE_DRAWN)
            frames = statistics.quantiles(page.evaluate(_SCROLL), n=20)
            show("a frame of scrolling", frames[9] / 1000, f"95% within {frames[-1]:.0f} ms")
            page.wait_for_timeout(5000)
            before = _cpu_seconds_of_children()
            page.wait_for_timeout(1000 * _IDLE_SECONDS)
            used = _cpu_seconds_of_children() - before
            show("idle, with the server", used, f"{used / _IDLE_SECONDS:.2%}")


def dashboard_charts(bench: Bench) -> None:
    """The dashboard's first screen of charts, for 50 jobs with 30 metrics of 100,000 points"""
    import numpy as np

    steps = np.arange(100_000)
    values = (
        np.exp(-steps / 30_000)[:, None] + np.random.default_rng(0).random((len(steps), 30)) / 5
    )
    points = bench.project.with_name("points.csv")
    header = ",".join(["step", *(f"loss_{number}" for number in range(30))])
    table = np.column_stack([steps, values])
    np.savetxt(points, table, ["%d"] + ["%.3f"] * 30, delimiter=",", header=header, comments="")
    (bench.project / "job.sh").write_text(f"cp {points} metrics.csv")
    bench.measure(CALIBAN, "run", *bench.config(n=50), "job.sh")
    measure_charts(bench)


def measure_charts(bench: Bench) -> None:
    with _browser() as browser:
        for name, view in (("the top 10 are drawn", ""), ("all 50 are drawn", "#select=all")):
            _compare_with_results(bench, browser, name, view, _CHARTS_ARE_DRAWN)


def _compare_with_results(bench: Bench, browser: Any, name: str, view: str, ready: str) -> None:
    """The time runs from opening the URL of a new server until the script `ready` holds."""
    bench.measure(CALIBAN, "results")  # This reads any metrics that are still unread.
    baselines, times = [], []
    for _ in range(_ROUNDS):
        baselines.append(bench.measure(CALIBAN, "results").seconds)
        with _dashboard(bench) as url:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            began = time.perf_counter()
            page.goto(url + view)
            page.wait_for_function(ready, timeout=120_000)
            times.append(time.perf_counter() - began)
            page.close()
    baseline, seconds = statistics.median(baselines), statistics.median(times)
    show("caliban results", baseline)
    show(name, seconds, f"{seconds / baseline:.2f}x")


@contextmanager
def _browser() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_CHROMIUM_FLAGS
        )


@contextmanager
def _dashboard(bench: Bench) -> Iterator[str]:
    with bench.start(CALIBAN, "dashboard", stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def _cpu_seconds_of_children() -> float:
    """Those are the server, and all the processes of the browser and its driver."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total
