"""A project, a home, and the means to run and to kill Caliban in them."""

import io
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import psutil

import caliban
from caliban.cli import main

ROOT = Path(__file__).parents[2]
PACKAGE = Path(caliban.__file__).parent
CALIBAN = str(Path(sys.executable).with_name("caliban"))
DATA = ROOT / "tests/data"

# Leaves evidence of each run outside of Caliban's records, then behaves as its flags say.
JOB = """
import argparse, json, os, pathlib, sys, time
parser = argparse.ArgumentParser()
parser.add_argument("--exit", type=int, default=0)
parser.add_argument("--hold", action="store_true")
flags, _ = parser.parse_known_args()
evidence, job = pathlib.Path(os.environ["EVIDENCE"]), os.environ["CALIBAN_JOB_ID"]
print("hello from job", job)
with open(evidence / "runs", "a") as runs:
    run = {"id": int(job), "pid": os.getpid(), "args": sys.argv[1:], "env": dict(os.environ)}
    runs.write(json.dumps(run) + "\\n")
while flags.hold and not any((evidence / name).exists() for name in ("go", "go-" + job)):
    time.sleep(0.02)
sys.exit(flags.exit)
"""
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill(*pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))


def tree(folder):
    """Every file under a folder, with its bytes."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def restore_home(workspace, fixture):
    """Give the workspace a home that a release left, and make it that home's user."""
    shutil.copytree(fixture, workspace.home)
    with closing(sqlite3.connect(workspace.home / "history.db")) as connection:
        connection.executescript((workspace.home / "history.sql").read_text())
    workspace.env["LOGNAME"] = "researcher"


class Workspace:
    def __init__(self, root, home):
        self.root = root
        self.home = home
        self.project = root / "project"
        self.evidence = root / "evidence"
        self.project.mkdir()
        self.evidence.mkdir()
        self.env = {"EVIDENCE": str(self.evidence)}
        self.write("job.py", JOB)
        self._started = []

    def write(self, name, content="", mode=None):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(textwrap.dedent(content).lstrip("\n"))
        if mode:
            path.chmod(mode)
        return path

    def commit(self):
        """Make the project a git repository with everything committed. Returns the commit."""
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            subprocess.run([*git, *words], cwd=self.project, check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def environ(self, **more):
        return {**os.environ, **self.env, **more}

    def start(self, *words, env=None, stdin=subprocess.DEVNULL):
        """Caliban as a real process, left running."""
        process = subprocess.Popen(
            [CALIBAN, *map(str, words)],
            env=self.environ(**env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0, input=None):
        out, err = process.communicate(input, timeout=300)
        return checked(process.args, process.returncode, out, err, code)

    def caliban(self, *words, code=0, env=None, input=""):
        """Caliban as a real process, run to its end."""
        return self.finish(self.start(*words, env=env, stdin=subprocess.PIPE), code, input)

    def python(self, code):
        """What this Python code prints, in a process of its own."""
        return subprocess.check_output([sys.executable, "-c", code], env=self.environ(), text=True)

    def peak_memory(self, *words):
        """In bytes. A child starts from its parent's peak, so a small process stands in between."""
        command = [sys.executable, "-c", MEASURE, CALIBAN, *map(str, words)]
        peak = int(subprocess.check_output(command, env=self.environ()))
        return peak * (1 if sys.platform == "darwin" else 1024)

    def run(self, *words, code=0, env=None):
        """The jobs of a `caliban run`."""
        return json.loads(self.caliban("run", "--json", *words, code=code, env=env).stdout)

    def hold(self, *flags, running=1, env=None):
        """Start jobs that run until they are released, and wait for `running` of them."""
        before = len(self.runs())
        self.caliban("run", "--detach", *flags, "job.py", "--", "--hold", env=env)
        self.await_runs(before + running)

    def await_runs(self, count):
        """A job can be under way before its supervisor has stored that, so this waits for both."""
        until(lambda: len(self.runs()) >= count)
        begun = {(run["id"],) for run in self.runs()}
        until(lambda: begun.isdisjoint(self.sql("SELECT id FROM jobs WHERE status = 'SUBMITTING'")))

    def release(self, job=None):
        (self.evidence / (f"go-{job}" if job else "go")).touch()

    def call(self, *words, code=0, env=None, input=b"", program=main):
        """Caliban in this process, which is quicker. Not for commands that follow jobs."""
        out, err, stdin = (io.TextIOWrapper(io.BytesIO(b), newline="") for b in (b"", b"", input))
        with (
            mock.patch.dict(os.environ, {**self.env, **(env or {})}),
            mock.patch.multiple(sys, argv=["caliban", *map(str, words)], stdin=stdin),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            returned = program.main()
        texts = (stream.buffer.getvalue().decode(errors="surrogateescape") for stream in (out, err))
        return checked(words, returned, *texts, code)

    def json(self, command, *words, **keywords):
        return json.loads(self.call(command, "--json", *words, **keywords).stdout)

    def plan(self, *words, **keywords):
        return self.json("run", "--dry_run", *words, **keywords)

    def states(self, *words):
        return [job["status"] for job in self.json("status", *words)]

    def sql(self, statement):
        """Straight from the database, so that nothing is reconciled."""
        url = os.environ.get("CALIBAN_DB_URL", "")
        if url.startswith("postgresql"):
            import psycopg

            with psycopg.connect(url) as connection:
                cursor = connection.execute(statement)
                return cursor.fetchall() if cursor.description else []
        file = url.removeprefix("sqlite:///") or self.home / "history.db"
        with closing(sqlite3.connect(file, timeout=60)) as connection:
            rows = connection.execute(statement).fetchall()
            connection.commit()
        return rows

    def stored_states(self):
        return [status for (status,) in self.sql("SELECT status FROM jobs ORDER BY id")]

    def runs(self):
        """What the jobs themselves say about having run."""
        path = self.evidence / "runs"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def pid(self, job):
        return next(run["pid"] for run in self.runs() if run["id"] == job)

    def processes(self, word=""):
        """The live processes that this workspace started, and whose command holds `word`."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("EVIDENCE") == str(self.evidence)
                if ours and process.pid != os.getpid() and word in " ".join(process.cmdline()):
                    found.append(process.pid)
        return found

    def supervisors(self):
        return self.processes("caliban.launch.supervisor")

    def uploaders(self):
        return self.processes("caliban.supervisor.uploader")

    def shims(self):
        return self.processes("caliban.runtime.shim")

    def rig(self, word, code):
        """Variables that make every Python whose command holds `word` run `code` first."""
        folder = self.root / f"rig-{len(list(self.root.glob('rig-*')))}"
        folder.mkdir()
        body = textwrap.indent(textwrap.dedent(code), "    ")
        head = f"import os, sys\nif {word!r} in ' '.join(sys.orig_argv):\n"
        (folder / "sitecustomize.py").write_text(head + body)
        return {"PYTHONPATH": str(folder)}

    def close(self):
        while pids := self.processes():
            kill(*pids)
        for process in self._started:
            with process:
                pass
        for folder in {self.root, self.home.parent}:
            for log in (*folder.rglob("supervisor.log"), *folder.rglob("*.upload")):
                assert "Traceback" not in log.read_text(errors="replace"), log.read_text()


def has_our_traceback(text):
    """A job's own traceback may be passed on to the user, but it has no frame in our code."""
    frames = re.findall(r'(?m)^[ |]*File "([^"]+)", line ', text)
    starts_with_one = text.startswith("Traceback")
    return starts_with_one or any(Path(frame).is_relative_to(PACKAGE) for frame in frames)


def checked(words, returned, out, err, expected):
    assert returned == expected, f"{words} exited with {returned}\n{out}\n{err}"
    assert not has_our_traceback(err), err
    # Whether a command takes long enough to say what it waits for depends on the machine's load.
    err = re.sub(r"(?m)^Still [a-z]+ing .*\n", "", err)
    return subprocess.CompletedProcess(words, returned, out, err)
