"""The commands that look after the history and the set-up."""

from caliban.cli.args.command import Command
from caliban.cli.args.grammar.shared import (
    DRY_RUN,
    JSON,
    YES,
)
from caliban.client import options as client_options
from caliban.config import hosts
from caliban.config.options import Option

COMMANDS = (
    Command(
        name="import",
        summary="Copy in a history of Google's Caliban, or another of ours.",
        operands="[URL|FILE]",
        options=(
            Option(
                "host",
                "Learn of the launches that you made on this host from other machines.",
                parse=hosts.destination,
                metavar="[USER@]HOST",
            ),
            DRY_RUN,
            JSON,
        ),
        module="import_history",
    ),
    Command(
        name="migrate",
        summary="Bring a shared history up to this release's schema, while others are using it.",
        options=(DRY_RUN, YES, JSON),
    ),
    Command(
        name="hosts",
        summary="Show the machines that --host has named: their GPUs, and your jobs there.",
        options=(
            Option(
                "forget",
                "Stop asking this host, which is gone for good. Its unfinished jobs are lost.",
                parse=hosts.destination,
                metavar="HOST",
            ),
            YES,
            JSON,
        ),
    ),
    Command(
        name="doctor",
        summary="Check the set-up.",
        options=(
            hosts.HOST._replace(help="Check these hosts, and not this machine.", section=""),
            JSON,
        ),
        load_options=client_options.of_doctor,
    ),
)
