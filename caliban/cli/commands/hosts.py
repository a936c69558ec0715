"""`caliban hosts`."""

from collections import Counter
from pathlib import Path
from typing import Any

from caliban.cli.args.parser import Invocation
from caliban.cli.output import jobs as job_output
from caliban.cli.output import tables, terminal
from caliban.cli.output.json_output import print_list
from caliban.client import Client
from caliban.client.hosts import Hardware, Host
from caliban.client.values import Selection
from caliban.config.typed import Config
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    forget: str | None
    yes: bool
    json: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    if flags.forget:
        return _forget(client, flags.forget, flags)
    hosts = client.hosts.describe(Path.cwd())
    if flags.json:
        print_list(map(_as_json, hosts))
    elif hosts:
        print(
            tables.table(
                ["HOST", "ANSWERS", "CORES", "GPUS", "FREE", "YOUR JOBS"], list(map(_row, hosts))
            )
        )
    else:
        print("No hosts yet. Name one with: caliban run --host NAME")
    for host in hosts:
        if host.problem:
            terminal.notice(printable(f"{host.name}: {host.problem}"))
    return 0


def _forget(client: Client, name: str, flags: Flags) -> int:
    ids = client.jobs.ids(client.hosts.unfinished_jobs(name))
    jobs = Selection(ids=ids)
    if not flags.yes:
        question = (
            f"Forget {name}? Nothing there is stopped or removed, and its logs and outputs can no "
            "longer be fetched."
        )
        job_output.confirm(client, jobs, len(ids), question, flags.json)
    client.hosts.forget(name)
    if flags.json:
        job_output.print_json(client.jobs.iterate(jobs))
    else:
        print(f"Forgot {name}, and gave up {phrases.plural(len(ids), 'unfinished job')} as lost.")
    return 0


def _row(host: Host) -> list[str]:
    jobs = phrases.counts(host.jobs) or "none"
    if host.hardware is None:
        return [host.name, "no", "", "", "", f"{jobs}, as last seen" if host.jobs else jobs]
    return [host.name, "yes", str(host.hardware.cores), *_gpu_cells(host.hardware), jobs]


def _gpu_cells(hardware: Hardware) -> list[str]:
    if not hardware.gpus:
        return ["unknown" if hardware.gpu_problem else "none", ""]
    models = Counter(gpu.name for gpu in hardware.gpus)
    free = ",".join(gpu.number for gpu in hardware.gpus if gpu.is_free)
    return [", ".join(f"{count} x {name}" for name, count in models.items()), free or "none"]


def _as_json(host: Host) -> dict[str, Any]:
    hardware = host.hardware
    gpus = None
    if hardware:
        gpus = [
            {"number": gpu.number, "name": gpu.name, "free": gpu.is_free} for gpu in hardware.gpus
        ]
    return {
        "host": host.name,
        "answers": hardware is not None,
        "problem": host.problem,
        "cores": hardware.cores if hardware else None,
        "gpus": gpus,
        "jobs": {str(status): count for status, count in host.jobs.items()},
    }
