"""What the test bed offers, and small things to install in images without a network."""

import json
import os
import socket
import subprocess
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest


def need(variable):
    """A value from `scripts/testbed env`."""
    return os.environ.get(variable) or pytest.skip(f"the test bed is not up: no {variable}")


def output(*words, input=None):
    done = subprocess.run(list(map(str, words)), input=input, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def containers(engine, lab):
    """The names of the lab's containers, running or not."""
    names = output(engine, "ps", "--all", "--format", "{{.Names}}").split()
    tokens = [token for (token,) in lab.sql("SELECT token FROM launches")]
    return sorted(name for name in names if any(token in name for token in tokens))


def image_details(engine, name):
    return json.loads(output(engine, "image", "inspect", name))[0]


def wheel(folder, name, version="1.0"):
    """A package whose one module holds its VERSION."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


class Wire:
    """A connection to a service that a test can cut, without disturbing the other tests."""

    def __init__(self, target, path=None):
        self._target, self._open, self._is_cut = target, [], False
        self._listener = socket.socket(socket.AF_UNIX if path else socket.AF_INET)
        self._listener.bind(str(path) if path else ("127.0.0.1", 0))
        self._listener.listen(64)
        self.address = self._listener.getsockname()
        threading.Thread(target=self._serve, daemon=True).start()

    def cut(self):
        self._is_cut = True
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._open):
            end.close()

    def _serve(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self._is_cut:
                    near.close()
                    continue
                far = socket.socket(
                    socket.AF_UNIX if isinstance(self._target, str | Path) else socket.AF_INET
                )
                far.connect(self._target)
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
