"""Benchmarks of `--host`, through a relay that adds 100 ms to each round trip."""

import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.bench import Bench, show
from caliban.hosts import wire
from chaos_harness.lab import Lab
from chaos_harness.proxy import Proxy
from script_support import CALIBAN

_DELAY = 0.1
_FILES = 2_000
_ROUNDS = 5
_JOB = "import sys, time; open(sys.argv[1], 'w').write(str(time.time()))\n"


@contextmanager
def _slow_network(bench: Bench, *hosts: str) -> Iterator[tuple[Lab, list[Proxy]]]:
    with ExitStack() as cleanup:
        lab = Lab(bench.project.parent, cleanup)
        relays = [lab.route_through_proxy(host, _DELAY) for host in hosts]
        for relay in relays:
            cleanup.callback(relay.close)
        bench.environ["PATH"] = f"{lab.bin}{os.pathsep}{bench.environ['PATH']}"
        yield lab, relays


def _show_requests(bench: Bench, lab: Lab, name: str, command: list[str]) -> None:
    """Print the requests that a command sends to hosts. Each of them is one exchange."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = Path(folder, "ssh")
        recorder.write_text(f'#!/bin/sh\ntee "$0.$$" | {shlex.quote(str(lab.bin / "ssh"))} "$@"\n')
        recorder.chmod(0o755)
        bench.measure("env", f"PATH={folder}{os.pathsep}{bench.environ['PATH']}", *command)
        kinds = [kind for path in Path(folder).glob("ssh.*") for kind in _request_kinds(path)]
    print(f"  {name:<28}{len(kinds):8d}    {', '.join(kinds)}", flush=True)


def _request_kinds(recording: Path) -> Iterator[str]:
    with open(recording, "rb") as sent:
        for _ in range(2):  # These lines start the agent, and the first request goes with them.
            sent.readline()
        while sent.peek():
            frame = wire.read(sent.read)
            if frame:
                yield frame.kind


def host_launch(bench: Bench) -> None:
    """From a one-line edit among 2,000 files until a job starts on a host (needs the test bed)"""
    for number in range(_FILES):
        path = bench.project / f"package{number // 50}/module{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"# {os.urandom(1000).hex()}\n")
    (bench.project / "job.py").write_text(_JOB)
    with _slow_network(bench, "gpu1") as (lab, (relay,)):
        started, copy = lab.shared / "started", lab.shared / "copy"

        def by_hand(ssh: str) -> list[str]:
            job = shlex.quote(f"cd {copy} && python3 job.py {started}")
            return ["sh", "-c", f"rsync -a -e '{ssh}' ./ gpu1:{copy} && {ssh} gpu1 {job}"]

        run = [CALIBAN, "run", "--host=gpu1", "job.py", "--", str(started)]
        commands = {
            "rsync and ssh": by_hand("ssh -oControlPath=none"),
            "caliban run": run,
            "the same, connection shared": by_hand("ssh"),
            "caliban run, not connected": run,
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        sent = {}
        for round_number in range(_ROUNDS + 1):  # The first round only warms up.
            for name, command in commands.items():
                if name == "caliban run, not connected":
                    lab.close_connections()
                before = relay.bytes_sent
                seconds = _time_to_start(bench, command, started)
                sent[name] = relay.bytes_sent - before
                if round_number:
                    times[name].append(seconds)
        baseline = statistics.median(times["rsync and ssh"])
        for name in commands:
            seconds = statistics.median(times[name])
            show(name, seconds, f"{seconds / baseline:.2f}x, {sent[name] / 1000:.0f} kB sent")
        _show_requests(bench, lab, "exchanges, with --detach", [*run[:2], "--detach", *run[2:]])
        bench.measure(CALIBAN, "wait")


def _time_to_start(bench: Bench, command: list[str], started: Path) -> float:
    """The host has this machine's clock."""
    with open(bench.project / "job.py", "a") as job:
        job.write(f"# {time.time()}\n")
    began = time.time()
    bench.measure(*command)
    return float(started.read_text()) - began


def host_status(bench: Bench) -> None:
    """status of 1,000 unfinished jobs on each of two hosts (needs the test bed)"""
    (bench.project / "wait.sh").write_text("exec sleep 3600\n")
    with _slow_network(bench, "gpu1", "login") as (lab, _):
        try:
            for host in ("gpu1", "login"):
                flags = [f"--host={host}", f"--xgroup={host}", "--detach", *bench.config(n=1000)]
                bench.measure(CALIBAN, "run", *flags, "wait.sh")
            commands = {
                "ssh HOST true": ["ssh", "gpu1", "true"],
                "status, from the history": [CALIBAN, "status", "--cached"],
                "status, one host": [CALIBAN, "status", "--xgroup=gpu1"],
                "status, two hosts": [CALIBAN, "status"],
            }
            bench.compare(commands, rounds=_ROUNDS)
            _show_requests(bench, lab, "exchanges, one host", commands["status, one host"])
            _show_requests(bench, lab, "exchanges, two hosts", commands["status, two hosts"])
        finally:
            bench.measure(CALIBAN, "stop", "--yes")
