"""What can be known of `--host` with no connection: its refusals, its rules, and its guards."""

import io
import json
import os
from collections import Counter
from datetime import datetime
from itertools import islice
from types import SimpleNamespace

import pytest

from caliban.agent import logout, project
from caliban.errors import CalibanError
from caliban.hosts import balancing, code_transfer, outputs, protocol, wire
from caliban.hosts.balancing import Load, Move
from caliban.snapshot.manifest import FrozenFile, Manifest
from caliban.states import JobStatus
from caliban.store.mirrored_jobs import Event
from tests.support.workspace import tree

FILE = FrozenFile("0" * 64, 1, False)
EMPTY = Manifest(files={}, folders=[], aliases={}, linked=[], outputs=[])


@pytest.fixture
def ssh_calls(workspace, monkeypatch):
    """A file that appears if anything runs ssh."""
    calls = workspace.root / "ssh-calls"
    workspace.write("../bin/ssh", f"#!/bin/sh\ntouch {calls}\n", mode=0o755)
    monkeypatch.setenv("PATH", str(workspace.root / "bin"), prepend=os.pathsep)
    return calls


def test_a_dry_run_and_bad_input_never_connect(workspace, ssh_calls):
    before = tree(workspace.home)
    flags = ["--host=me@gpu1,gpu2", "--python=/there/python", "--mount=/there/data:data"]
    flags += ["--setup=module load cuda", "--env=TOKEN", "--sweep=lr=1,2"]
    jobs = workspace.plan(*flags, "job.py", env={"TOKEN": "hunter2"})
    assert jobs[1]["spec"] == {
        "command": ["python", "job.py", "--lr", "2"],
        "env": {},
        "env_from_shell": ["TOKEN"],
    }
    search = ["--sweep=lr=uniform(0,1)", "--trials=3", "--early_stop=asha", "--minimize=loss"]
    printed = workspace.call("run", "--dry_run", "--host=a,b", *search, "job.py").stdout
    assert "on one of a, b, since a search stays on one host" in printed

    # The pods of a host's launch do not upload, so a bucket does not keep their files.
    on_pods = ["--host=a", "--platform=kubernetes", "--container_image=python", "job.py"]
    printed = workspace.call("run", "--dry_run", "--artifact_store=s3://team", *on_pods).stderr
    assert "end with them. --output_volume CLAIM keeps them." in printed

    seventeen = ",".join(f"gpu{number}" for number in range(17))
    for words, advice in {
        ("--host=-oProxyCommand=x",): "no dash first",
        ("--host=me@-x",): "no dash first",
        ("--host=gpu1;id",): "expected HOST or USER@HOST",
        ("--host=a,a",): "each host only once",
        (f"--host={seventeen}",): "at most 16 hosts. For more machines, use --platform slurm",
        ("--host=a", "--in_place"): "does not go with --host",
        ("--host=a", "--platform=vertex"): "goes with --platform local, slurm or kubernetes",
        ("--host=a", "--env=UNSET"): "this shell has no such variable",
        ("--host=a", "--retries=1000000"): "at most 1,000,000 attempts",
    }.items():
        assert advice in workspace.call("run", *words, "job.py", code=2).stderr
    assert not ssh_calls.exists()
    assert workspace.stored_states() == []
    assert not any(name.startswith("hosts/") for name in tree(workspace.home).keys() - before)

    workspace.write(".calibanconfig.json", json.dumps({"host": ["a", "b"]}))
    assert "on a, b" in workspace.call("run", "--dry_run", "job.py").stdout
    assert "on the host" in workspace.call("run", "--dry_run", "--host=", "job.py").stdout


def test_messages_keep_their_values_and_wrong_types_are_refused():
    def received(message, as_class):
        return wire.read(io.BytesIO(wire.encode(message)).read).decode(as_class)

    for message in (
        protocol.FilePieces([b"\0\xff", b"", b"third"]),
        protocol.Released({7: 1}),
        Event(JobStatus.RUNNING, datetime(2026, 1, 2, 3, 4, 5, 6)),
        protocol.Listing([protocol.OutputFile("caf\udce9", 1, 2, True, None)]),
    ):
        assert received(message, type(message)) == message
    for wrong in (protocol.Released({7: "../x"}), protocol.Released({"../x": 1}), protocol.Done()):
        with pytest.raises(wire.BadFrame):
            received(wrong, protocol.Released)


@pytest.mark.parametrize(
    "paths", [["../x"], ["/etc/x"], ["a/../../x"], ["a//b"], ["link", "link/x"], ["x", "x"]]
)
def test_outputs_cannot_lead_out_of_their_folder(tmp_path, paths):
    files = [
        protocol.OutputFile(path, 0, 0, False, "/" if path == "link" else None) for path in paths
    ]
    host = SimpleNamespace(call=lambda request: protocol.Listing(files))
    with pytest.raises(CalibanError, match="It named an output"):
        outputs.download(host, 1, tmp_path / "job", tmp_path / "target")
    assert not (tmp_path / "target").exists()


@pytest.mark.parametrize(
    "manifest",
    [
        EMPTY._replace(files={"../x": FILE}),
        EMPTY._replace(files={"link/x": FILE}, aliases={"link": "/"}),
        EMPTY._replace(folders=["link"], aliases={"link": "/", "link/x": "y"}),
        EMPTY._replace(files={"x": FILE._replace(digest="../../secret")}),
    ],
)
def test_imported_code_cannot_lead_out_of_its_folder(manifest):
    host = SimpleNamespace(call=lambda request: protocol.Code(manifest.encode(), b""))
    with pytest.raises(CalibanError, match="lead out of the project"):
        code_transfer.receive(host, "token", store=None)


def test_only_the_changes_to_a_manifest_are_sent():
    before = EMPTY._replace(files={"kept": FILE, "gone": FILE, "edited": FILE}, folders=["a"])
    after = before._replace(files={"kept": FILE, "edited": FILE._replace(size=2), "new": FILE})
    changes = json.loads(json.dumps(code_transfer.manifest_changes(before, after)))
    assert changes.keys() == {"files"}
    assert changes["files"].keys() == {"gone", "edited", "new"}
    assert code_transfer.apply_changes(before, changes).digest() == after.digest()


def test_a_link_hides_what_is_frozen_at_its_path():
    manifest = EMPTY._replace(
        files={"data/README": FILE, "data.py": FILE}, folders=["data"], linked=[".venv"]
    )
    linked = project.with_links(manifest, {"data": "/sets/a", "more/b": "/sets/b"})
    assert linked == EMPTY._replace(
        files={"data.py": FILE}, folders=["more"], aliases={"data": "/sets/a", "more/b": "/sets/b"}
    )


def test_hosts_share_by_capacity_and_idle_ones_take_from_busy_ones():
    assert list(islice(balancing.deal([1, 2, 4]), 3)) == [0, 1, 2]
    assert Counter(islice(balancing.deal([1, 2, 4]), 70)) == {0: 10, 1: 20, 2: 40}

    idle = Load(capacity=2, in_flight=0, queued=0, movable=[], is_blocked=False)
    busy = Load(capacity=1, in_flight=1, queued=3, movable=[5, 6, 7], is_blocked=False)
    starting = Load(capacity=2, in_flight=0, queued=2, movable=[1, 2], is_blocked=False)
    without_gpu = Load(capacity=2, in_flight=0, queued=1, movable=[9], is_blocked=True)
    assert balancing.moves([busy, idle]) == [Move(0, 1, [6, 7])]
    assert balancing.moves([starting, idle]) == []
    assert balancing.moves([idle, without_gpu]) == [Move(1, 0, [9])]
    assert balancing.moves([busy, without_gpu]) == []


@pytest.mark.parametrize(
    ("settings", "drop_in", "is_ended"),
    [
        ("#KillUserProcesses=no", "", False),
        ("KillUserProcesses=yes", "", True),
        ("KillUserProcesses=yes", "KillUserProcesses=no", False),
        ("KillUserProcesses=yes", "KillExcludeUsers=root me", False),
        ("KillOnlyUsers=me", "", True),
        ("KillUserProcesses=yes\nKillOnlyUsers=guest", "", False),
    ],
)
def test_it_finds_out_whether_a_host_ends_processes_at_logout(
    tmp_path, settings, drop_in, is_ended
):
    (tmp_path / "etc/systemd/logind.conf.d").mkdir(parents=True)
    (tmp_path / "etc/systemd/logind.conf").write_text(f"[Login]\n{settings}\n")
    (tmp_path / "etc/systemd/logind.conf.d/site.conf").write_text(f"[Login]\n{drop_in}\n")
    assert not logout.ends_processes("me", tmp_path)  # systemd is not running.
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    assert logout.ends_processes("me", tmp_path) is is_ended
