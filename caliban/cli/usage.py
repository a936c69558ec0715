"""Help and shell completion, both made from the grammar by argparse."""

import argparse

from caliban.cli.grammar import COMMANDS, Command


def overview() -> str:
    commands = "\n".join(f"  {c.name:<10}{c.summary}" for c in COMMANDS.values())
    return f"""\
usage: caliban COMMAND [flags] ...

Run sweeps of unmodified training scripts, and keep the history of every job.

commands:
{commands}

examples:
  caliban run --sweep lr=0.1,0.01 --parallel 2 train.py -- --epochs 5
  caliban status

Each command has its own --help. --version prints the version.
"""


def help_for(command: Command, program: str) -> str:
    parser = argparse.ArgumentParser(
        program,
        usage=f"{program} [flags] {command.operands}",
        description=command.summary,
        epilog="Flags take _ or -. Every switch has a --no_ form. --flagfile F reads flags from F.",
        add_help=False,
    )
    _add_options(parser, command)
    return parser.format_help()


def complete() -> None:
    """Answer the shell's request for completions, and exit."""
    import argcomplete

    parser = argparse.ArgumentParser("caliban")
    commands = parser.add_subparsers()
    for command in COMMANDS.values():
        subparser = commands.add_parser(command.name, help=command.summary)
        subparser.add_argument("operands", nargs="*")
        _add_options(subparser, command)
    argcomplete.autocomplete(parser)


def _add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    for title, options in command.sections().items():
        group = parser.add_argument_group(title)
        for option in (option for option in options if option.is_flag):
            names = filter(None, (option.short, f"--{option.name}"))
            text = option.help.replace("%", "%%")
            if option.parse:
                group.add_argument(*names, metavar=option.metavar or None, help=text)
            else:
                group.add_argument(*names, action="store_true", help=text)
