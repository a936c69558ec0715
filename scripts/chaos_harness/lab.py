"""Gives one user of the test bed's ssh hosts a configuration of its own."""

import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from chaos_harness.proxy import Proxy
from script_support import from_testbed

HOSTS = ("gpu1", "gpu2", "login", "inner")


class Lab:
    """Put `bin` first on the PATH to use it. `cleanup` takes down all that it sets up."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        testbed = Path(from_testbed("TESTBED_SSH"))
        self.homes = testbed / "home"
        # Every host sees this folder, at the same path.
        self.shared = Path(tempfile.mkdtemp(dir=testbed / "shared"))
        self.shared.chmod(0o777)
        self.bin = folder / "bin"
        self._config = folder / "ssh-config"
        self._cleanup = cleanup
        cleanup.callback(shutil.rmtree, self.shared)
        cleanup.callback(self.close_connections)

        self.bin.mkdir()
        (self.bin / "ssh").write_text(
            f'#!/bin/sh\nexec /usr/bin/ssh -F {shlex.quote(str(self._config))} "$@"\n'
        )
        (self.bin / "ssh").chmod(0o755)
        self._config.write_text((testbed / "config").read_text())
        self.configure("*", f"ControlPath {self.shared}/%n.socket")

    def configure(self, host: str, *lines: str) -> None:
        """These come before any earlier lines, and so overrule them."""
        block = "\n    ".join([f"Host {host}", *lines])
        self._config.write_text(f"{block}\n{self._config.read_text()}")

    def set_variables(self, host: str = "*", **variables: str) -> None:
        """Set them in the host's sessions. They replace any that were set before."""
        self.configure(host, "SetEnv " + " ".join(f"{k}={v}" for k, v in variables.items()))

    def route_through_proxy(self, host: str, delay: float = 0) -> Proxy:
        """The caller must close it."""
        proxy = Proxy(("127.0.0.1", self.port(host)), delay=delay)
        self.configure(host, f"Port {proxy.port}")
        return proxy

    def port(self, host: str) -> int:
        """For a name that is not one of `HOSTS`, it is a port that the test bed keeps closed."""
        (port,) = re.findall(r"(?m)^port ([0-9]+)", self.ssh("-GT", host))
        return int(port)

    def ssh(self, *arguments: str) -> str:
        command = [self.bin / "ssh", *arguments]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)

    def close_connections(self) -> None:
        for socket in self.shared.glob("*.socket"):
            subprocess.run([self.bin / "ssh", "-O", "exit", socket.stem], capture_output=True)
