"""Measures what a job uses of the processor, of memory and of GPU memory."""

import math
import resource
import shutil
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from caliban.errors import CalibanError

_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# Seconds between looks at the GPUs. The interval doubles from the first to the last.
_FIRST_GPU_INTERVAL = 2.0
_LAST_GPU_INTERVAL = 30.0
_NVIDIA_SMI_TIMEOUT = 5.0  # The job cannot be stopped meanwhile.


class Usage(NamedTuple):
    """What a job used, in seconds and bytes. Each is None where it is not known."""

    cpu_time: float | None = None
    peak_memory: int | None = None
    gpu_memory: int | None = None


class ProcessUsage:
    """Adds up what the kernel reports of each process that the shim collects.

    A report includes the processes that the collected one had waited for.
    """

    def __init__(self) -> None:
        self.cpu_time = 0.0
        self._largest_rss = 0

    def add(self, report: resource.struct_rusage) -> None:
        self.cpu_time += report.ru_utime + report.ru_stime
        self._largest_rss = max(self._largest_rss, report.ru_maxrss)

    @property
    def peak_memory(self) -> int | None:
        """The peak resident memory of the largest process, in bytes.

        Linux starts a process's peak at that of its parent. So for a job that stayed smaller than
        its shim, the number is the shim's, and the job's own is not known.
        """
        if self._largest_rss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            return None
        return self._largest_rss * _BYTES_PER_RSS_UNIT


class GpuMemorySampler:
    """Asks `nvidia-smi` now and then how much the job's processes hold, and keeps the most."""

    def __init__(self, job_name: str, environ: Mapping[str, str]) -> None:
        self.peak: int | None = None
        self._job_name = job_name
        self._environ = environ
        self._interval = _FIRST_GPU_INTERVAL
        self._next_sample = time.monotonic() + self._interval

    def seconds_until_due(self) -> float:
        return max(0, self._next_sample - time.monotonic())

    def sample_if_due(self) -> None:
        if time.monotonic() < self._next_sample:
            return
        has_no_gpus = self._environ.get("CUDA_VISIBLE_DEVICES") == ""
        if has_no_gpus or not shutil.which("nvidia-smi", path=self._environ.get("PATH")):
            self._next_sample = math.inf
            return
        self._interval = min(2 * self._interval, _LAST_GPU_INTERVAL)
        try:
            self._sample()
        except CalibanError:  # The driver is broken or slow, so it is asked as seldom as we can.
            self._interval = _LAST_GPU_INTERVAL
        self._next_sample = time.monotonic() + self._interval

    def _sample(self) -> None:
        from caliban.runtime import nvidia, processes

        apps = nvidia.apps(self._environ, _NVIDIA_SMI_TIMEOUT)
        megabytes = sum(
            app.used_mb for app in apps if processes.has_job_name(app.pid, self._job_name)
        )
        if megabytes:
            self.peak = max(self.peak or 0, round(megabytes * 2**20))
