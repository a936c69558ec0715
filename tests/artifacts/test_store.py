"""Code, logs and outputs in each kind of store, with no history and no job."""

import json
import os
import subprocess
import sys
from base64 import b64decode
from unittest import mock

import pytest

from caliban._os import files
from caliban.artifacts import outputs, pod_program
from caliban.artifacts.bucket import Bucket, StoreError, StoreForbidden
from caliban.artifacts.code import StoredCode
from caliban.artifacts.logs import StoredLog
from caliban.artifacts.outputs import StoredOutputs
from caliban.errors import CalibanError
from caliban.snapshot.manifest import Manifest
from caliban.snapshot.store import SnapshotStore
from tests.support import testbed
from tests.support.stores import new_s3_store, s3_variables
from tests.support.workspace import DATA, tree

ODD_NAMES = ["a b#1", "100%/é\n?", os.fsdecode(b"\xff"), "x" * 250, "-rf", "empty"]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "PART_SIZE", 1000)
    folder = tmp_path / "source"
    (folder / "out").mkdir(parents=True)
    (folder / "out/model.pt").write_bytes(os.urandom(3500))
    return folder


def upload(stored, folder):
    stored.upload(folder, outputs.describe(folder, list(files.walk(folder))))


def test_outputs_come_back_with_their_names_times_modes_and_links(bucket, source, tmp_path):
    for name in ODD_NAMES:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(b"" if name == "empty" else os.fsencode(name))
    (source / "-rf").chmod(0o755)
    (source / "out/last.pt").symlink_to(source / "out/model.pt")
    expected = tree(source)
    (source / "secret").symlink_to("/etc/passwd")
    stored, copy, back = StoredOutputs(bucket, "a"), StoredOutputs(bucket, "b"), tmp_path / "back"
    assert stored.entries() is None
    upload(stored, source)
    copy.copy_from(stored, stored.entries())
    stored.remove({entry.path for entry in stored.entries()})
    assert list(bucket.sizes("a")) == ["index"]

    copy.download(copy.entries(), back)
    assert tree(back) == expected and os.readlink(back / "out/last.pt") == "model.pt"
    assert [os.access(back / name, os.X_OK) for name in ("-rf", "empty")] == [True, False]
    with mock.patch.object(bucket, "put", wraps=bucket.put) as put:
        upload(copy, back)  # As a pod that has been restarted does.
    assert [call.args[0] for call in put.call_args_list] == ["b/index"]


def test_an_upload_goes_on_within_a_file_and_is_never_seen_half_done(bucket, source, tmp_path):
    stored = StoredOutputs(bucket, "a")
    upload(stored, source)
    old = tree(source)
    (source / "out/model.pt").write_bytes(os.urandom(3500))
    os.utime(source / "out/model.pt", (1, 1))
    real_put = bucket.put

    def fail_on_the_last_part(key, data):
        if key.endswith(".3"):
            raise StoreError("cut")
        real_put(key, data)

    with mock.patch.object(bucket, "put", fail_on_the_last_part), pytest.raises(StoreError):
        upload(stored, source)
    stored.download(stored.entries(), tmp_path / "first")
    assert tree(tmp_path / "first") == old

    with mock.patch.object(bucket, "put", wraps=real_put) as put:
        upload(stored, source)
    assert [call.args[0][-2:] for call in put.call_args_list] == [".3", "ex"]
    assert len(bucket.sizes("a")) == 5  # The parts of the old file are gone.

    bucket.delete([put.call_args_list[0].args[0]])
    with pytest.raises(StoreError, match=r"A part of out/model\.pt is missing"):
        stored.download(stored.entries(), tmp_path / "first")
    assert tree(tmp_path / "first") == old


@pytest.mark.parametrize(
    "entries",
    [
        [("../up", None)],
        [("/etc/passwd", None)],
        [("link", "../up")],
        [("link", "."), ("link/inside", None)],
        [("link", "folder"), ("link/inside", None)],
        [(3, None)],
    ],
)
def test_an_index_that_leads_out_of_the_folder_is_refused(tmp_path, entries):
    bucket = Bucket(str(tmp_path))
    listed = [[path, 0, 0, False, points_at] for path, points_at in entries]
    bucket.put("a/index", json.dumps({"format": 1, "entries": listed}).encode())
    with pytest.raises(StoreError, match="is damaged"):
        StoredOutputs(bucket, "a").entries()


def test_a_log_is_read_from_any_offset_even_after_a_write_was_repeated(bucket):
    log = StoredLog(bucket, "log")
    log.append(b"one ", "first")
    StoredLog(bucket, "log").append(b"two ", "second")
    log.append(b"two three", "third")  # It does not know that the last write arrived.
    for start, expected in ((0, b"one two three"), (6, b"o three"), (13, b"")):
        assert b"".join(data for _, data in StoredLog(bucket, "log").read(start)) == expected
    assert not StoredLog(bucket, "log").is_whole
    log.finish()
    assert StoredLog(bucket, "log").is_whole
    log.append(b"a restart", "fourth")
    assert not StoredLog(bucket, "log").is_whole


def test_code_is_checked_against_its_digest(bucket, tmp_path):
    (folder,) = (DATA / "home-0001/code").iterdir()
    (digest,) = os.listdir(folder / "manifests")
    source, code = SnapshotStore(folder), StoredCode(bucket, "history")
    manifest = source.manifest(digest)
    code.upload_manifest(manifest)
    with pytest.raises(StoreError, match="is not all in"):
        code.download(digest, SnapshotStore(tmp_path / "early"))
    code.upload_contents(manifest, source)
    code.download(digest, SnapshotStore(tmp_path / "copy"))
    assert tree(tmp_path / "copy/contents") == tree(folder / "contents")
    assert code.unused([digest]) == {} and len(code.unused([])) == 1 + len(manifest.files)

    file = next(iter(manifest.files.values()))
    bucket.put(f"code/history/contents/{file.digest}", b"x" * file.size)
    with pytest.raises(StoreError, match="does not match its digest"):
        code.download(digest, SnapshotStore(tmp_path / "changed"))
    assert not SnapshotStore(tmp_path / "changed").has_manifest(digest)

    hostile = Manifest({"../up": file}, [], {}, [], [])
    code.upload_manifest(hostile)
    with pytest.raises(CalibanError, match="lead out of the project"):
        code.download(hostile.digest(), SnapshotStore(tmp_path / "hostile"))


@pytest.mark.full
def test_credentials_come_from_aws_files_and_errors_say_what_to_do(tmp_path, monkeypatch):
    url, variables = new_s3_store(monkeypatch), s3_variables()
    with pytest.raises(StoreError, match="no such bucket"):
        Bucket("s3://missing").sizes("a")
    with mock.patch.dict(os.environ, s3_variables("TESTBED_S3_READER_LOGIN")):
        assert Bucket(url).get("a") is None
        with pytest.raises(StoreForbidden, match="access is denied"):
            Bucket(url).put("a", b"")
    for name in variables:
        monkeypatch.delenv(name)
    with pytest.raises(StoreForbidden, match="no credentials"):
        Bucket(url).get("a")

    keys = "".join(f"{name.lower()} = {variables[name]}\n" for name in variables if "KEY" in name)
    (tmp_path / "aws-credentials").write_text(f"[lab]\n{keys}")
    endpoint = testbed.need("TESTBED_S3")
    (tmp_path / "aws-config").write_text(f"[profile lab]\nendpoint_url = {endpoint}\n")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    Bucket(url).put("a", b"data")
    assert Bucket(url).get("a") == b"data"
    monkeypatch.setenv("AWS_PROFILE", "lba")
    with pytest.raises(StoreForbidden, match=r"profile \(lba\) could not be found"):
        Bucket(url).get("a")


@pytest.mark.parametrize("part", [301, 403, 507])
def test_the_number_of_a_part_is_not_taken_for_a_status_code(tmp_path, part):
    bucket = Bucket(str(tmp_path))
    error = OSError(f"Error performing PUT http://store/a.{part} in 9s - error sending request")
    bucket._client = mock.Mock(side_effect=error)
    with pytest.raises(StoreError, match="does not answer"):
        bucket.put("a", b"")


def test_the_pods_program_needs_nothing_else_of_calibans(tmp_path):
    (tmp_path / "program.zip").write_bytes(b64decode(pod_program.packed()))
    code = "import sys; sys.path.insert(0, 'program.zip'); import caliban.artifacts.pod"
    subprocess.run([sys.executable, "-I", "-S", "-c", code], cwd=tmp_path, check=True)
