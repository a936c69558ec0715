"""Starts our own helper processes with the interpreter and package that are running now."""

import sys
from pathlib import Path

# `python -m` would put the working folder first on the path, and would not find a Caliban that
# was itself started from a checkout.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), {root!r}]; "
    "from {module} import main; sys.exit(main())"
)


def command(module: str, *arguments: str) -> list[str]:
    """The command that calls `main()` of one of our modules."""
    root = str(Path(__file__).parent.parent)
    python = [sys.executable, *["-Xutf8"] * sys.flags.utf8_mode]
    return [*python, "-c", _BOOTSTRAP.format(root=root, module=module), *arguments]
