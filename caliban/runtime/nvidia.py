"""What `nvidia-smi` says about this machine's GPUs."""

import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from caliban.errors import CalibanError

_GPU_FIELDS = "index,uuid,name,memory.total,memory.used,utilization.gpu,mig.mode.current"
_APP_FIELDS = "gpu_uuid,pid,used_memory"
_TIMEOUT = 30  # Seconds.


class Gpu(NamedTuple):
    number: str
    uuid: str
    name: str
    total_mb: float  # 0 where the driver does not say, as with unified memory.
    used_mb: float


class App(NamedTuple):
    """A process that is using a GPU."""

    gpu_uuid: str
    pid: int
    used_mb: float


def gpus(environ: Mapping[str, str]) -> list[Gpu]:
    """The list is empty if there is no `nvidia-smi`. Raises CalibanError if that fails."""
    found = []
    for row in _query(environ, f"--query-gpu={_GPU_FIELDS}", _TIMEOUT):
        if len(row) >= 7 and row[0].isdigit():  # Other lines are warnings.
            # A name may hold commas, which nvidia-smi does not quote.
            number, uuid, *name_parts, total, used, _, _ = row
            name = ", ".join(name_parts)
            found.append(Gpu(number, uuid, name, _megabytes(total), _megabytes(used)))
    return found


def apps(environ: Mapping[str, str], timeout: float = _TIMEOUT) -> list[App]:
    return [
        App(gpu_uuid=row[0], pid=int(row[1]), used_mb=_megabytes(row[2]))
        for row in _query(environ, f"--query-compute-apps={_APP_FIELDS}", timeout)
        if len(row) == 3 and row[1].isdigit()
    ]


def _query(environ: Mapping[str, str], query: str, timeout: float) -> list[list[str]]:
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if not program:
        return []
    try:
        result = subprocess.run(
            [program, query, "--format=csv,noheader,nounits"],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CalibanError(f"nvidia-smi did not answer: {error}") from error
    output = (result.stdout + result.stderr).strip()
    if result.returncode and "No devices were found" not in output:
        first_line, _, _ = output.partition("\n")
        raise CalibanError(f"nvidia-smi failed: {first_line}")
    return [[field.strip() for field in line.split(",")] for line in result.stdout.splitlines()]


def _megabytes(field: str) -> float:
    try:
        return float(field)
    except ValueError:  # Such as "[N/A]".
        return 0
