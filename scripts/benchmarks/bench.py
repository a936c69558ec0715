"""A place to measure in."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

CALIBAN = str(Path(sys.executable).with_name("caliban"))
IMPORT_FLOOR = {"import sqlalchemy.orm": [sys.executable, "-c", "import sqlalchemy.orm"]}


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # At its peak. A child starts from this script's own, which is the floor.


class Bench:
    """A project with a script that does nothing, and a history of its own."""

    def __init__(self, folder: Path) -> None:
        self.home, self.project = folder / "home", folder / "project"
        self.project.mkdir()
        (self.project / "noop.py").write_text("")
        self.environ = {
            **{k: v for k, v in os.environ.items() if not k.startswith("CALIBAN_")},
            "CALIBAN_HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self.measure(CALIBAN, "run", "noop.py")  # Creates the history, and warms the caches.

    def start(self, *command: str, **streams: Any) -> subprocess.Popen:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.project, env=self.environ, **quiet | streams)

    def measure(self, *command: str, lines: int = 0, **streams: Any) -> Cost:
        """The command reads the numbers up to `lines`."""
        with tempfile.TemporaryFile("w+") as numbers, tempfile.TemporaryFile("w+") as errors:
            numbers.writelines(f"{number}\n" for number in range(lines))
            numbers.seek(0)
            began = time.perf_counter()
            process = self.start(*command, stdin=numbers, stderr=errors, **streams)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                errors.seek(0)
                sys.exit(f"{command} failed:\n{errors.read()}")
        return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))

    def compare(self, commands: dict[str, list[str]], rounds: int, lines: int = 0) -> None:
        """The first command is the yardstick. They take turns, so that drift touches all alike."""
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                times[name].append(self.measure(*command, lines=lines).seconds)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        yardstick = next(iter(medians.values()))
        for name, seconds in medians.items():
            show(name, seconds, f"{seconds / yardstick:.2f}x")

    def report(self, name: str, *command: str) -> None:
        seconds, megabytes = self.measure(*command)
        show(name, seconds, f"{megabytes:.0f} MB")

    def json(self, command: str, *words: str) -> Any:
        words = (CALIBAN, command, "--json", *words)
        return json.loads(subprocess.check_output(words, cwd=self.project, env=self.environ))

    def config(self, **sizes: int) -> list[str]:
        path = self.project.with_name("sweep.json")
        path.write_text(json.dumps({key: list(range(size)) for key, size in sizes.items()}))
        return ["--experiment_config", str(path)]


def show(name: str, seconds: float, note: str = "") -> None:
    print(f"  {name:<28}{seconds:8.3f} s  {note}", flush=True)


def from_testbed(variable: str) -> str:
    advice = 'Start the test bed; then eval "$(scripts/testbed env)".'
    return os.environ.get(variable) or sys.exit(advice)
