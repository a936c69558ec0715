"""The first code that runs on a host. Its source is sent over each connection.

The host's own Python runs it, before Caliban is installed there, so it uses only the standard
library. It reads one line of JSON, which says what the laptop wants:

    {"release": NAME, "features": [NAME, ...], "install": SIZE, "arguments": [TEXT, ...]}

It answers with `MARKER` and one line of JSON. All that came before the marker was printed by the
user's login scripts.

- If `install` is 0, the answer lists the features that are missing, and describes the machine. If
  none is missing, the process then becomes the agent, with `arguments`.
- Otherwise it first reads that many bytes of packages, as a gzipped tar, and installs them. It
  prints dots meanwhile, to show that it is alive.

Each release of Caliban has its own virtual environment for each kind of machine, since several
hosts may share one home folder.
"""

import fcntl
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

MARKER = b"\ncaliban-protocol-1 "
_AGENT = "from caliban.agent.server import main; main()"


def main() -> None:
    # The laptop's first request follows this line, and must be left unread for the agent.
    wanted = json.loads(sys.stdin.buffer.raw.readline())  # type: ignore[union-attr]
    folder = _runtime_folder(wanted["release"])
    python = folder / "bin" / "python"
    try:
        if wanted["install"]:
            _install(folder, wanted["features"], _receive(wanted["install"]))
    except OSError as error:
        sys.exit(f"Cannot install Caliban in {folder}: {error}")
    # The link to the interpreter breaks if the host's Python is removed.
    missing = [
        name
        for name in wanted["features"]
        if not (python.exists() and (folder / f"has-{name}").exists())
    ]
    answer = {"missing": missing, "machine": _describe_machine(folder) if missing else None}
    os.write(1, MARKER + json.dumps(answer).encode() + b"\n")
    if not missing and not wanted["install"]:
        os.execv(python, [str(python), "-I", "-X", "utf8", "-c", _AGENT, *wanted["arguments"]])


def _runtime_folder(release: str) -> Path:
    home = os.path.abspath(os.path.expanduser(os.environ.get("CALIBAN_HOME") or "~/.caliban"))
    machine = f"{sys.implementation.cache_tag}-{sys.platform}-{platform.machine()}"
    return Path(home, "hosted", "runtimes", f"{release}-{machine}")


def _site_packages(folder: Path) -> Path:
    return folder / "lib" / "python{}.{}".format(*sys.version_info[:2]) / "site-packages"


def _describe_machine(folder: Path) -> dict[str, Any]:
    """All that the laptop needs to choose packages that work here."""
    is_mac = sys.platform == "darwin"
    return {
        "python": platform.python_version(),
        "system": platform.system(),
        "architecture": platform.machine(),
        "libc": "" if is_mac else platform.libc_ver()[0],
        "system_version": platform.mac_ver()[0] if is_mac else platform.libc_ver()[1],
        "installed": [
            path.name.partition("-")[0] for path in _site_packages(folder).glob("*.dist-info")
        ],
    }


def _receive(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        piece = os.read(0, size - len(data))
        if not piece:
            raise OSError("the connection was cut")
        data += piece
        os.write(1, b".")
    return bytes(data)


def _install(folder: Path, features: list[str], packages: bytes) -> None:
    """Safe to repeat and to interrupt: a feature is marked only once all of its files are there."""
    import shutil
    import tempfile
    import venv

    folder.parents[2].mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging, open(folder / "lock", "w") as lock:
        names = _unpack(packages, Path(staging))
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "bin" / "python").exists():
            shutil.rmtree(folder / "bin", ignore_errors=True)
            venv.create(folder, symlinks=True)
        # A package counts as installed once its metadata is there, so that is moved last.
        for name in sorted(names, key=lambda name: ".dist-info/" in name):
            target = _site_packages(folder) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(Path(staging, name), target)
            os.write(1, b".")
        for feature in features:
            (folder / f"has-{feature}").touch()


def _unpack(packages: bytes, staging: Path) -> list[str]:
    import io
    import tarfile

    names = []
    with tarfile.open(fileobj=io.BytesIO(packages), mode="r|gz") as archive:
        for member in archive:
            content = archive.extractfile(member)
            assert content, "the laptop packs only files"
            (staging / member.name).parent.mkdir(parents=True, exist_ok=True)
            (staging / member.name).write_bytes(content.read())
            names.append(member.name)
            os.write(1, b".")
    return names


if __name__ == "__main__":
    main()
