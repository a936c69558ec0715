"""The stored form of a snapshot, which every release must agree on."""

import errno
import fcntl
import hashlib
import os

from caliban._os import locks
from caliban.snapshot import scan
from caliban.snapshot.manifest import FrozenFile
from caliban.snapshot.store import Snapshot, SnapshotStore

CONTENT_DIGEST = hashlib.sha256(b"true").hexdigest()
FORMAT_1 = (
    '{"aliases": {"go": "bin/run.sh"}, '
    f'"files": {{"bin/run.sh": ["{CONTENT_DIGEST}", 4, true]}}, '
    '"folders": ["bin", "logs"], "format": 1, "linked": [".env"], "outputs": ["logs"]}'
).encode()


def test_a_manifest_is_stored_in_format_1_under_its_digest(workspace):
    (workspace.project / "job.py").unlink()
    workspace.write("bin/run.sh", "true", mode=0o755)
    workspace.write("logs/old.txt")
    workspace.write(".env")
    (workspace.project / "go").symlink_to("bin/run.sh")
    store = SnapshotStore(workspace.root / "store")
    with store.lock():
        digest = store.freeze(scan.scan_project(workspace.project)).digest()

    assert digest == hashlib.sha256(FORMAT_1).hexdigest()
    assert (store.root / "manifests" / digest).read_bytes() == FORMAT_1
    assert (store.root / "contents" / CONTENT_DIGEST).read_bytes() == b"true"
    file = store.manifest(digest).files["bin/run.sh"]
    assert isinstance(file, FrozenFile)
    assert (file.digest, file.size, file.executable) == (CONTENT_DIGEST, 4, True)


def test_released_plug_ins_can_still_read_the_stores_folder(tmp_path):
    assert Snapshot(tmp_path / "store", "digest", tmp_path).vault == tmp_path / "store"


def test_a_store_on_a_filesystem_without_locks_keeps_its_lock_in_the_home(workspace, monkeypatch):
    store = SnapshotStore(workspace.root / "lustre")
    real_flock = fcntl.flock

    def flock(descriptor, mode):
        if os.path.samestat(os.fstat(descriptor), os.stat(store.root / "lock")):
            raise OSError(errno.ENOSYS, "Function not implemented")
        real_flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)
    with store.lock(exclusive=True):
        (lock,) = workspace.home.glob("code-*.lock")
        assert locks.is_held(lock)
