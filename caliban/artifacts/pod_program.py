"""Packs `pod` and the modules that it needs, so that a pod can run them with no Caliban."""

import base64
import io
import zipfile
from functools import cache
from pathlib import Path

from caliban.artifacts import POD_FOLDER

PROGRAM_VARIABLE = "CALIBAN_POD_PROGRAM"
_MODULES = (
    "errors.py",
    "_os/files.py",
    "image/entry.py",
    "runtime/processes.py",
    *(f"artifacts/{name}.py" for name in ("__init__", "bucket", "logs", "outputs", "pod")),
)
_EMPTY_MODULES = ("__init__.py", "_os/__init__.py", "image/__init__.py", "runtime/__init__.py")
# The archive takes the place of the working folder on the path, which holds the user's modules.
_UNPACK_AND_RUN = (
    f"import os, sys; sys.path.insert(0, '{POD_FOLDER}/program.zip'); "
    "sys.path[:] = filter(None, sys.path); import base64, pathlib; "
    f"pathlib.Path(sys.path[0]).write_bytes(base64.b64decode(os.environ.pop('{PROGRAM_VARIABLE}')))"
    "; sys.path_importer_cache.clear(); from caliban.artifacts.pod import main; main()"
)
_FIND_PYTHON = f"""\
for python in python3 python; do
  if $python -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    exec $python -c "{_UNPACK_AND_RUN}" "$@"
  fi
done
echo '[caliban: the image has no Python 3.10 or later, so nothing is uploaded]'
exec "$@"
"""
# Runs the command that follows it, given `PROGRAM_VARIABLE` and `pod.SETTINGS_VARIABLE`.
COMMAND = ("/bin/sh", "-c", _FIND_PYTHON, "store")


@cache
def packed() -> str:
    """The value of `PROGRAM_VARIABLE`: a zip archive, in base64."""
    package = Path(__file__).parents[1]
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in (*_EMPTY_MODULES, *_MODULES):
            source = (package / name).read_bytes() if name in _MODULES else b""
            archive.writestr(zipfile.ZipInfo(f"caliban/{name}"), source, zipfile.ZIP_DEFLATED)
    return base64.b64encode(data.getvalue()).decode()
