"""The options of a command that reads the settings files."""

from pathlib import Path
from typing import Any

from caliban import settings
from caliban.cli import sections
from caliban.options import Options


def gather(
    flags: Options, profile: str | None = None, project: Path | None = None
) -> dict[str, Any]:
    """Every option of a launch, on any platform."""
    declared = (option for section in sections.of_launch().values() for option in section)
    return settings.gather(declared, flags, project or Path.cwd(), profile)
