"""Where the files that belong to a history are kept.

    HOME/launches/HISTORY/HOST/LAUNCH.lock   The supervisor's lease.
    HOME/launches/HISTORY/HOST/LAUNCH.env    The launch's environment, while it has jobs to start.
    HOME/launches/HISTORY/LAUNCH.upload      The uploader's lock.
    HOME/copies/HISTORY/LAUNCH/JOB/          Copies of what is only in the artifact store.
    WORK/code/HISTORY/                       Frozen code.
    WORK/jobs/LAUNCH/JOB/                    A job's log and outputs.
    WORK/jobs/LAUNCH/guards/                 What stands in front of uv and the like on jobs' PATH.
    WORK/jobs/LAUNCH/git-templates/          What each job's own git repository is made from.

HISTORY and LAUNCH are their random tokens. WORK is the home, or the folder `caliban` in the
launch's `--work_dir`.
"""

from pathlib import Path

from caliban.config import home
from caliban.snapshot.code_spec import CodeSpec
from caliban.snapshot.store import Snapshot, SnapshotStore


def work_folder(work_dir: str | None) -> Path:
    return Path(work_dir, "caliban") if work_dir else home.path()


def snapshot_store(history_token: str, work_dir: str | None) -> SnapshotStore:
    return SnapshotStore(work_folder(work_dir) / "code" / history_token)


def snapshot(history_token: str, spec: CodeSpec) -> Snapshot:
    assert spec.code, "a recorded launch always has frozen code"
    store = snapshot_store(history_token, spec.work_dir)
    return Snapshot(store.root, spec.code, Path(spec.project), spec.subfolder)


def launch_folder(launch_token: str, work_dir: str | None) -> Path:
    return work_folder(work_dir) / "jobs" / launch_token


def git_templates(launch_token: str, work_dir: str | None) -> Path:
    return launch_folder(launch_token, work_dir) / "git-templates"


def leases_folder(history_token: str) -> Path:
    return home.path() / "launches" / history_token / home.host()


def upload_lock(history_token: str, launch_token: str) -> Path:
    return home.path() / "launches" / history_token / f"{launch_token}.upload"


def copies_folder(history_token: str) -> Path:
    return home.path() / "copies" / history_token


def deletion_lock() -> Path:
    return home.path() / "deletion.lock"
