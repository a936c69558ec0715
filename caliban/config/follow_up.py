"""The flags with which `run` goes on from earlier jobs. They are not settings."""

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, option_field


def _pick(text: str) -> str:
    key, _, glob = options.text(text).partition("=")
    if not key or not glob or any(character.isspace() for character in key):
        raise ValueError("expected a key and a glob, as in ckpt='**/*.ckpt'")
    return text


def _repeatable(name: str, metavar: str, help: str) -> Option:
    return Option(name, help, options.text, metavar, repeatable=True, section=Section.FOLLOW_UP)


LIKE = _repeatable(
    "like",
    "JOB",
    "Run new jobs with this job's script, parameters, arguments and flags. Other flags, --sweep "
    "and ARGS replace or add to them. JOB may stand for several, as in tune/best:3.",
)
FROM = _repeatable(
    "from",
    "JOB",
    "As --like, and each job starts with its own copy of that job's outputs. If that job has not "
    "ended, they wait for it. With another MODULE, only its platform and resources are kept.",
)
WHERE = _repeatable("where", "TEST", "Take only the earlier jobs that meet this condition.")
USER = Option(
    "user",
    "Look for the groups of --like and --from among this user's (default: yours).",
    parse=options.text,
    metavar="NAME",
    section=Section.FOLLOW_UP,
)
SAME_CODE = Option(
    "same_code", "Use the earlier job's code, rather than today's.", section=Section.FOLLOW_UP
)
INHERIT = _repeatable(
    "inherit", "KEY,...|all", "Pass these parameters of the earlier job on to another MODULE."
)
FILES = _repeatable("files", "GLOB", "Copy only those of the parent's outputs that match this.")
PICK = _repeatable(
    "pick",
    "KEY=GLOB",
    "Pass the path of the parent's newest matching file or folder as the argument KEY.",
)._replace(parse=_pick)


class FollowUpConfig(Config):
    like: tuple[str, ...] = option_field(LIKE)
    parents: tuple[str, ...] = option_field(FROM)
    files: tuple[str, ...] = option_field(FILES)
    picks: tuple[str, ...] = option_field(PICK)
    inherit: tuple[str, ...] = option_field(INHERIT)
    same_code: bool = option_field(SAME_CODE)
    where: tuple[str, ...] = option_field(WHERE)
    user: str | None = option_field(USER)


OPTIONS = FollowUpConfig.declared_options()
