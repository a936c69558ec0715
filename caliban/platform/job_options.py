"""Options that mean the same on every platform that declares them."""

import re
from collections.abc import Mapping

from caliban import options
from caliban.errors import UsageError
from caliban.options import Option, Options
from caliban.states import DEFAULT_GRACE


def _variable(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.-]*(=[^\0]*)?", typed, re.ASCII):
        raise ValueError("expected NAME=VALUE, or NAME alone to pass this shell's value")
    return typed


ENV = Option(
    "env",
    "Set a variable in each job. K=V is stored; K alone passes this shell's value, never stored.",
    _variable,
    "K[=V]",
    repeatable=True,
    accumulates=True,
)
TIMEOUT = Option(
    "timeout", "Fail a job that runs for longer than this.", options.positive_duration, "90s|30m|2h"
)
GRACE = Option(
    "grace",
    "Time from SIGTERM to SIGKILL when a job is ended (10s).",
    options.duration,
    "TIME",
    DEFAULT_GRACE,
)
GPUS = Option(
    "gpus", "GPUs for each job; 0.5 shares one locally.", options.number, "N", rivals=("nogpu",)
)
NOGPU = Option("nogpu", "Give the jobs no GPU.", rivals=("gpus",))
IN_PLACE = Option(
    "in_place", "Run in the project folder itself; freeze the code only for the record."
)
CPUS = Option("cpus", "Cores for each job.", options.positive_number, "N")
MEMORY = Option("memory", "Memory for each job.", options.size, "8G")


def requested_gpus(given: Options) -> float | None:
    """None when the user left it to the platform."""
    gpus: float | None = given["gpus"]
    if given["nogpu"] and gpus:
        raise UsageError(f"--nogpu and --gpus {gpus:g} disagree. Drop one.")
    return 0 if given["nogpu"] else gpus


def split_env(given: Options, environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The variables to store, and the names of those that come from the launch's environment."""
    latest = {typed.partition("=")[0]: typed for typed in given["env"]}
    stored = {name: typed.partition("=")[2] for name, typed in latest.items() if "=" in typed}
    passed = [name for name in latest if name not in stored]
    for name in passed:
        if name not in environ:
            raise UsageError(f"--env {name}: this shell has no such variable. Export it first.")
    return stored, passed
