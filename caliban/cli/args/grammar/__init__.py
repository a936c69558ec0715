"""Every command, with its flags. `--help` loads this package, so it imports nothing heavy."""

from caliban.cli.args.command import Command
from caliban.cli.args.grammar import admin, jobs, platforms, results
from caliban.config import options
from caliban.config.options import Option

COMMANDS = {
    command.name: command
    for module in (jobs, results, platforms, admin)
    for command in module.COMMANDS
}

EXPANSION = Command(
    name="expansion",
    summary="Print the points of an experiment config: a JSON or YAML file, or stdin.",
    operands="CONFIG",
    options=(
        Option("pprint", "Indent the JSON."),
        Option("print_flags", "Print each point as a line of flags, unquoted."),
        Option("trials", "Draw N values from each of its distributions.", options.count, "N"),
        Option(
            "search_seed",
            "The seed for drawing trials (default: 0).",
            parse=options.count,
            metavar="S",
            default=0,
        ),
    ),
    shortenable="pprint print_flags",
)
