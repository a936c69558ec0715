"""What `nvidia-smi` says about this machine's GPUs."""

import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from caliban.errors import CalibanError

_GPU_FIELDS = "index,uuid,name,memory.total,memory.used,utilization.gpu,mig.mode.current"
_APP_FIELDS = "gpu_uuid,pid,used_memory"
_TIMEOUT = 30


class Gpu(NamedTuple):
    number: str
    uuid: str
    name: str
    total_mb: float  # 0 where the driver does not say, as with unified memory.
    used_mb: float


class App(NamedTuple):
    gpu_uuid: str
    pid: int
    used_mb: float


def gpus(environ: Mapping[str, str]) -> list[Gpu]:
    """None are listed where there is no `nvidia-smi`. Raises CalibanError if it fails."""
    return [
        Gpu(row[0], row[1], ", ".join(row[2:-4]), _megabytes(row[-4]), _megabytes(row[-3]))
        for row in _query(environ, f"--query-gpu={_GPU_FIELDS}")
        if len(row) >= 7 and row[0].isdigit()
    ]


def apps(environ: Mapping[str, str]) -> list[App]:
    return [
        App(row[0], int(row[1]), _megabytes(row[2]))
        for row in _query(environ, f"--query-compute-apps={_APP_FIELDS}")
        if len(row) == 3 and row[1].isdigit()
    ]


def _query(environ: Mapping[str, str], query: str) -> list[list[str]]:
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if not program:
        return []
    try:
        done = subprocess.run(
            [program, query, "--format=csv,noheader,nounits"],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CalibanError(f"nvidia-smi did not answer: {error}") from error
    said = (done.stdout + done.stderr).strip()
    if done.returncode and "No devices were found" not in said:
        raise CalibanError(f"nvidia-smi failed: {said.partition(chr(10))[0]}")
    return [[field.strip() for field in line.split(",")] for line in done.stdout.splitlines()]


def _megabytes(field: str) -> float:
    return float(field) if field.replace(".", "", 1).isdigit() else 0
