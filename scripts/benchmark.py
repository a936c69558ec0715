#!/usr/bin/env python3
"""Measures Caliban beside its yardsticks, as ratios from one run. See docs/performance.md.

Run it with the Python that Caliban is installed in, on an otherwise idle machine.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CALIBAN = str(Path(sys.executable).with_name("caliban"))


class Bench:
    """A project with a script that does nothing, and a history of its own."""

    def __init__(self, folder: Path) -> None:
        self.project = folder / "project"
        self.project.mkdir()
        (self.project / "noop.py").write_text("")
        self.environ = {
            **{k: v for k, v in os.environ.items() if not k.startswith("CALIBAN_")},
            "CALIBAN_HOME": str(folder / "home"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self.measure(CALIBAN, "run", "noop.py")  # Creates the history, and warms the caches.

    def measure(self, *command: str, lines: int = 0) -> tuple[float, float]:
        """Seconds and peak megabytes. The command reads the numbers up to `lines`."""
        with tempfile.TemporaryFile("w+") as numbers, tempfile.TemporaryFile("w+") as errors:
            numbers.writelines(f"{number}\n" for number in range(lines))
            numbers.seek(0)
            began = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self.project,
                env=self.environ,
                stdin=numbers,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                errors.seek(0)
                sys.exit(f"{command} failed:\n{errors.read()}")
        return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    def compare(self, commands: dict[str, list[str]], rounds: int, lines: int = 0) -> None:
        """The first command is the yardstick. They take turns, so that drift touches all alike."""
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                times[name].append(self.measure(*command, lines=lines)[0])
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        yardstick = next(iter(medians.values()))
        for name, seconds in medians.items():
            print(f"  {name:<28}{seconds:8.3f} s {seconds / yardstick:6.2f}x")

    def json(self, command: str, *words: str) -> Any:
        words = (CALIBAN, command, "--json", *words)
        return json.loads(subprocess.check_output(words, cwd=self.project, env=self.environ))

    def config(self, **sizes: int) -> list[str]:
        path = self.project.with_name("sweep.json")
        path.write_text(json.dumps({key: list(range(size)) for key, size in sizes.items()}))
        return ["--experiment_config", str(path)]


def jobs(bench: Bench) -> None:
    """1,000 no-op Python jobs, two at a time"""
    job = ["python", "noop.py", "--n"]
    commands = {"xargs -P2": ["xargs", "-P2", "-n1", *job]}
    if shutil.which("parallel"):
        commands["GNU parallel"] = ["parallel", "--will-cite", "-j2", *job]
    commands["caliban run"] = [CALIBAN, "run", "--parallel=2", *bench.config(n=1000), "noop.py"]
    bench.compare(commands, rounds=3, lines=1000)


def startup(bench: Bench) -> None:
    """Start-up"""
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "caliban --help": [CALIBAN, "--help"],
        "caliban run --help": [CALIBAN, "run", "--help"],
    }
    bench.compare(commands, rounds=21)


def dry_run(bench: Bench) -> None:
    """A dry run of 100,000 jobs"""
    sweep = bench.config(a=10, b=10, c=10, d=10, e=10)
    for name, flags in (("as commands", []), ("as JSON", ["--json"])):
        seconds, megabytes = bench.measure(CALIBAN, "run", "--dry_run", *flags, *sweep, "noop.py")
        print(f"  {name:<28}{seconds:8.3f} s {megabytes:6.0f} MB")


def containers(bench: Bench) -> None:
    """50 no-op jobs in Docker, two at a time (needs the test bed)"""
    flags = ["--runtime=docker", f"--base_image={from_testbed('TESTBED_BASE_IMAGE')}"]
    bench.measure(CALIBAN, "run", *flags, "noop.py")
    image = bench.json("show", "2")["container"]
    job = [
        "docker",
        "run",
        "--rm",
        f"-v={bench.project}:/usr/app",
        image,
        "python",
        "noop.py",
        "--n",
    ]
    sweep = [CALIBAN, "run", *flags, "--parallel=2", *bench.config(n=50), "noop.py"]
    bench.compare({"xargs docker run": ["xargs", "-P2", "-n1", *job], "caliban run": sweep}, 3, 50)


def cluster(bench: Bench) -> None:
    """500 jobs on a control plane (needs the test bed), which a quota keeps from making pods"""
    namespaces = [f"bench-{os.urandom(4).hex()}" for _ in range(2)]
    for name in namespaces:
        bench.measure("kubectl", "create", "namespace", name)
        bench.measure("kubectl", "create", "quota", "none", "--hard=pods=0", f"--namespace={name}")
    run = [
        CALIBAN,
        "run",
        "--platform=kubernetes",
        *bench.config(n=500),
        f"--image_tag={from_testbed('TESTBED_BASE_IMAGE')}",
    ]
    try:
        bench.measure(*run, f"--namespace={namespaces[0]}", "--export=../job.json", "noop.py")
        create = ["kubectl", "create", *(f"--filename=../job_{n}.json" for n in range(500))]
        # This ends when the supervisor, having submitted them all, lets go of its seat.
        until_submitted = (
            f"{shlex.join(run)} --namespace={namespaces[1]} --detach noop.py; "
            + "flock $CALIBAN_HOME/launches/*/*/*.lock true"
        )
        bench.compare({"kubectl create": create, "caliban run": ["sh", "-c", until_submitted]}, 1)
        get = ["kubectl", "get", "jobs", "--output=json", f"--namespace={namespaces[1]}"]
        bench.compare({"kubectl get jobs": get, "caliban status": [CALIBAN, "status"]}, rounds=5)
        assert sum(job["status"] == "SUBMITTED" for job in bench.json("status")) == 500
    finally:
        bench.measure("kubectl", "delete", "namespace", *namespaces)


def from_testbed(variable: str) -> str:
    return os.environ.get(variable) or sys.exit(
        'Start the test bed; then eval "$(scripts/testbed env)".'
    )


BENCHMARKS = {
    function.__name__: function for function in (jobs, startup, dry_run, containers, cluster)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS), help="default: all")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    for name in names:
        print(BENCHMARKS[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            BENCHMARKS[name](Bench(Path(folder)))


if __name__ == "__main__":
    main()
