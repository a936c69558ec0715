"""Asks the jobs' own Python what it has installed, and where in the project it imports from."""

import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from caliban.errors import CalibanError
from caliban.snapshot.vault import Snapshot

# Runs in the user's interpreter, which may be old and has nothing of ours.
_SCRIPT = """
import sys
del sys.path[:sys.path[0] == ""]
import json, os
packages, roots = {}, list(sys.path)
try:
    from importlib import metadata, util
except ImportError:
    metadata = None
for package in metadata.distributions() if metadata else ():
    try:
        head = (package.read_text("METADATA") or package.read_text("PKG-INFO")).split("\\n\\n")[0]
        fields = dict(line.split(": ", 1) for line in head.splitlines()[::-1] if ": " in line)
        packages.setdefault(fields["Name"], fields["Version"])
        if json.loads(package.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"):
            for name in (package.read_text("top_level.txt") or fields["Name"].replace("-", "_")).split():
                spec = util.find_spec(name)
                for place in spec and (spec.submodule_search_locations or [spec.origin]) or ():
                    roots.append(os.path.dirname(place))
    except Exception:
        continue
roots = [os.path.realpath(root) for root in roots if os.path.isdir(root)]
version = "%d.%d.%d" % sys.version_info[:3]
print("\\n" + json.dumps({"python": version, "packages": packages, "roots": roots}))
"""  # noqa: E501
_TIMEOUT = 120


def describe_python(python: str, snapshot: Snapshot, environ: Mapping[str, str]) -> dict[str, Any]:
    """Its version and packages, and the frozen folders to import from in place of the live ones.

    Raises CalibanError if it does not answer.
    """
    try:
        done = subprocess.run(
            [python, "-c", _SCRIPT],
            cwd=snapshot.project,
            env={**environ, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
        answer = json.loads(done.stdout.strip().rpartition(b"\n")[2])
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise CalibanError(f"{python} did not list its packages") from error
    frozen = {".", *snapshot.manifest().folders}
    roots = dict.fromkeys(os.path.relpath(root, snapshot.project) for root in answer["roots"])
    return {
        "python": answer["python"],
        "executable": python,
        "packages": answer["packages"],
        "import_paths": [root for root in roots if root in frozen],
    }
