"""Benchmarks of the dashboard, in Chromium. They need the extra `test-full`, for Playwright."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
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
_TABLE_JOBS = 10_000
_CHART_JOBS = 50
_METRICS = 30
_POINTS = 100_000
_NEW_POINTS = 10
_ROUNDS = 3
_IDLE_SECONDS = 30
_TIMEOUT_MS = 120_000
_VIEWPORT = {"width": 1440, "height": 900}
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
    bench.measure(CALIBAN, "run", "--parallel=4", *bench.config(n=_TABLE_JOBS), "job.sh")
    with _browser() as browser:
        _compare_with_results(bench, browser, "the table is shown", "", _TABLE_IS_SHOWN)
        with _dashboard(bench) as url:
            page = browser.new_page(viewport=_VIEWPORT)
            page.goto(url)
            page.wait_for_function(_CHARTS_ARE_DRAWN)
            frames = statistics.quantiles(page.evaluate(_SCROLL), n=20)
            show("a frame of scrolling", frames[9] / 1000, f"95% within {frames[-1]:.0f} ms")
            page.wait_for_timeout(5000)
            before = _cpu_seconds_of_children()
            page.wait_for_timeout(1000 * _IDLE_SECONDS)
            used = _cpu_seconds_of_children() - before
            show("idle, with the server", used, f"{used / _IDLE_SECONDS:.2%} of a core")


def dashboard_charts(bench: Bench) -> None:
    """The dashboard's charts of 50 jobs with 30 metrics of 100,000 points, and a live update"""
    points = bench.project.with_name("points.csv")
    points.write_text(",".join(["step", *(f"loss_{n}" for n in range(_METRICS))]) + "\n")
    _append_points(points, range(_POINTS))
    (bench.project / "job.sh").write_text(f"cp {points} metrics.csv")
    bench.measure(CALIBAN, "run", "-g", "charts", *bench.config(n=_CHART_JOBS), "job.sh")
    with _browser() as browser:
        for name, view in (("the top 10 are drawn", ""), ("all are drawn", "#select=all")):
            _compare_with_results(bench, browser, name, view, _CHARTS_ARE_DRAWN)

        (bench.project / "live.sh").write_text(f"exec tail -n +1 -f {points} > metrics.csv")
        bench.measure(CALIBAN, "run", "-g", "charts", "--detach", "live.sh")
        try:
            _measure_live_update(bench, browser, points)
        finally:
            bench.measure(CALIBAN, "stop", "-g", "charts", "--yes")


def _append_points(path: Path, steps: range, last_value: float | None = None) -> None:
    import numpy as np

    noise = np.random.default_rng(0).random((len(steps), _METRICS)) / 5
    values = np.exp(-np.array(steps) / 30_000)[:, None] + noise
    if last_value is not None:
        values[-1] = last_value
    with path.open("a") as file:
        formats = ["%d"] + ["%.3f"] * _METRICS
        np.savetxt(file, np.column_stack([steps, values]), formats, delimiter=",")


def _measure_live_update(bench: Bench, browser: Any, points: Path) -> None:
    """One more job is running, and reports whatever is appended to `points`."""

    def report_and_wait(page: Any, round_: int) -> None:
        first, marker = _POINTS + round_ * _NEW_POINTS, -1.125 - round_
        _append_points(points, range(first, first + _NEW_POINTS), last_value=marker)
        page.locator(".rows").get_by_text(str(marker)).first.wait_for()
        page.wait_for_function(_CHARTS_ARE_DRAWN)

    with _dashboard(bench) as url:
        page = browser.new_page(viewport=_VIEWPORT)
        page.set_default_timeout(_TIMEOUT_MS)
        sizes: list[int] = []
        page.on("response", lambda reply: sizes.append(int(reply.headers["content-length"])))
        page.goto(url + "#select=all&sort=job&descending=true")
        report_and_wait(page, 0)
        loaded = sum(sizes)
        began = time.perf_counter()
        report_and_wait(page, 1)
        seconds, fetched = time.perf_counter() - began, sum(sizes) - loaded
        note = f"{fetched / 1000:,.0f} kB fetched, after {loaded / 1000:,.0f} kB at first"
        show(f"{_NEW_POINTS} new points are drawn", seconds, note)


def _compare_with_results(bench: Bench, browser: Any, name: str, view: str, ready: str) -> None:
    """The time runs from opening the URL of a new server until the script `ready` holds."""
    bench.measure(CALIBAN, "results")  # This reads any metrics that are still unread.
    baselines, times = [], []
    for _ in range(_ROUNDS):
        baselines.append(bench.measure(CALIBAN, "results").seconds)
        with _dashboard(bench) as url:
            page = browser.new_page(viewport=_VIEWPORT)
            began = time.perf_counter()
            page.goto(url + view)
            page.wait_for_function(ready, timeout=_TIMEOUT_MS)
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
