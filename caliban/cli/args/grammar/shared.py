"""The flags that several commands have."""

from caliban.config import launch_options, options
from caliban.config.options import Option


def port(text: str) -> int:
    if not 0 < options.count(text) < 2**16:
        raise ValueError("expected a port, from 1 to 65535")
    return int(text)


XGROUP = Option(
    "xgroup",
    "The jobs of this experiment group. Repeat it for several groups.",
    parse=options.text,
    metavar="NAME",
    short="-g",
    repeatable=True,
)
USER = Option(
    "user",
    "The jobs of this user, in a shared history (default: you).",
    parse=options.text,
    metavar="NAME",
)
ALL_USERS = Option("all_users", "The jobs of everyone who shares the history.")
# For a command that takes one job, a group is only where a selector looks.
SCOPE = (
    XGROUP._replace(help="Look for best or last in this group (default: your latest)."),
    USER._replace(help="Look for groups, best and last among this user's (default: yours)."),
)
WHERE = Option(
    "where",
    "Keep only the jobs that meet this condition, such as 'lr<0.01', tag=paper or 'duration>1h'.",
    parse=options.text,
    metavar="TEST",
    repeatable=True,
)
DRY_RUN = Option("dry_run", "Show what would be done, and do nothing.")
YES = Option("yes", "Do not ask for confirmation.", short="-y")
JSON = Option("json", "Print one JSON document.")
PROFILE = launch_options.PROFILE
