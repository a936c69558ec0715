#!/usr/bin/env python3
"""Runs sweeps while it kills Caliban's processes and races its commands, and then judges it.

It judges from what the jobs themselves write down. Run it with the Python that Caliban is installed
in. All but `local` need the test bed. The seed fixes its choices, though not their timing.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

CALIBAN = str(Path(sys.executable).with_name("caliban"))
JOB = """
import os, sys, time
def note(what):
    with open(os.environ["EVIDENCE"], "a") as evidence:
        evidence.write(f"{os.environ['CALIBAN_JOB_ID']} {what}\\n")
note("started")
time.sleep(0.4)
note("exits " + sys.argv[2])
os._exit(int(sys.argv[2]))
"""
# What the command line of each kind of victim holds.
VICTIMS = {
    "command": f"{CALIBAN} ",
    "supervisor": "launch.supervisor",
    "keeper": "local.keeper",
    "job": "python job.py",
}
UNFINISHED = ("QUEUED", "SUBMITTING", "SUBMITTED", "RUNNING")


class Chaos:
    def __init__(self, folder: Path, where: str, seed: int) -> None:
        self._chance, self._where = random.Random(seed), where
        self._home, self._project = folder / "home", folder / "project"
        self._evidence = folder / "evidence/notes"
        for made in (self._project, self._evidence.parent):
            made.mkdir()
        self._evidence.touch()
        (self._project / "job.py").write_text(JOB)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environ = {**os.environ, "CALIBAN_HOME": str(self._home), "PATH": path}
        self._environ.pop("CALIBAN_DB_URL", None)
        self._flags = [
            f"--env=EVIDENCE={self._evidence}",
            "--nogpu",
            "--grace=1",
            *self._flags_for(where),
        ]
        self._commands: list[subprocess.Popen[bytes]] = []
        self._deleted: list[dict] = []
        self.kills: Counter[str] = Counter()

    def rage(self, kills: int) -> None:
        self._caliban("run", *self._flags, "job.py", "--", "--exit", "0")  # Builds any image.
        while self.kills.total() < kills:
            self._commands = [command for command in self._commands if command.poll() is None]
            if len(self._commands) < 3:
                self._start_something()
            time.sleep(self._chance.uniform(0, 0.7))
            self._kill_something()

    def calm(self) -> list[dict]:
        """Let every job end. Returns all that the history has, or had when it was deleted."""
        for command in self._commands:
            command.kill()
            command.wait()
        deadline = time.monotonic() + 600
        while True:
            jobs = json.loads(self._caliban("status", "--json"))
            is_calm = not any(job["status"] in UNFINISHED for job in jobs) and not self._strays()
            if is_calm or time.monotonic() > deadline:
                return jobs + self._deleted
            self._caliban("resume")

    def faults(self, jobs: list[dict]) -> Iterator[str]:
        notes = [line.split() for line in self._evidence.read_text().splitlines()]
        starts = Counter(int(note[0]) for note in notes if note[1] == "started")
        exits = {int(note[0]): int(note[2]) for note in notes if note[1] == "exits"}
        recorded = {job["id"]: job for job in jobs}
        yield from (f"job {n} ran unrecorded" for n in starts.keys() - recorded.keys())
        yield from (f"job {n} ran {count} times" for n, count in starts.items() if count > 1)
        for n, job in recorded.items():
            claims_an_exit = job["status"] == "SUCCEEDED" or job["reason"] == "exit_code"
            if job["status"] in UNFINISHED or (claims_an_exit and job["exit_code"] != exits.get(n)):
                yield f"job {n} is {job['status']}, but its own exit was {exits.get(n)}"
        yield from (f"{stray} is left" for stray in self._strays())
        with closing(sqlite3.connect(self._home / "history.db")) as database:
            if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                yield "the history is damaged"

    def _start_something(self) -> None:
        jobs = json.loads(self._caliban("status", "--json", "--max_jobs=30") or "[]")
        group = self._chance.choice([job["xgroup"] for job in jobs] or ["none"])
        sweep = [
            "run",
            *self._flags,
            "--parallel=3",
            "--retries=1",
            "--sweep=exit=0,3,0,0",
            "job.py",
        ]
        others = [
            ["resume"],
            ["resume"],
            ["stop", "-y", "-g", group],
            ["resubmit", "-y", "-g", group],
            ["gc"],
        ]
        is_idle = sum(job["status"] in UNFINISHED for job in jobs) < 8
        if self._chance.random() < 0.05:  # It is never killed, so that we know what it took.
            self._deleted += json.loads(
                self._caliban("delete", "-y", "--json", "-g", group) or "[]"
            )
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for words in [self._chance.choice(others), *[sweep] * is_idle]:
            self._commands.append(
                subprocess.Popen([CALIBAN, *words], cwd=self._project, env=self._environ, **quiet)
            )

    def _kill_something(self) -> None:
        found = [
            (kind, it)
            for it, line in self._processes()
            for kind in VICTIMS
            if VICTIMS[kind] in line
        ]
        if found:
            kind = self._chance.choice(sorted({kind for kind, _ in found}))
            with suppress(psutil.Error):
                self._chance.choice([it for its, it in found if its == kind]).kill()
                self.kills[kind] += 1

    def _processes(self) -> Iterator[tuple[psutil.Process, str]]:
        """Only those that this run started."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                if variables.get("CALIBAN_HOME") == str(self._home) or variables.get(
                    "EVIDENCE"
                ) == str(self._evidence):
                    yield process, " ".join(process.cmdline())

    def _strays(self) -> list[str]:
        listing = {
            "docker": ["docker", "ps", "--all", "--format={{.Names}}"],
            "kubernetes": [
                "kubectl",
                "get",
                "pods",
                "-oname",
                "--field-selector=status.phase=Running",
            ],
            "slurm": ["squeue", "--noheader", "--format=%j"],
        }
        names = (
            subprocess.check_output(listing[self._where], text=True).split()
            if self._where in listing
            else []
        )
        launches = [folder.name for folder in self._home.glob("jobs/*")]
        return [line for _, line in self._processes()] + [
            n for n in names if any(it in n for it in launches)
        ]

    def _flags_for(self, where: str) -> list[str]:
        shared, image = (
            str(self._evidence.parent),
            f"--base_image={os.environ.get('TESTBED_BASE_IMAGE')}",
        )
        mounted = {"name": "main", "volumeMounts": [{"name": "notes", "mountPath": shared}]}
        pod = {
            "volumes": [{"name": "notes", "hostPath": {"path": shared}}],
            "containers": [mounted],
        }
        (self._project / "pod.json").write_text(json.dumps(pod))
        cluster = [
            "--pod_template=pod.json",
            "--cpus=0.05",
            f"--registry={os.environ.get('TESTBED_REGISTRY')}",
        ]
        return {
            "local": [],
            "docker": ["--runtime=docker", image, f"--mount={shared}:{shared}"],
            "kubernetes": ["--platform=kubernetes", image, *cluster],
            "slurm": ["--platform=slurm"],
        }[where]

    def _caliban(self, *words: str) -> str:
        how = {"cwd": self._project, "env": self._environ, "stdin": subprocess.DEVNULL}
        return subprocess.run([CALIBAN, *words], capture_output=True, text=True, **how).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--where", choices=["local", "docker", "kubernetes", "slurm"], default="local"
    )
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if flags.where != "local" and not {"TESTBED_REGISTRY", "SLURM_CONF"} <= os.environ.keys():
        parser.error('start the whole test bed, and then: eval "$(scripts/testbed env)"')
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        chaos = Chaos(Path(folder), flags.where, flags.seed)
        chaos.rage(flags.kills)
        faults = list(chaos.faults(jobs := chaos.calm()))
    print(f"Kills: {dict(chaos.kills)}. Jobs: {dict(Counter(job['status'] for job in jobs))}.")
    print("\n".join(faults) or "No faults.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
