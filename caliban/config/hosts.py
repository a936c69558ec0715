"""The option `--host`, and the time after which a silent host is given up on."""

import os
import re

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.errors import UsageError

MAX_HOSTS = 16
TIMEOUT_ENV = "CALIBAN_HOST_TIMEOUT"
_DEFAULT_TIMEOUT = 20.0
# Neither part may start with a dash, since ssh, or a command that it runs, would see an option.
_DESTINATION = re.compile(r"(\w[\w.@-]{0,99}@)?[\w:][\w.:-]{0,149}", re.ASCII)


def destination(text: str) -> str:
    """Parse one `[USER@]HOST`."""
    if not _DESTINATION.fullmatch(text):
        raise ValueError(
            "expected HOST or USER@HOST, in letters, digits and dots, and with no dash first. "
            "A port or other options go in ~/.ssh/config"
        )
    return text


def _destinations(text: str) -> list[str]:
    """Empty text means this machine, which undoes a setting or a recorded host."""
    names = [destination(name.strip()) for name in text.split(",")] if text else []
    if len(names) > MAX_HOSTS:
        raise ValueError(
            f"a sweep can use at most {MAX_HOSTS} hosts. For more machines, use --platform slurm "
            "or --platform kubernetes"
        )
    if len(set(names)) < len(names):
        raise ValueError("expected each host only once")
    return names


def _destinations_from_json(value: object) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("expected a host's name, or a list of them")
    return _destinations(",".join(map(str, names)))


HOST = Option(
    "host",
    "Run the launch on this machine, which ssh reaches, so that it goes on without this one. "
    "Several hosts share the sweep, and '' means here.",
    parse=_destinations,
    from_json=_destinations_from_json,
    metavar="[USER@]HOST,...",
    default=(),
    section=Section.PLACEMENT,
)


def timeout() -> float:
    """How many seconds a host may stay silent. Raises UsageError."""
    text = os.environ.get(TIMEOUT_ENV)
    try:
        return options.positive_duration(text) if text else _DEFAULT_TIMEOUT
    except ValueError as error:
        raise UsageError(f"The variable {TIMEOUT_ENV} is wrong: {error}.") from None
