"""Benchmarks of large sweeps, projects and histories."""

import os
import random
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import psutil

from benchmarks.bench import IMPORT_BASELINE, Bench, show
from script_support import CALIBAN

SLEEPING_JOB = "import time; time.sleep(600)"


def many_jobs(bench: Bench) -> None:
    """10,000 no-op Python jobs, two at a time, for comparison with `jobs`"""
    baseline = ["xargs", "-P2", "-n1", "python", "noop.py", "--n"]
    sweep = [CALIBAN, "run", "--parallel=2", *bench.config(n=10_000), "noop.py"]
    bench.compare({"xargs -P2": baseline, "caliban run": sweep}, rounds=1, input_lines=10_000)


def project(bench: Bench) -> None:
    """20 no-op jobs, one at a time, in a project of 2,000 files and 50 MB"""
    rng = random.Random(0)
    for number in range(2_000):
        folder = bench.project / f"package_{number % 50}"
        folder.mkdir(exist_ok=True)
        (folder / f"module_{number}.py").write_bytes(rng.randbytes(25_000))
    sweep = [CALIBAN, "run", *bench.config(n=20), "true"]
    bench.report("the first run, of one job", CALIBAN, "run", "true")
    before = _home_megabytes(bench)
    baseline = ["xargs", "-n1", "sh", "-c", "cp -r . ../copy && rm -r ../copy"]
    bench.compare({"cp -r and rm -r": baseline, "caliban run": sweep}, rounds=3, input_lines=20)
    growth_per_job = (_home_megabytes(bench) - before) / (3 * 20)
    print(f"  The home grew by {growth_per_job:.3f} MB for each job.")
    bench.measure(sys.executable, "-c", _TIME_A_SECOND_FREEZE, stdout=None)


_TIME_A_SECOND_FREEZE = """
import os, time
from pathlib import Path
from caliban.snapshot.scan import scan_project
from caliban.snapshot.store import SnapshotStore

(root,) = Path(os.environ["CALIBAN_HOME"]).glob("code/*")
began = time.perf_counter()
SnapshotStore(root).freeze(scan_project(Path.cwd()))
print(f"  Freezing it again, unchanged, took {time.perf_counter() - began:.3f} s.")
"""


def _home_megabytes(bench: Bench) -> float:
    return int(subprocess.check_output(["du", "-sk", bench.home]).split()[0]) / 1000


def history(bench: Bench) -> None:
    """status, selectors and tags, in a history of a million jobs, which take minutes to record"""
    (bench.project / "sleeps.py").write_text(SLEEPING_JOB)
    (bench.project / "scores.py").write_text("import sys; print('val_acc=0.' + sys.argv[2])")
    bench.measure(CALIBAN, "run", "-g", "small", *bench.config(n=5), "scores.py")
    for number in range(10):
        sweep = ["-g", f"large{number}", *bench.config(a=100, b=1000)]
        bench.measure(CALIBAN, "run", "--detach", *sweep, "sleeps.py")
        bench.measure(CALIBAN, "stop", "--yes")
    bench.compare({**IMPORT_BASELINE, "caliban status": [CALIBAN, "status"]}, rounds=11)
    bench.report("caliban status", CALIBAN, "status")
    commands = ["tag paper small/best", "tag paper large0/last", "status tag:paper", "status last"]
    bench.compare(
        {f"caliban {words}": [CALIBAN, *words.split()] for words in ["status", *commands]}, rounds=5
    )


def recording(bench: Bench) -> None:
    """Recording a sweep of 100,000 jobs, and stopping it"""
    (bench.project / "sleeps.py").write_text(SLEEPING_JOB)
    run = [CALIBAN, "run", "--detach", *bench.config(a=10, b=10, c=10, d=10, e=10), "sleeps.py"]
    dry_run = bench.measure(CALIBAN, "run", "--dry_run", *run[3:])
    show("its dry run", dry_run.seconds)
    cost = bench.measure(*run)
    ratio = cost.seconds / dry_run.seconds
    show("run --detach", cost.seconds, f"{ratio:.2f}x, {cost.megabytes:.0f} MB")
    bench.compare({**IMPORT_BASELINE, "caliban status": [CALIBAN, "status"]}, rounds=5)
    bench.report("stop", CALIBAN, "stop", "--yes")

    # Another sweep is under way while the next one is being recorded.
    (bench.project / "short.sh").write_text("sleep 0.1")
    bench.measure(CALIBAN, "run", "--detach", "-g", "other", *bench.config(n=1000), "short.sh")
    bench.config(a=10, b=10, c=10, d=10, e=10)
    with bench.start(*run) as recorder:
        status_times = []
        while recorder.poll() is None:
            status_times.append(bench.measure(CALIBAN, "status").seconds)
    show("slowest status meanwhile", max(status_times), f"of {len(status_times)}")
    bench.measure(CALIBAN, "stop", "--yes", "-g", "other")
    jobs = [job for job in bench.json("status", "-g", "other") if job["started"]]
    gaps = [
        datetime.fromisoformat(later["started"]) - datetime.fromisoformat(earlier["ended"])
        for earlier, later in pairwise(jobs)
    ]
    show("longest stall of another sweep", max(gaps).total_seconds())
    bench.measure(CALIBAN, "stop", "--yes")


def idle(bench: Bench) -> None:
    """The share of a core that is used over 30 s, while 100 jobs sleep"""
    (bench.project / "job.sh").write_text("exec sleep 600")
    bench.measure(CALIBAN, "run", "--detach", "--parallel=100", *bench.config(n=100), "job.sh")
    while sum(job["status"] == "RUNNING" for job in bench.json("status")) < 100:
        time.sleep(1)
    time.sleep(10)  # By then, the supervisor polls at its slowest rate.
    modules = {"the supervisor": "launch.supervisor", "all 100 shims": "runtime.shim"}
    before = {name: _cpu_seconds(bench, module) for name, module in modules.items()}
    time.sleep(30)
    for name, module in modules.items():
        used = _cpu_seconds(bench, module) - before[name]
        show(name, used, f"{used / 30:.2%}")
    bench.measure(CALIBAN, "stop", "--yes")


def _cpu_seconds(bench: Bench, module: str) -> float:
    """The CPU time used so far by this bench's processes that run the module."""
    total = 0.0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process.environ().get("CALIBAN_HOME") == os.fspath(bench.home)
            if is_ours and module in " ".join(process.cmdline()):
                cpu_times = process.cpu_times()
                total += cpu_times.user + cpu_times.system
    return total
