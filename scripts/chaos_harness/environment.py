"""Sets up what the harness runs in: a project, a home, a platform, and possible outages."""

import json
import os
import re
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from chaos_harness.lab import Lab
from chaos_harness.proxy import Proxy
from script_support import from_testbed, isolated_environ

# The job's arguments are: --exit CODE --sleep SECONDS|forever. It exits with 9 on a full disk.
# Each line of its log is a single write, so that lines from different jobs cannot be mixed up.
_JOB_SCRIPT = """
[ "${RANK:-0}" = 0 ] || exit 0
log() { echo "$CALIBAN_JOB_ID $EPOCHREALTIME $1" >>"$JOB_LOG"; }
end() { log "$1"; exit "$1"; }
log started
[ -z "$HAS_PARENT" ] || [ -s ids.txt ] || log no-inputs
echo "$CALIBAN_JOB_ID" >>ids.txt && echo "step=1 score=-1" || end 9
[ "$4" != forever ] || exec sleep 3600
[ "$4" = 0 ] || sleep "$4"
echo "step=2 score=$((CALIBAN_JOB_ID * 7919 % 100003))" || end 9
end "$2"
"""
# No database constraint keeps `superseded` in step with `retry_of`. Only Caliban's own code does.
_WRONGLY_SUPERSEDED = (
    "SELECT id FROM jobs WHERE superseded <> "
    "EXISTS (SELECT 1 FROM jobs AS later WHERE later.retry_of = jobs.id)"
)


class Outage(NamedTuple):
    begin: Callable[[], object]
    end: Callable[[], object]


class Environment:
    """By default jobs are local, and the history is in SQLite. The `use_` methods change that.

    Whatever it sets up outside `folder` is taken down again by `cleanup`.
    """

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self.home = folder / "home"
        self.project = folder / "project"
        self.job_log = folder / "shared/jobs.log"
        for directory in (self.home, self.project, self.job_log.parent):
            directory.mkdir()
        self.job_log.touch()
        (self.project / "job.sh").write_text(_JOB_SCRIPT)

        self.environ = isolated_environ(self.home) | {"CALIBAN_USER": "chaos"}
        self.run_flags = [f"--env=JOB_LOG={self.job_log}", "--nogpu", "--grace=1"]
        self.keeps_outputs = True
        self.has_store = False
        self.outages: dict[str, Outage] = {}
        # A command that prints the names of everything that the platform is running.
        self._list_command: list[str] = []
        self._postgres_url = ""
        self._lab: Lab | None = None

    @property
    def has_hosts(self) -> bool:
        return self._lab is not None

    @property
    def is_local(self) -> bool:
        return not self._list_command

    def use_docker(self) -> None:
        shared = self.job_log.parent
        self.run_flags += ["--runtime=docker", _base_image_flag(), f"--mount={shared}:{shared}"]
        self._list_command = ["docker", "ps", "--all", "--format={{.Names}}"]
        socket = from_testbed("DOCKER_HOST").removeprefix("unix://")
        proxy = self._add_outage("engine", Proxy(socket, self._folder / "docker.sock"))
        self.environ["DOCKER_HOST"] = f"unix://{proxy.address}"

    def use_kubernetes(self) -> None:
        self._route_through_proxy("KUBECONFIG", r"(?<=https://127\.0\.0\.1:)[0-9]+")
        namespace = f"chaos-{os.urandom(4).hex()}"
        _run("kubectl", "create", "namespace", namespace)
        self._cleanup.callback(_run, "kubectl", "delete", "namespace", namespace, "--wait=false")
        shared = str(self.job_log.parent)
        pod = {
            "volumes": [{"name": "shared", "hostPath": {"path": shared}}],
            "containers": [
                {"name": "main", "volumeMounts": [{"name": "shared", "mountPath": shared}]}
            ],
        }
        (self.project / "pod.json").write_text(json.dumps(pod))
        self.run_flags += [
            "--platform=kubernetes",
            f"--namespace={namespace}",
            _base_image_flag(),
            f"--registry={from_testbed('TESTBED_REGISTRY')}",
            "--cpus=0.05",
            "--pod_template=pod.json",
        ]
        self.keeps_outputs = False
        alive = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
        self._list_command = ["kubectl", "get", "pods", "-oname", f"--namespace={namespace}", alive]

    def use_slurm(self) -> None:
        self._route_through_proxy("SLURM_CONF", r"(?<=SlurmctldPort=)[0-9]+")
        self.run_flags.append("--platform=slurm")
        self._list_command = ["squeue", "--noheader", "--format=%j"]

    def use_hosts(self) -> None:
        """Sweeps are shared by two hosts. The connection to each can be cut."""
        lab = Lab(self._folder, self._cleanup)
        self.job_log = lab.shared / "jobs.log"
        self.job_log.touch()
        self.job_log.chmod(0o666)
        for host in ("gpu1", "login"):
            self._add_outage(host, lab.route_through_proxy(host))
        lab.set_variables(JOB_LOG=str(self.job_log))
        self.environ["PATH"] = f"{lab.bin}{os.pathsep}{self.environ['PATH']}"
        self.run_flags += ["--host=gpu1,login", f"--env=JOB_LOG={self.job_log}"]
        self._lab = lab

    def use_postgres(self) -> None:
        server = from_testbed("TESTBED_POSTGRES_URL")
        name = f"chaos_{os.urandom(4).hex()}"
        _run("psql", server, "-c", f"CREATE DATABASE {name}")
        self._cleanup.callback(_run, "psql", server, "-c", f"DROP DATABASE {name} WITH (FORCE)")
        self._postgres_url = f"{server.rpartition('/')[0]}/{name}"
        port = urlsplit(server).port
        proxy = self._add_outage("database", Proxy(("127.0.0.1", port)))
        self.environ["CALIBAN_DB_URL"] = self._postgres_url.replace(f":{port}", f":{proxy.port}")

    def use_artifact_store(self) -> None:
        port = urlsplit(from_testbed("TESTBED_S3")).port
        proxy = self._add_outage("store", Proxy(("127.0.0.1", port)))
        key_id, _, secret = from_testbed("TESTBED_S3_LOGIN").partition(":")
        self.environ |= {
            "CALIBAN_ARTIFACT_STORE": f"s3://lab/chaos-{os.urandom(4).hex()}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}",
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.has_store = True

    def use_small_disk(self) -> None:
        _run("mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", str(self.home))
        self._cleanup.callback(_run, "umount", "--lazy", str(self.home))
        filler = self.home / "filler"

        def fill_disk() -> None:
            with suppress(OSError), open(filler, "wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))

        self.outages["disk"] = Outage(begin=fill_disk, end=filler.unlink)

    def processes(self) -> Iterator[tuple[psutil.Process, str]]:
        """The processes that were started in this environment, each with its command line."""
        markers = {("CALIBAN_HOME", str(self.home)), ("JOB_LOG", str(self.job_log))}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if not markers.isdisjoint(process.environ().items()):
                    yield process, " ".join(process.cmdline())

    def kill_processes(self) -> None:
        for process, _ in self.processes():
            with suppress(psutil.Error):
                process.kill()

    def leftovers(self) -> list[str]:
        """This environment's processes, containers, pods and Slurm tasks that still exist."""
        names = _run(*self._list_command).split() if self._list_command else []
        launches = [folder.name for folder in self.home.glob("jobs/*")]
        on_platform = [name for name in names if any(launch in name for launch in launches)]
        # ssh keeps a shared connection open for a while, by design.
        return on_platform + [line for _, line in self.processes() if "[mux]" not in line]

    def supervisor_logs(self) -> list[Path]:
        logs = [*self.home.glob("jobs/*/supervisor.log"), *self.home.glob("launches/*/*.upload")]
        if self._lab:
            with closing(sqlite3.connect(self.home / "history.db")) as history:
                for (token,) in history.execute("SELECT token FROM launches"):
                    logs += self._lab.homes.glob(f"*/.caliban/jobs/{token}/supervisor.log")
        return logs

    def is_history_intact(self) -> bool:
        if self._postgres_url:  # PostgreSQL always enforces its own constraints.
            return not _run("psql", self._postgres_url, "-Atc", _WRONGLY_SUPERSEDED)
        with closing(sqlite3.connect(self.home / "history.db")) as history:
            return (
                history.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                and not history.execute("PRAGMA foreign_key_check").fetchall()
                and not history.execute(_WRONGLY_SUPERSEDED).fetchall()
            )

    def _route_through_proxy(self, variable: str, port_pattern: str) -> None:
        """Give Caliban a copy of the config file in `variable`, with a proxy's port in it."""
        original = Path(from_testbed(variable))
        text = original.read_text()
        port = int(re.findall(port_pattern, text)[0])
        proxy = self._add_outage("cluster", Proxy(("127.0.0.1", port)))
        copy = self._folder / original.name
        copy.write_text(re.sub(port_pattern, str(proxy.port), text))
        self.environ[variable] = str(copy)

    def _add_outage(self, name: str, proxy: Proxy) -> Proxy:
        self._cleanup.callback(proxy.close)
        kinds = {"cut": proxy.disconnect, "frozen": proxy.hang, "slow": proxy.slow_down}
        for kind, begin in kinds.items():
            self.outages[f"{name} {kind}"] = Outage(begin, end=proxy.reconnect)
        return proxy


def _run(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def _base_image_flag() -> str:
    return f"--base_image={from_testbed('TESTBED_BASE_IMAGE')}"
