# PYTHON_ARGCOMPLETE_OK
"""The `caliban` program. It finds the command, runs it, and turns errors into exit codes."""

import errno
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module

import caliban
from caliban._os import interpreter, waiting
from caliban.cli.args import help, parser
from caliban.cli.args.command import Command
from caliban.cli.args.grammar import COMMANDS
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.errors import CalibanError, UsageError, suggest

INTERRUPTED = 130  # The shell's exit code for SIGINT.
_HELP_WORDS = ("help", *parser.HELP_FLAGS)
_FIRST_WORDS = {name.split()[0] for name in COMMANDS}


def main() -> int:
    interpreter.tune()
    if "_ARGCOMPLETE" in os.environ:
        from caliban.cli.args import completion

        completion.complete()
    # At its default threshold, the cycle collector takes a third of the time to load a large table.
    gc.set_threshold(50_000)
    return exit_code_of(lambda: _dispatch(sys.argv[1:]))


def _dispatch(words: list[str]) -> int:
    if not words:
        print(help.overview(), end="", file=sys.stderr)
        return UsageError.exit_code
    start = next((index for index, word in enumerate(words) if word in _FIRST_WORDS), None)
    # Logging flags may stand before the command, as they could in Google's Caliban.
    if start is not None and (start == 0 or words[0].startswith("-") or words[0] == "help"):
        return _dispatch_from(start, words)
    if words[0] == "--version":
        print(f"caliban {caliban.__version__}")
        return 0
    if words[0] in _HELP_WORDS:
        print(help.overview(), end="")
        return 0
    advice = suggest(words[0], _FIRST_WORDS) or " See caliban --help."
    raise UsageError(f"There is no command {words[0]!r}.{advice}")


def _dispatch_from(start: int, words: list[str]) -> int:
    """Run the command whose name, of one word or several, begins at `words[start]`."""
    for name, command in COMMANDS.items():
        end = start + len(name.split())
        if words[start:end] == name.split():
            arguments = ["--help"] if words[0] == "help" else words[:start] + words[end:]
            return run_command(command, f"caliban {name}", arguments)
    family_help = help.of_family(words[start])
    if not any(word in _HELP_WORDS for word in words):
        attempt = " ".join(words[start : start + 3])
        raise UsageError(f"{attempt!r} is not a whole command.\n{family_help}")
    print(family_help, end="")
    return 0


def run_command(command: Command, program: str, arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "--version":
        print(f"{program.split()[0]} {caliban.__version__}")
        return 0
    try:
        invocation = parser.parse(command, arguments)
    except parser.HelpWanted:
        print(help.of_command(command, program, terminal.width() or 100), end="")
        return 0
    module = import_module(f"caliban.cli.commands.{command.module or command.name}")
    with waiting.reported_to(terminal.notice), Client(notify=terminal.notice) as client:
        return int(module.main(client, invocation))


def exit_code_of(action: Callable[[], int]) -> int:
    """Run a program's main function, so that no error that a user can cause shows a traceback."""
    if sys.getfilesystemencoding() == "ascii":
        # Python could not pass any other character to a job or a path, so start again in UTF-8.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (it lasts as long as the process)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = action()
        sys.stdout.flush()
        return code
    except CalibanError as error:
        terminal.error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        terminal.notice("")
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wanted.
        return 1
    except OSError as error:
        terminal.error(_explain(error))
        return 1
    finally:
        _flush_or_discard_output()


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        advice = "Free some space (caliban delete, caliban gc), or use --work_dir on another disk."
    elif error.errno == errno.ENOENT and not error.filename:
        advice = "The working folder may have been removed. Change to one that exists."
    elif error.errno == errno.EPERM and error.filename and os.path.islink(error.filename):
        advice = (
            "Its disk refuses this link. If that is sshfs, mount it with -o no_contain_symlinks."
        )
    else:
        advice = "Put that right, and try again."
    problem = error.strerror or str(error)
    if error.filename:
        problem += f": {error.filename}"
    return f"{problem}. {advice}"


def _flush_or_discard_output() -> None:
    """Python would print a traceback on its way out if it could not flush a stream."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
