"""The first process of a pod that keeps its outputs and its log in the artifact store.

It downloads what an earlier pod or a parent left, runs the job's command, and uploads the log as it
grows and the outputs at the end. It exits with the command's code, whatever the store does. It is
in the job's own container, so the pod needs no sidecar, and the laptop may be closed.
"""

import importlib
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from caliban._os import files
from caliban.artifacts import POD_FOLDER, logs, outputs
from caliban.artifacts.bucket import Bucket, StoreError, StoreForbidden
from caliban.artifacts.logs import StoredLog
from caliban.artifacts.outputs import Entry, StoredOutputs
from caliban.errors import CalibanError
from caliban.image import entry
from caliban.runtime import processes

SETTINGS_VARIABLE = "CALIBAN_POD_SETTINGS"
REQUIREMENT = "obstore>=0.8"
# How many seconds to keep trying a store that is down.
_PATIENCE_FOR_INPUTS = 600
_PATIENCE_FOR_OUTPUTS = 60
_RESTART_NOTICE = b"\n[caliban: restarted]\n"


class Settings(NamedTuple):
    """What a pod is told, as a JSON object in `SETTINGS_VARIABLE`."""

    store: str
    log_key: str
    outputs_key: str
    receipt_key: str  # The object that says that the job's last pod has uploaded its outputs.
    writer_variable: str  # The variable that holds the pod's uid.
    interrupted_code: int  # The command's exit code if the platform interrupted it.
    kept: list[str]  # Regular expressions for the outputs to keep after a success. Empty for all.
    needs_outputs: bool  # Whether the job cannot run without what the store holds for it.
    lead_host: str | None  # Of a distributed job's pods, only this one uploads.


class _Output:
    """Passes what is written on to the cluster's log, and keeps a copy to upload."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(dir=POD_FOLDER)
        self.path = Path(name)
        self._copy = open(descriptor, "wb", buffering=0)  # noqa: SIM115 (open for the pod's life)
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            with suppress(OSError):  # A full disk must not block the job's output.
                self._copy.write(data)

    def say(self, message: str) -> None:
        self.write(f"[caliban: {message}]\n".encode(errors="replace"))

    def copy_from(self, pipe: IO[bytes]) -> None:
        while data := os.read(pipe.fileno(), 2**16):
            self.write(data)


class _Pod:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = Path(os.environ["CALIBAN_OUTPUT_DIR"])
        self._bucket = Bucket(settings.store)
        self._stored_outputs = StoredOutputs(self._bucket, settings.outputs_key)
        self._output = _Output()
        self._stored_log: StoredLog | None = None
        self._log_start = 0  # The offset in the stored log at which this pod's output begins.
        self._log_lock = threading.Lock()
        self._is_lead = settings.lead_host in (None, socket.gethostname())

    def run(self, command: list[str]) -> int:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(self._settings.interrupted_code))
        self._install_library()
        if not self._restore():
            return 1
        if self._is_lead:
            threading.Thread(target=self._upload_log_as_it_grows, daemon=True).start()
        code = self._run_command(command)
        if self._is_lead:
            self._save(code)
        return code

    def _install_library(self) -> None:
        if importlib.util.find_spec("obstore"):
            return
        folder = f"{POD_FOLDER}/packages"
        pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--retries=1"]
        done = subprocess.run(
            [*pip, "--only-binary=:all:", f"--target={folder}", REQUIREMENT],
            cwd=POD_FOLDER,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            self._output.say("pip could not install obstore. Add it to the image")
        sys.path.append(folder)
        importlib.invalidate_caches()

    def _restore(self) -> bool:
        """Returns whether the job may start."""
        if (self._folder / entry.CODE_LIST).exists():  # Its container has restarted in this pod.
            return True
        is_needed = self._settings.needs_outputs
        try:
            if not is_needed and not self._stored_outputs.entries():
                return True
            is_needed = True
            _keep_trying(self._download_outputs, _PATIENCE_FOR_INPUTS)
        except (CalibanError, OSError) as error:
            if is_needed:
                self._output.say(f"the job's earlier outputs could not be fetched. {error}")
                return False
            self._output.say(f"the job starts without any earlier outputs. {error}")
        return True

    def _download_outputs(self) -> None:
        entries = self._stored_outputs.entries()
        if entries is None:
            raise StoreForbidden(f"They are not in {self._bucket.url}, as this pod sees it.")
        self._stored_outputs.download(entries, self._folder)
        lines = "".join(f"./{each.path}\n" for each in entries)
        (self._folder / entry.KEEP_LIST).write_bytes(os.fsencode(lines))

    def _run_command(self, command: list[str]) -> int:
        processes.become_subreaper()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        signal.signal(signal.SIGTERM, lambda *_: _send_signal(process.pid, signal.SIGTERM))
        copier = threading.Thread(target=self._output.copy_from, args=[process.stdout], daemon=True)
        copier.start()
        code = _reap_until(process.pid)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        copier.join(timeout=1)  # A process that the script left behind may hold the pipe open.
        _kill_orphans()
        return code if code >= 0 else 128 - code

    def _upload_log_as_it_grows(self) -> None:
        began = time.monotonic()
        while True:
            time.sleep(logs.upload_interval(time.monotonic() - began))
            with suppress(StoreError):
                self._upload_log()

    def _upload_log(self) -> StoredLog:
        with self._log_lock:
            if self._stored_log is None:
                log = StoredLog(self._bucket, self._settings.log_key)
                self._bucket.delete([self._settings.receipt_key])  # An earlier pod's.
                if log.size:
                    log.append(_RESTART_NOTICE, logs.NOTICE)
                self._stored_log, self._log_start = log, log.size
            log = self._stored_log
            writer = os.environ[self._settings.writer_variable]
            log.append_file(self._output.path, log.size - self._log_start, writer)
            return log

    def _save(self, code: int) -> None:
        def save() -> None:
            self._upload_log()  # It goes first, since the platform's SIGKILL may be close.
            self._stored_outputs.upload(self._folder, self._outputs(has_succeeded=code == 0))
            self._bucket.put(self._settings.receipt_key, b"")
            if code != self._settings.interrupted_code:
                self._upload_log().finish()

        try:
            _keep_trying(save, _PATIENCE_FOR_OUTPUTS)
        except (CalibanError, OSError) as error:
            self._output.say(f"the job's outputs could not be uploaded. {error}")

    def _outputs(self, has_succeeded: bool) -> list[Entry]:
        """A job that has not succeeded may be started again, and then needs all of its files."""
        entry.clear_code(self._folder)
        paths = [path for path in files.walk(self._folder) if not path.startswith(".caliban-")]
        found = outputs.describe(self._folder, paths)
        if not has_succeeded or not self._settings.kept:
            return found
        patterns = [re.compile(pattern) for pattern in self._settings.kept]
        return [each for each in found if any(pattern.search(each.path) for pattern in patterns)]


def _send_signal(pid: int, number: int) -> bool:
    """Returns False if the process has gone, or is another user's."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reap_until(pid: int) -> int:
    """Returns that child's exit code. Orphans that end meanwhile are reaped too."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            return os.waitstatus_to_exitcode(status)


def _kill_orphans() -> None:
    """They would end with the container anyway, and must not change files during the upload."""
    while True:
        killed = [pid for pid in _children() if _send_signal(pid, signal.SIGKILL)]
        if not killed:
            return
        for pid in killed:
            os.waitpid(pid, 0)  # Its own children are then this process's.


def _children() -> list[int]:
    """The job's image need not have psutil."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It has just ended.
            if f"\nPPid:\t{os.getpid()}\n".encode() in Path(f"/proc/{name}/status").read_bytes():
                found.append(int(name))
    return found


def _keep_trying(action: Callable[[], None], seconds: float) -> None:
    deadline = None
    while True:
        try:
            return action()
        except StoreError as error:
            deadline = deadline or time.monotonic() + seconds
            if isinstance(error, StoreForbidden) or time.monotonic() > deadline:
                raise
        time.sleep(2)


def main() -> None:
    """The process's arguments are the job's command."""
    settings = Settings(**json.loads(os.environ.pop(SETTINGS_VARIABLE)))
    os._exit(_Pod(settings).run(sys.argv[1:]))  # Its threads may be waiting for the store.
