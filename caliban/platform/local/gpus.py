"""Shares this machine's GPUs between the jobs of all of a user's sweeps.

The sweeps coordinate through files in one folder, which they change only under its lock:

- `JOB.claim` says which GPUs a job has. It counts for as long as that job is alive, so nothing
  needs repair after a crash.
- `TIME-PID.ticket` is the place in the queue of a sweep that is waiting, and lists the GPUs that it
  waits for. Sweeps that came later keep off those, so small jobs cannot starve a big one. A ticket
  counts for as long as its own lock is held.
"""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from caliban._os import files, locks
from caliban.config import home
from caliban.errors import CalibanError
from caliban.platform.api import Busy, Reason
from caliban.runtime import nvidia, orphans, processes
from caliban.runtime.paths import JobPaths

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_NO_DEVICES = ("", "-1", "NoDevFiles", "none", "void")  # Values of it that hide every GPU.
_FOLDER_LOCK = "turnstile"
# How often to ask nvidia-smi while waiting for other programs to free a GPU.
_SECONDS_BETWEEN_QUERIES = 3.0


class Pool(NamedTuple):
    """The GPUs that a sweep may use."""

    # From the name that claims use for each GPU, to the name that CUDA knows it by.
    devices: dict[str, str]
    problem: str | None = None  # Why nvidia-smi could not be asked.
    names: Mapping[str, str] = MappingProxyType({})  # Each GPU's model, where that is known.


def find_pool(environ: Mapping[str, str]) -> Pool:
    """The GPUs in CUDA_VISIBLE_DEVICES if that is set, or else every GPU or MIG instance."""
    visible = environ.get(VISIBLE_DEVICES)
    if visible is not None and visible.strip() in _NO_DEVICES:
        return Pool({})
    try:
        gpus, problem = nvidia.gpus(environ), None
        has_mig = any(gpu.is_partitioned for gpu in gpus)
        instances = nvidia.mig_instances(environ) if has_mig else {}
    except CalibanError as error:
        gpus, instances, problem = [], {}, str(error)
    names = {}
    for gpu in gpus:
        usable = instances.get(gpu.uuid, []) if gpu.is_partitioned else [gpu.number]
        names.update(dict.fromkeys(usable, gpu.name))
    if visible is None:
        return Pool({device: device for device in names}, problem, names)
    devices = {}
    for device in map(str.strip, visible.split(",")):
        if device.startswith("-"):  # CUDA stops reading here.
            break
        if device:
            # A GPU may be named by the start of its UUID. Claims use its number, so that two
            # sweeps which name it differently still see each other's.
            numbers = [gpu.number for gpu in gpus if gpu.uuid.startswith(device)]
            devices[numbers[0] if numbers else device] = device
    return Pool(devices, problem, names)


def shares_that_fit(share: float, room: float = 1) -> int:
    """How many times a share of a GPU fits into `room`, allowing for rounding errors."""
    return int(room / share + 1e-6)


class _Claims(NamedTuple):
    """What the jobs that are alive have claimed."""

    used_shares: Mapping[str, float]  # For each GPU. It is 0 for one with no claim.
    job_names: Collection[str]


class _Ticket(NamedTuple):
    path: Path
    descriptor: int  # It holds the ticket's lock.


class Slots:
    """One sweep's access to the GPUs."""

    def __init__(
        self, folder: Path, pool: Pool, busy_share: float, environ: Mapping[str, str]
    ) -> None:
        self._folder = folder
        self._pool = pool
        self._busy_share = busy_share
        self._environ = environ
        self._ticket: _Ticket | None = None
        self._was_asked_recently = False
        self._used_by_other_programs: set[str] = set()
        self._next_query_at = 0.0

    @classmethod
    def of_this_host(cls, pool: Pool, busy_share: float, environ: Mapping[str, str]) -> "Slots":
        return cls(home.path() / "gpus" / home.host(), pool, busy_share, environ)

    def free_devices(self) -> list[str]:
        """The GPUs that neither a job of ours nor another program is using. Raises Busy."""
        if not self._pool.devices:
            return []
        self._folder.mkdir(parents=True, exist_ok=True)
        with locks.holding(self._folder / _FOLDER_LOCK):
            claims = self._read_claims(excluding="")
        busy = self._find_used_by_other_programs(claims)
        return [device for device in self._free_slots(claims, 1, 1) if device not in busy]

    def claim(self, name: str, job_folder: Path, gpus: float, workers: int = 1) -> list[str]:
        """Claim `gpus` for each worker of a job, and return the names that CUDA knows them by.

        The caller must hold the lock on the job's journal. If too few are free, this joins the
        queue and raises Busy.
        """
        self._was_asked_recently = True
        share = min(gpus, 1)
        slots_needed = math.ceil(gpus) * workers
        self._folder.mkdir(parents=True, exist_ok=True)
        with locks.holding(self._folder / _FOLDER_LOCK):
            claims = self._read_claims(excluding=name)
            reserved = self._reserved_by_earlier_tickets()
            free = self._free_slots(claims, share, slots_needed)
            free = [device for device in free if device not in reserved]
            if len(free) >= slots_needed and time.monotonic() >= self._next_query_at:
                self._used_by_other_programs = self._find_used_by_other_programs(claims)
            free = [device for device in free if device not in self._used_by_other_programs]
            if len(free) < slots_needed:
                gpus_needed = math.ceil(slots_needed * share)
                self._join_queue(gpus_needed)
                raise Busy(self._waiting_message(gpus_needed), Reason.WAITING_FOR_GPU)
            chosen = free[:slots_needed]
            claim = {"folder": str(job_folder), "devices": chosen, "share": share}
            files.write_atomically(self._folder / f"{name}.claim", json.dumps(claim).encode())
            self.leave_queue()
        return [self._pool.devices[device] for device in chosen]

    def leave_queue_if_idle(self) -> None:
        """Leave the queue if no job has asked since the last call, as happens if it is stopped."""
        if not self._was_asked_recently:
            self.leave_queue()
        self._was_asked_recently = False

    def leave_queue(self) -> None:
        if self._ticket:
            os.close(self._ticket.descriptor)
            self._ticket = None
        self._next_query_at = 0.0

    def _read_claims(self, excluding: str) -> _Claims:
        """This also deletes the claims that no longer count, and that of the job `excluding`."""
        used_shares: dict[str, float] = defaultdict(float)
        job_names = set()
        for path in self._folder.glob("*.claim"):
            claim = json.loads(path.read_bytes() or "null")  # A power cut can leave it empty.
            name = path.stem
            if (
                claim is None
                or name == excluding
                or not orphans.is_running(JobPaths(Path(claim["folder"])), name)
            ):
                path.unlink()
                continue
            job_names.add(name)
            for device in claim["devices"]:
                used_shares[device] += claim["share"]
        return _Claims(used_shares, job_names)

    def _free_slots(self, claims: _Claims, share: float, limit: int) -> list[str]:
        """Each GPU, once for every `share` that it has room for (up to `limit`), emptiest first."""
        slots = []
        for device in self._pool.devices:
            used = claims.used_shares[device]
            for earlier_slots in range(min(limit, shares_that_fit(share, room=1 - used))):
                slots.append((used + earlier_slots * share, device))
        slots.sort(key=lambda slot: slot[0])
        return [device for _, device in slots]

    def _reserved_by_earlier_tickets(self) -> set[str]:
        reserved = set()
        for path in sorted(self._folder.glob("*.ticket")):
            if self._ticket and path == self._ticket.path:
                break
            if locks.is_held(path):
                reserved.update(path.read_text().split())
            else:
                path.unlink()
        return reserved

    def _join_queue(self, gpus_needed: int) -> None:
        """Take a ticket, or keep the one that we have, and write in it what we wait for."""
        if not self._ticket:
            path = self._folder / f"{time.time_ns():020}-{os.getpid()}.ticket"
            self._ticket = _Ticket(path, locks.open_lock(path))
            locks.try_lock(self._ticket.descriptor)
        wanted = [
            device for device in self._pool.devices if device not in self._used_by_other_programs
        ]
        if len(wanted) < gpus_needed:
            wanted = []  # A job that must wait for another program should not hold up other jobs.
        os.ftruncate(self._ticket.descriptor, 0)
        os.write(self._ticket.descriptor, " ".join(wanted).encode())
        if self._used_by_other_programs and time.monotonic() >= self._next_query_at:
            self._next_query_at = time.monotonic() + _SECONDS_BETWEEN_QUERIES

    def _waiting_message(self, gpus_needed: int) -> str:
        wanted = "a GPU" if gpus_needed == 1 else f"{gpus_needed} GPUs"
        if not self._used_by_other_programs:
            return f"Waiting for {wanted}."
        devices = ", ".join(sorted(self._used_by_other_programs))
        return f"Waiting for {wanted}: other programs are using GPU {devices}."

    def _find_used_by_other_programs(self, claims: _Claims) -> set[str]:
        """The GPUs on which programs other than our jobs hold too much memory. Raises Busy."""
        if self._pool.problem:
            return set()
        try:
            gpus = [gpu for gpu in nvidia.gpus(self._environ) if gpu.number in self._pool.devices]
            has_our_jobs = any(claims.used_shares[gpu.number] for gpu in gpus)
            apps = nvidia.apps(self._environ) if has_our_jobs else []
        except CalibanError as error:
            raise Busy(f"Waiting for a GPU: {error}", Reason.WAITING_FOR_GPU) from error
        other_apps = [app for app in apps if _is_another_program(app.pid, claims.job_names)]
        busy = set()
        for gpu in gpus:
            if claims.used_shares[gpu.number]:
                used_mb = sum(app.used_mb for app in other_apps if app.gpu_uuid == gpu.uuid)
            else:
                used_mb = gpu.used_mb  # None of our jobs is on it, so all of that is others'.
            if gpu.total_mb and used_mb > gpu.total_mb * self._busy_share:
                busy.add(gpu.number)
        return busy


def _is_another_program(pid: int, our_job_names: Collection[str]) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        for ancestor in (process, *process.parents()):
            with suppress(psutil.AccessDenied):
                if processes.job_name(ancestor) in our_job_names:
                    return False
    except psutil.NoSuchProcess:
        return False  # Inside a container, nvidia-smi gives our own jobs pids that we cannot see.
    return True
