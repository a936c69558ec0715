"""`--host`, through real OpenSSH servers that cannot see the laptop's files."""

import json
import os
import re
from contextlib import contextmanager
from unittest import mock

import psutil
import pytest

from caliban.client import Client
from caliban.hosts import connection, outputs, protocol, release, ssh
from tests.support import testbed
from tests.support.hosts import forget_connections, machine_of
from tests.support.workspace import JOB, until

pytestmark = pytest.mark.full

TRAIN = JOB.replace(
    "sys.exit(flags.exit)",
    """
parser.add_argument("--lr", type=float, default=0.5)
for epoch in (1, 2):
    print(f"epoch={epoch} val_loss={parser.parse_known_args()[0].lr + 1 / epoch}")
with open("model.txt", "a") as model:
    model.write(job + " ")
sys.exit(flags.exit if os.environ["CALIBAN_ATTEMPT"] == "1" else 0)
""",
)


@pytest.fixture
def workspace(new_workspace, lab):
    new_workspace.write("train.py", TRAIN)
    return new_workspace


@pytest.fixture
def network(lab):
    """The connection to gpu1, which a test can cut or silence."""
    proxy = lab.route_through_proxy("gpu1")
    yield proxy
    proxy.close()


def ran(workspace):
    return sorted(run["id"] for run in workspace.runs())


def ended(workspace, *words):
    jobs = workspace.json("status", *words)
    return all(job["ended"] for job in jobs) and jobs


def test_a_sweep_goes_on_without_the_laptop_and_every_command_works(workspace, lab, network):
    workspace.run("train.py")  # So that the laptop's ids differ from those that a host would give.
    workspace.write(".calibanignore", "cache")
    workspace.write("cache/x")
    refusal = workspace.call("run", "--host=gpu1", "--data=cache", "train.py", code=2).stderr
    assert "gpu1: --data cache: it has no such path. Use --mount" in refusal
    (lab.shared / "data").mkdir()  # The laptop does not have it.
    (lab.shared / "data/x").write_text("there")
    workspace.write("train.py", "assert open('data/x').read() == 'there'\n" + TRAIN)
    secret = {"TOKEN": f"secret {os.urandom(4).hex()}"}
    flags = ["--host=gpu1", "-g", "g", "--retries=1", f"--mount={lab.shared}/data:data"]
    flags += ["--env=TOKEN", "--setup=export FROM_SETUP=$(hostname)", "--sweep=lr=1,0.25"]
    flags += ["--data=data/x"]
    hostile = "$(touch pwned) 'x"
    started = workspace.call(
        "run", *flags, "--detach", "train.py", "--", "--hold", "--exit=3", hostile, env=secret
    )
    assert "gpu1: It lacks cache, which" in started.stderr
    (first,) = until(lambda: workspace.runs()[1:])
    assert first["env"].items() >= {**secret, "FROM_SETUP": "gpu1"}.items()
    assert hostile in first["args"]
    assert not any(
        secret["TOKEN"] in " ".join(each.info["cmdline"] or ())
        for each in psutil.process_iter(["cmdline"])
    )
    assert "hello from job 2" in workspace.call("logs", 2).stdout
    assert workspace.json("show", 2)["data"]["data/x"].startswith("1 file, 5 bytes")

    # The laptop is closed. The queue and the retries go on, and nothing is made up meanwhile.
    network.disconnect()
    workspace.release()
    until(lambda: len(workspace.runs()) == 5 and not workspace.supervisors())
    offline = workspace.call("status", "--json", "-g", "g")
    assert "Could not ask gpu1" in offline.stderr
    assert [(job["status"], job["stale"]) for job in json.loads(offline.stdout)] == [
        ("RUNNING", True),
        ("QUEUED", True),
    ]
    workspace.run("train.py", "--", "--help", code=1)  # It must not take the ids of the retries.
    assert "may have jobs that are not known here" in workspace.call("logs", 5, code=2).stderr
    assert "Could not ask" not in workspace.call("logs", "last").stderr  # That is the local job.
    network.reconnect()

    jobs = workspace.json("status", "2-5")
    assert ran(workspace) == [1, 2, 3, 4, 5]
    assert [(job["id"], job["status"], job["retry_of"], job["host"]) for job in jobs] == [
        (2, "FAILED", None, "gpu1"),
        (3, "FAILED", None, "gpu1"),
        (4, "SUCCEEDED", 2, "gpu1"),
        (5, "SUCCEEDED", 3, "gpu1"),
    ]
    assert jobs[0]["exit_code"] == 3
    assert jobs[3]["cpu_time"] > 0
    workspace.call("fetch", 5, "got")
    assert os.listdir("got") == ["model.txt"]
    assert (workspace.project / "got/model.txt").read_text() == "3 5 "
    log = workspace.call("logs", 5).stdout
    pattern = r"--metric_pattern=from job (?P<number>\d+)"
    ranked = workspace.json("results", "-g", "g", "--minimize=val_loss", pattern)
    assert [job["metrics"] for job in ranked] == [
        {"val_loss": 0.75, "number": 5},
        {"val_loss": 1.5, "number": 4},
    ]

    # What has been seen is there offline.
    network.disconnect()
    assert workspace.call("logs", 5).stdout == log
    assert workspace.json("results", "-g", "g", "--minimize=val_loss") == ranked
    assert "val_loss" in workspace.call("plot", "-g", "g", "-m", "val_loss").stdout
    assert "hosts --forget gpu1" in workspace.call("delete", "--yes", 4, code=1).stderr
    network.reconnect()

    (child,) = workspace.run("--from=5", "--", "--exit=0", env=secret)
    workspace.call("fetch", child["id"], "child")
    assert (workspace.project / "child/model.txt").read_text() == f"3 5 {child['id']} "
    refusal = workspace.call("run", "--from=5", "--host=login", code=2, env=secret).stderr
    assert "--host gpu1" in refusal
    workspace.caliban("resubmit", "--yes", "--same_code", "--keep_outputs", 4, env=secret)
    workspace.call("fetch", "last", "kept")
    assert (workspace.project / "kept/model.txt").read_text().startswith("2 4 ")
    workspace.call("prune", "--yes", 5)
    assert workspace.json("fetch", 5, "none")["files"] == []

    (host,) = workspace.json("hosts")
    assert (host["host"], host["answers"], host["jobs"]) == ("gpu1", True, {"SUCCEEDED": 3})
    tokens = workspace.sql("SELECT token FROM launches JOIN launch_hosts ON launch_id = id")
    workspace.call("delete", "--yes", "-g", "g")
    assert workspace.json("gc")["snapshots"] >= 2
    ((history,),) = workspace.sql("SELECT token FROM identity")
    there = lab.homes / "gpu1/.caliban"
    assert not [token for (token,) in tokens if (there / "jobs" / token).exists()]
    assert not list(there.glob(f"hosted/projects/{history}-gpu1/*"))
    for path in [*workspace.home.rglob("*"), *there.glob(f"hosted/histories/{history}-gpu1/*")]:
        assert not path.is_file() or secret["TOKEN"].encode() not in path.read_bytes()


@contextmanager
def cut_at(request_class, *, is_delivered):
    """Cut the connection as such a request is sent, or as its reply is, and keep it cut.

    Yields the requests that were caught.
    """
    exchange, caught = connection.Connection._exchange, []

    def cutting(self, request, notify):
        if isinstance(request, request_class) and not caught:
            caught.append((self.remote, request))
            if is_delivered:
                exchange(self, request, notify)
        if not caught or caught[0][0] != self.remote:
            return exchange(self, request, notify)
        self.close()
        raise ssh.Disconnected("The test cut the connection.", needs_the_user=False)

    with mock.patch.object(connection.Connection, "_exchange", cutting):
        yield caught
    assert caught


@contextmanager
def requests_sent():
    """Yields the host and the kind of each request that is sent within the block."""
    exchange, sent = connection.Connection._exchange, []

    def recording(self, request, notify):
        sent.append((self.remote.destination, type(request).__name__))
        return exchange(self, request, notify)

    with mock.patch.object(connection.Connection, "_exchange", recording):
        yield sent


def test_a_cut_at_any_step_of_a_hand_over_loses_and_doubles_nothing(workspace):
    run = ["run", "--host=gpu1", "--detach", "job.py"]
    for step in (protocol.PutCode, protocol.Prepare):
        for is_delivered in (False, True):
            with cut_at(step, is_delivered=is_delivered):
                assert "Nothing was recorded" in workspace.call(*run, code=1).stderr
    assert workspace.stored_states() == []

    with cut_at(protocol.HandOver, is_delivered=False):
        assert "caliban resume" in workspace.call(*run, code=1).stderr
    assert "have not reached gpu1" in workspace.call("status").stderr
    assert workspace.stored_states() == ["QUEUED"]
    assert ran(workspace) == []  # Looking never starts work.
    with cut_at(protocol.HandOver, is_delivered=True):
        workspace.call("resume", "--detach", code=1)
    with cut_at(protocol.Look, is_delivered=True):  # So that the laptop hands it over once more.
        workspace.call("status")
    workspace.call("resume", "--detach")
    until(lambda: ended(workspace))

    # A stop overtakes a hand-over that is still on its way.
    with cut_at(protocol.HandOver, is_delivered=False) as caught:
        workspace.call(*run, code=1)
    workspace.call("stop", "--yes")
    ((remote, late),) = caught
    connection.connect(remote).call(late)
    assert workspace.states() == ["SUCCEEDED", "STOPPED"]
    assert connection.connect(remote).call(protocol.ListLaunches()).launches[-1].numbers == [1]
    assert ran(workspace) == [1]


def test_a_stop_waits_for_a_host_that_hangs_and_pause_holds_its_queue(workspace, lab, network):
    workspace.hold("--host=gpu1", "-g", "g", "--sweep=n=1,2,3")
    workspace.hold("-g", "here")
    workspace.call("pause", "-g", "g")
    workspace.call("run", "--host=gpu1", "-g", "g", "--append", "--detach", "job.py")
    workspace.release(1)
    until(
        lambda: workspace.states("-g", "g")[0] == "SUCCEEDED" and len(workspace.supervisors()) == 1
    )
    assert workspace.states("-g", "g") == ["SUCCEEDED", "QUEUED", "QUEUED", "QUEUED"]
    workspace.call("resume", "--detach", "--parallel=2", "-g", "g")
    until(lambda: workspace.states("-g", "g") == ["SUCCEEDED", "RUNNING", "RUNNING", "QUEUED"])
    until(lambda: len(workspace.runs()) == 4)

    network.hang()
    stopped = workspace.caliban("stop", "--yes", code=1, env={"CALIBAN_HOST_TIMEOUT": "2"})
    assert "did not answer within 2 seconds" in stopped.stderr
    assert "The stop is recorded" in stopped.stderr
    assert workspace.stored_states() == ["SUCCEEDED", "RUNNING", "RUNNING", "STOPPED", "QUEUED"]
    assert psutil.pid_exists(workspace.processes("--hold")[0])
    network.disconnect()
    network.reconnect()
    until(lambda: workspace.states("-g", "g") == ["SUCCEEDED"] + ["STOPPED"] * 3)
    assert not workspace.processes("--hold")
    assert ran(workspace) == [1, 2, 3, 4]


def test_hosts_share_a_sweep_and_queued_jobs_move_to_the_idle_one(workspace, lab):
    """gpu2 has tcsh, start-up files that print and another Python, and inner is behind gpu1."""
    flags = ["--host=gpu2,nowhere,inner", "--sweep=n=range(6)", "--detach"]
    flags.append(f"--notify=json://127.0.0.1:{lab.port('nowhere')}/")  # No message can be sent.
    started = workspace.call("run", *flags, "job.py", "--", "--hold")
    assert "nowhere: " in started.stderr
    with requests_sent() as sent:
        table = workspace.call("status").stdout
    assert re.findall(r"gpu2|inner", table) == ["gpu2", "inner"] * 3
    assert sorted(sent) == [("gpu2", "Look"), ("inner", "Look")]
    for job in (2, 3, 4, 5, 6):  # Job 1 keeps gpu2 busy.
        workspace.release(job)
    until(lambda: workspace.states() == ["RUNNING", "SUCCEEDED", *["QUEUED", "SUCCEEDED"] * 2])
    ((token,),) = workspace.sql("SELECT token FROM launches WHERE id = 2")
    receipt = lab.homes / f"inner/.caliban/jobs/{token}/notified.end"
    until(lambda: receipt.exists() and receipt.read_text())
    receipt.write_text("This is of the jobs that it had at first.")

    # gpu2 gives a job up, and its answer is lost. The job must neither vanish nor run twice.
    with cut_at(protocol.Release, is_delivered=True):
        workspace.call("wait", "--timeout=0", code=1)
    waiting = workspace.start("wait")
    until(lambda: len(workspace.runs()) == 6)
    workspace.release()
    workspace.finish(waiting)
    until(lambda: not workspace.supervisors())
    assert "inner: A message for --notify could not be sent" in workspace.call("wait", 6).stderr
    assert ran(workspace) == [1, 2, 3, 4, 5, 6]
    machines = {run["id"]: machine_of(run) for run in workspace.runs()}
    assert machines == {1: "gpu2"} | dict.fromkeys(range(2, 7), "inner")
    assert {job["id"]: job["host"] for job in workspace.json("status")} == machines
    assert workspace.json("show", 1)["environment"]["python"].startswith("3.10.")


def test_a_search_runs_on_slurm_and_another_laptop_takes_over(workspace, lab, monkeypatch):
    search = ["--search=tpe", "--trials=3", "--sweep=lr=uniform(0,1)", "--minimize=val_loss"]
    flags = ["--host=login,gpu1", "--platform=slurm", "--parallel=1", "--tag=first", "-g", "g"]
    started = workspace.call("run", *flags, *search, "--detach", "train.py", "--", "--hold")
    assert "A search stays on one host" in started.stderr
    until(workspace.runs)
    assert "SLURM_JOB_ID" in workspace.runs()[0]["env"]

    # It has a newer release, and jobs of its own. Other tests use this host too.
    other = {"CALIBAN_HOME": str(workspace.root / "other")}
    ((history,),) = workspace.sql("SELECT token FROM identity")
    call = connection.Connection.call

    def only_this_tests_history(self, request, *notify):
        reply = call(self, request, *notify)
        return (
            protocol.Histories([f"{history}-login"])
            if isinstance(reply, protocol.Histories)
            else reply
        )

    workspace.run("job.py", env=other)
    forget_connections()
    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "call", only_this_tests_history)
        patch.setattr(release, "name", mock.Mock(return_value=f"{release.name()}.next"))
        assert workspace.json("import", "--host=login", env=other)["jobs"] == 1
        assert workspace.json("import", "--host=login", env=other)["jobs"] == 0
        workspace.release()
        jobs = until(
            lambda: (
                (jobs := workspace.json("status", "-g", "g", env=other))[2:]
                and all(job["ended"] for job in jobs)
                and jobs
            )
        )
        assert [(job["id"], job["status"]) for job in jobs] == [(n, "SUCCEEDED") for n in (2, 3, 4)]
        assert "hello from job 1" in workspace.call("logs", 2, env=other).stdout
        workspace.call("checkout", 2, "code", env=other)
        assert (workspace.project / "code/train.py").read_text() == TRAIN.lstrip("\n")
        theirs = workspace.json("results", "-g", "g", env=other)
    forget_connections()

    assert "hello from job 3" in workspace.call("logs", 3).stdout  # It is new to this laptop.
    ours = workspace.json("results", "-g", "g")
    assert sorted(job["id"] for job in ours) == [1, 2, 3]
    assert [job["metrics"] for job in ours] == [job["metrics"] for job in theirs]
    assert all(job["metrics"]["val_loss"] == job["params"]["lr"] + 0.5 for job in ours)
    assert all(job["tags"] == ["first"] for job in ours)


def test_an_environment_is_built_once_and_a_fetch_goes_on_where_it_stopped(workspace, lab):
    testbed.wheel(lab.shared / "wheels", "dependency", "2.0")
    workspace.write("requirements.txt", f"--no-index\n--find-links {lab.shared}/wheels\ndependency")
    workspace.write(
        "big.py",
        """
        import dependency, os
        open("big", "wb").write(bytes(range(256)) * 2**16)
        os.symlink("/", "link")
        open("plot.svg", "w").close()
        os.symlink(os.path.abspath("plot.svg"), "last")
        """,
    )
    first = workspace.caliban("run", "--host=gpu1", "big.py")
    assert "Building the jobs' environment from requirements.txt" in first.stderr
    workspace.write(
        "big.py", "import dependency, os; os.makedirs('link/tmp'); open('link/tmp/x', 'w')"
    )
    assert "Building" not in workspace.caliban("run", "--host=gpu1", "big.py").stderr
    assert workspace.json("show", 2)["environment"]["packages"] == {"dependency": "2.0"}
    workspace.write("requirements.txt", "--no-index\nmissing")
    assert "--python PATH" in workspace.call("run", "--host=gpu1", "big.py", code=1).stderr
    for flag, problem in {
        "--python=/none": "no such interpreter",
        "--setup=false": "code 1",
    }.items():
        assert problem in workspace.call("run", "--host=gpu1", flag, "big.py", code=2).stderr

    call, offsets = connection.Connection.call, []

    def cut_after_one_batch(self, request):
        if isinstance(request, protocol.ReadOutputs):
            offsets.append(request.ranges[0].offset)
            if len(offsets) == 2:
                raise ssh.Disconnected("The test cut the connection.", needs_the_user=False)
        return call(self, request)

    with mock.patch.object(connection.Connection, "call", cut_after_one_batch):
        assert "Fetch again" in workspace.call("fetch", 1, "got", code=1).stderr
        workspace.call("fetch", 1, "got")
    assert offsets == [0, outputs._BATCH_BYTES, outputs._BATCH_BYTES]
    assert (workspace.project / "got/big").read_bytes() == bytes(range(256)) * 2**16
    assert os.readlink("got/last") == "plot.svg"
    with Client(notify=print) as client:  # This is how the dashboard gets its previews.
        client.browsing.fetch_matching(1, workspace.root / "previews", ["*.svg"])
    assert os.listdir(workspace.root / "previews") == ["plot.svg"]
    workspace.write("child.py", "open('last')")
    workspace.run("--from=1", "--host=", "--files=last", "child.py")
    assert "behind a link" in workspace.call("fetch", 2, "got", code=1).stderr

    checks = workspace.json("doctor", "--host=gpu1,nowhere", code=1)
    assert [check["check"] for check in checks if not check["ok"]] == ["nowhere ssh"]
    workspace.call("hosts", "--forget=gpu1", "--yes")
    assert workspace.json("hosts") == []


def test_kubernetes_through_a_host_leaves_outputs_on_their_volume(workspace, lab, cluster):
    workspace.write("save.py", "open('big', 'wb').write(bytes(2**20)); open('a.txt', 'w').close()")
    flags = ["--host=login", "--platform=kubernetes", f"--namespace={cluster.namespace}"]
    flags += [f"--container_image={testbed.need('TESTBED_BASE_IMAGE')}", "--cpus=0.05"]
    (job,) = workspace.run(*flags, "--output_volume=outputs", "save.py")
    assert (job["platform"], job["host"]) == ("KUBERNETES", "login")
    ((token,),) = workspace.sql("SELECT token FROM launches")
    on_the_host = lab.homes / f"login/.caliban/jobs/{token}"

    with cut_at(protocol.CloseOutputs, is_delivered=False):
        workspace.call("fetch", 1, "got", "--files=a.txt", code=1)
    assert [path.name for path in on_the_host.rglob("*") if path.name in ("a.txt", "big")] == [
        "a.txt"
    ]
    workspace.call("fetch", 1, "got")
    assert sorted(os.listdir("got")) == ["a.txt", "big"]
    assert not list(on_the_host.rglob("big"))
    workspace.call("prune", "--yes", "--files=big", 1)
    assert [len(list(cluster.disks.rglob(name))) for name in ("a.txt", "big")] == [1, 0]


def test_a_host_whose_key_is_unknown_is_refused(workspace, lab):
    lab.configure("gpu1", "UserKnownHostsFile /dev/null", "StrictHostKeyChecking ask")
    refusal = workspace.call("run", "--host=gpu1", "job.py", code=1).stderr
    assert "Host key verification failed" in refusal
    assert "ssh gpu1" in refusal
