"""A home on a real network filesystem: sshfs, with its default options."""

import os
import shlex
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.workspace import kill, tree, until

pytestmark = pytest.mark.full

TRAIN = """
import pathlib, sys
model = pathlib.Path("model.txt")
model.write_text((model.read_text() if model.exists() else "") + sys.argv[2])
print(f"step=1 val_acc=0.{sys.argv[2]}")
"""


@pytest.fixture
def server_folder(tmp_path):
    """The folder that is mounted, as the server itself sees it."""
    (tmp_path / "server").mkdir()
    return tmp_path / "server"


@pytest.fixture
def mount(tmp_path, server_folder):
    """Each call mounts the server's folder anew, with the locks and caches of another machine."""
    points, processes = [], []

    def mount_one():
        point = tmp_path / f"mount-{len(points)}"
        point.mkdir()
        client = ["sshfs", f":{server_folder}", point, "-f", "-o", "passive"]
        server = ["/usr/lib/openssh/sftp-server"]
        for command, end in zip((client, server), socket.socketpair(), strict=True):
            with end:
                processes.append(subprocess.Popen(command, stdin=end, stdout=end))
        until(lambda: point.is_mount() or processes[-2].poll() is not None)
        assert point.is_mount(), "sshfs could not mount the folder"
        points.append(point)
        return point

    yield mount_one
    for point in points:
        testbed.output("umount", "--lazy", point)
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def home_folder(mount):
    return mount() / "home"


def test_jobs_are_run_ranked_followed_up_stopped_and_deleted(new_workspace):
    workspace = new_workspace
    workspace.write("train.py", TRAIN)
    workspace.commit()
    workspace.run("--parallel", 2, "--sweep", "a=1,2", "train.py")
    assert [job["metrics"] for job in workspace.json("results")] == [
        {"val_acc": 0.2},
        {"val_acc": 0.1},
    ]
    (child,) = workspace.run("--from", "best", "--sweep", "a=3", "train.py")
    assert tree(child["output_dir"]) == {"model.txt": b"23"}
    workspace.hold()
    assert workspace.json("stop", "--yes")[0]["status"] == "STOPPED"
    assert workspace.processes("job.py") == []
    assert "journal mode delete" in workspace.call("doctor").stdout

    log = Path(workspace.json("show", 1)["log"])
    with open(log):  # As `tail -f` would have it.
        said = workspace.call("delete", "--yes", 1, 2).stderr
        assert f"still has a file open in this folder: {log.parent}." in said
        assert not (log.parents[1] / "2").exists()
    until(lambda: not any(log.parent.iterdir()))
    workspace.call("gc")
    assert not log.parents[1].exists()


def test_other_machines_are_refused_while_one_has_jobs(new_workspace, mount, server_folder):
    new_workspace.env["CALIBAN_HOST"] = "desktop"
    new_workspace.hold()
    kill(*new_workspace.supervisors())
    laptop = {"CALIBAN_HOME": str(mount() / "home"), "CALIBAN_HOST": "laptop"}
    server = {"CALIBAN_HOME": str(server_folder / "home"), "CALIBAN_HOST": "server"}
    with closing(sqlite3.connect(new_workspace.home / "history.db")) as writer:
        writer.execute("PRAGMA synchronous = OFF")  # The journal is then valid from the start.
        writer.execute("UPDATE jobs SET message = 'half written'")
        for machine in (laptop, server):
            said = new_workspace.caliban("status", env=machine, code=1).stderr
            assert "jobs under way on desktop. sshfs does not share locks" in said
        assert (server_folder / "home/history.db-journal").exists()
    new_workspace.release()
    new_workspace.caliban("wait")
    assert [job["status"] for job in new_workspace.json("status", env=server)] == ["SUCCEEDED"]


def test_a_history_that_the_server_has_open_is_left_alone(new_workspace, server_folder):
    on_server = {"CALIBAN_HOME": str(server_folder / "home")}
    # The second job waits, so the supervisor stays, with the history open.
    sweep = ("--sweep=a=1,2", "job.py", "--", "--hold")
    new_workspace.caliban("run", "--detach", *sweep, env=on_server)
    until(new_workspace.runs)
    said = new_workspace.call("status", code=1).stderr
    assert "is open on the machine whose disk it is on" in said
    new_workspace.release()
    new_workspace.caliban("wait", env=on_server)
    assert [run["id"] for run in new_workspace.runs()] == [1, 2]


def test_the_advice_for_a_history_that_was_left_open_works(new_workspace, server_folder):
    on_server = {"CALIBAN_HOME": str(server_folder / "home")}
    sweep = ("--sweep=a=1,2", "job.py", "--", "--hold")
    new_workspace.caliban("run", "--detach", *sweep, env=on_server)
    until(new_workspace.runs)
    kill(*new_workspace.supervisors())
    said = new_workspace.call("status", code=1).stderr
    _, file, statement = shlex.split(said.partition("run: ")[2])
    with closing(sqlite3.connect(file)) as connection:
        connection.execute(statement)
    assert new_workspace.states() == ["RUNNING", "QUEUED"]


@pytest.mark.parametrize("link", [".env", "scripts/shared.py"])
def test_links_that_sshfs_would_not_follow_are_refused_with_advice(new_workspace, link):
    if link == ".env":
        new_workspace.write(".env", "TOKEN=1")
    else:
        (new_workspace.project / "scripts").mkdir()
        (new_workspace.project / link).symlink_to("../job.py")
    assert "no_contain_symlinks" in new_workspace.call("run", "job.py", code=2).stderr
    assert new_workspace.states() == []
    (job,) = new_workspace.run("--work_dir", new_workspace.root / "scratch", "job.py")
    assert job["status"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("lock", "command"),
    [("BEGIN EXCLUSIVE", ["status"]), ("BEGIN; SELECT * FROM identity", ["tag", "paper", 1])],
)
def test_reads_and_writes_wait_for_each_other_and_say_so(workspace, lock, command):
    workspace.run("job.py")
    until(lambda: not workspace.supervisors())
    with closing(sqlite3.connect(workspace.home / "history.db", timeout=60)) as connection:
        connection.executescript(lock)
        waiter = workspace.start(*command)
        assert f"the history, in use by process {os.getpid()} " in waiter.stderr.readline()
    assert waiter.wait() == 0


def test_a_home_from_a_local_disk_is_opened_by_many_commands_at_once(workspace):
    for process in [workspace.start("status") for _ in range(4)]:
        workspace.finish(process)
    assert workspace.sql("PRAGMA journal_mode") == [("delete",)]


def test_a_link_of_the_jobs_own_that_sshfs_will_not_read_is_explained(workspace):
    workspace.write("link.sh", "ln -s .. up")
    workspace.run("link.sh")
    assert "no_contain_symlinks" in workspace.call("fetch", 1, "copy", code=1).stderr
