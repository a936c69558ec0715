"""What `nvidia-smi` says about this machine's GPUs."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from caliban.errors import CalibanError

_GPU_FIELDS = "index,uuid,name,memory.total,memory.used,utilization.gpu,mig.mode.current"
_APP_FIELDS = "gpu_uuid,pid,used_memory"
# In the output of `nvidia-smi -L`, a GPU's line is followed by one for each of its MIG instances.
_LISTED_UUID = re.compile(r"\(UUID: ((?:GPU|MIG)-[^)\s]+)\)")
_TIMEOUT = 30  # Seconds.


class Gpu(NamedTuple):
    number: str
    uuid: str
    name: str
    total_mb: float  # 0 where the driver does not say, as with unified memory.
    used_mb: float
    is_partitioned: bool = False  # With MIG. CUDA can then use only its instances.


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
            number, uuid, *name_parts, total, used, _, mig_mode = row
            name = ", ".join(name_parts)
            found.append(
                Gpu(number, uuid, name, _megabytes(total), _megabytes(used), mig_mode == "Enabled")
            )
    return found


def mig_instances(environ: Mapping[str, str]) -> dict[str, list[str]]:
    """The UUIDs of each GPU's MIG instances, by the UUID of the GPU. Raises CalibanError."""
    instances: dict[str, list[str]] = {}
    of_this_gpu: list[str] = []
    for uuid in _LISTED_UUID.findall(_run(environ, ["-L"], _TIMEOUT)):
        if uuid.startswith("GPU-"):
            of_this_gpu = instances[uuid] = []
        else:
            of_this_gpu.append(uuid)
    return instances


def apps(environ: Mapping[str, str], timeout: float = _TIMEOUT) -> list[App]:
    return [
        App(gpu_uuid=row[0], pid=int(row[1]), used_mb=_megabytes(row[2]))
        for row in _query(environ, f"--query-compute-apps={_APP_FIELDS}", timeout)
        if len(row) == 3 and row[1].isdigit()
    ]


def _query(environ: Mapping[str, str], query: str, timeout: float) -> list[list[str]]:
    output = _run(environ, [query, "--format=csv,noheader,nounits"], timeout)
    return [[field.strip() for field in line.split(",")] for line in output.splitlines()]


def _run(environ: Mapping[str, str], arguments: list[str], timeout: float) -> str:
    program = shutil.which("nvidia-smi", path=environ.get("PATH"))
    if not program:
        return ""
    try:
        result = subprocess.run(
            [program, *arguments],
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
    return result.stdout


def _megabytes(field: str) -> float:
    try:
        return float(field)
    except ValueError:  # Such as "[N/A]".
        return 0
